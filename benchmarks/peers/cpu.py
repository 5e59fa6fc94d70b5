"""Headrace on the CPU against ONNX Runtime and OpenVINO, or for a .tflite model against LiteRT, in turns.

    python -m benchmarks.peers.cpu resnet18.onnx yolox_nano.onnx --picture people.png
    python -m benchmarks.peers.cpu yolox_nano.onnx --picture people.png --clip 720p.mp4

Every contender takes arrays and returns arrays. It runs one frame at a time on all cores, and then two
streams from two threads, with half the cores for each. With a clip, YOLOX goes from four files to boxes.
Needs onnxruntime, openvino, ai-edge-litert and opencv-python.
"""

import argparse
import functools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import onnxruntime
import openvino
from ai_edge_litert.interpreter import Interpreter

import headrace
from benchmarks import agreement, yolox_agreement
from benchmarks.peers import common, video
from headrace.cores import usable_cores
from headrace.gpu.driver.devices import select_device
from headrace.graph.importers import read_model

STREAMS = (1, 2)
FILES, FRAMES = 4, 200


def headrace_calls(path, feed, streams):
    """For each stream, a function that returns the outputs. The peers' functions are alike."""
    engines = [headrace.Engine(path, backends=["opencl"], device="cpu") for _ in range(streams)]
    return [lambda engine=engine: list(engine.run(feed).values()) for engine in engines]


def session_for(path, threads, spins=True):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spins)))
    return onnxruntime.InferenceSession(path, options)


def onnxruntime_calls(path, feed, streams):
    threads = max(1, usable_cores() // streams)
    if threads == 1:  # it has no pool then, and the streams can share one copy of the weights
        return [functools.partial(session_for(path, 1).run, None, feed)] * streams
    return [functools.partial(session_for(path, threads).run, None, feed) for _ in range(streams)]


def openvino_calls(path, feed, streams):
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(value.shape) for name, value in feed.items()})
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": streams})
    requests = [compiled.create_infer_request() for _ in range(streams)]
    return [lambda each=each: each.infer(feed, share_inputs=True).to_tuple() for each in requests]


def litert_calls(path, feed, streams):
    def call(interpreter, inputs, outputs):
        for each in inputs:
            interpreter.set_tensor(each["index"], feed[each["name"]])
        interpreter.invoke()
        return [interpreter.get_tensor(each["index"]) for each in outputs]

    calls = []
    for _ in range(streams):
        each = Interpreter(str(path), num_threads=max(1, usable_cores() // streams))
        each.allocate_tensors()
        calls.append(functools.partial(call, each, each.get_input_details(), each.get_output_details()))
    return calls


def feed_for(path, picture):
    """Any other input is the picture's size."""
    first, *others = read_model(path).inputs
    sizes = {each.name: np.array([first.shape[:1:-1]], each.dtype) for each in others}
    return {first.name: agreement.frame(first, 0, path, picture), **sizes}


def require_same_boxes(name, rows, expected):
    if not all(same == total > 0 for same, total in yolox_agreement.both_ways([rows], [expected])):
        raise SystemExit(f"{name} finds other boxes, or the picture has nothing to find.")


def require_same_outputs(name, found, expected):
    if len(expected) == 3:  # labels, boxes and scores
        rows = (np.column_stack([each[1][0], each[2][0], each[0][0]]) for each in (found, expected))
        require_same_boxes(name, *rows)
    elif len(expected) == 4:  # TFLite's boxes, classes, scores and count
        rows = (np.column_stack([each[0][0], each[2][0], each[1][0]]) for each in (found, expected))
        require_same_boxes(name, *rows)
    elif expected[0].dtype.kind == "f":  # the peers' own sigmoids are too rough for the fp32 limit
        common.require_agreement(name, found[0], expected[0], "fp32" if name == "Headrace" else "fp16")
    elif found[0].argmax() != expected[0].argmax():
        raise SystemExit(f"{name} gives another top class.")


def total_rate(calls, seconds):
    with ThreadPoolExecutor(len(calls)) as pool:
        return sum(pool.map(lambda call: common.calls_per_second(call, seconds), calls))


def model_contenders(path, arguments):
    """By name and count of streams, a function that measures frames a second."""
    feed = feed_for(path, arguments.picture)
    if path.suffix == ".tflite":
        peers, expected = {"LiteRT": litert_calls}, litert_calls(path, feed, 1)[0]()
    else:
        peers = {"ONNX Runtime": onnxruntime_calls, "OpenVINO": openvino_calls}
        expected = agreement.oracle(path).run(None, feed)
    contenders = {}
    for name, make in {"Headrace": headrace_calls, **peers}.items():
        for streams in STREAMS:
            calls = make(path, feed, streams)
            for call in calls:
                require_same_outputs(name, call(), expected)
            contenders[name, streams] = functools.partial(total_rate, calls, arguments.seconds)
    return contenders


def rates_in_turns(contenders, rounds):
    """Each round's frames a second, by contender."""
    rates = {key: [] for key in contenders}
    for _ in range(rounds):
        for key, measure in contenders.items():
            time.sleep(common.SETTLING_SECONDS)
            rates[key].append(measure())
    return rates


def ratio(title, rates):
    """Between the best set-ups of Headrace and of any peer. Prints it, with its range over the rounds."""
    medians = {key: statistics.median(each) for key, each in rates.items()}
    ours = max((key for key in rates if key[0] == "Headrace"), key=medians.get)
    theirs = max((key for key in rates if key[0] != "Headrace"), key=medians.get)
    by_round, found = np.divide(rates[ours], rates[theirs]), medians[ours] / medians[theirs]
    print(f"  {title}: {found:.2f}x {theirs[0]} ({by_round.min():.2f} to {by_round.max():.2f})", flush=True)
    return found


def print_rates(path, rates):
    shown = (f"{name} ({setup}) {statistics.median(each):.3g}" for (name, setup), each in rates.items())
    print(f"{path.stem}, frames/s: {', '.join(shown)}")


def compare_models(arguments):
    alone, best = [], []
    for path in arguments.models:
        rates = rates_in_turns(model_contenders(path, arguments), arguments.rounds)
        print_rates(path, rates)
        alone.append(ratio("one stream", {key: each for key, each in rates.items() if key[1] == 1}))
        best.append(ratio("the better of one and two", rates))
    means = map(statistics.geometric_mean, (alone, best))
    print("Geometric means: {:.2f}x with one stream, {:.2f}x with the better of one and two".format(*means))


def compare_files(path, arguments):
    """The script infers on all cores behind its decoding threads, or else on one core in each of them."""
    model = headrace.load(path, "yolox", score=yolox_agreement.SCORE, iou=yolox_agreement.IOU)
    pooled = yolox_agreement.Yolox(session_for(path, usable_cores(), spins=False))
    single = yolox_agreement.Yolox(session_for(path, 1))
    with av.open(str(arguments.picture)) as container:
        picture = next(container.decode(video=0))
    (found,) = yolox_agreement.headrace_boxes(model, [arguments.picture], None)
    for script in (pooled, single):
        require_same_boxes("The script", script.detect(script.prepare(picture)), found)
    script_rate = functools.partial(video.threaded_rate, arguments.clip, FILES, FRAMES, batch=1)
    with video.pipeline(model, arguments.clip, FILES) as results:
        contenders = {
            ("Headrace", "defaults"): lambda: video.headrace_rate(results, FRAMES),
            ("script", "one pool"): lambda: script_rate(pooled.prepare, lambda xs: [*map(pooled.detect, xs)]),
            ("script", "a core a file"): lambda: script_rate(
                lambda x: single.detect(single.prepare(x)), list
            ),
        }
        rates = rates_in_turns(contenders, arguments.rounds)
    print_rates(path, rates)
    ratio(f"{FILES} files to boxes", rates)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--picture", type=Path, required=True, help="one in which a detector finds something")
    parser.add_argument("--clip", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.7, help="of each turn")
    arguments = parser.parse_args()
    device = select_device()
    if device.is_gpu:
        raise SystemExit("The default device is a GPU. Hide it, so that pipelines run on the CPU.")
    print(f"{device.name}, {usable_cores()} cores, {device.driver}")
    print(f"ONNX Runtime {onnxruntime.__version__}, OpenVINO {openvino.__version__}")
    if arguments.clip:
        for path in arguments.models:
            compare_files(path, arguments)
    else:
        compare_models(arguments)


if __name__ == "__main__":
    main()
