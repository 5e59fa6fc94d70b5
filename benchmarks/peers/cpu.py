"""Headrace on the CPU against ONNX Runtime and OpenVINO, or for a .tflite model against LiteRT, in turns.

    python -m benchmarks.peers.cpu resnet18.onnx yolox_nano.onnx --picture people.png

Every contender takes arrays and returns arrays, and its outputs are checked. It runs one frame at a time on
all cores, and then as many frames at once as there are cores: Headrace as a batch, and a peer as streams of
one thread each. Needs onnxruntime, openvino, ai-edge-litert and opencv-python.
"""

import argparse
import functools
import importlib.metadata
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import openvino
import psutil
from ai_edge_litert.interpreter import Interpreter

import headrace
from benchmarks import agreement, yolox_agreement
from benchmarks.peers import common
from headrace.cores import usable_cores
from headrace.gpu.compiler.tuning_file import FOLDER_VARIABLE
from headrace.gpu.driver.devices import select_device
from headrace.graph.importers import read_model

OURS = "Headrace"
PEER_LIMIT = 1e-2  # their own sigmoids are too rough for the fp32 limit
MOST_STEPS_APART = 10  # for quantised scores, in which each layer may round another way


def headrace_calls(path, feed, frames):
    """Functions to call side by side, each of which returns its frames' outputs. The peers' are alike."""
    engine = headrace.Engine(path, backends=["opencl"], device="cpu", batch=frames)
    return [lambda: [list(each.values()) for each in engine.run_batch([feed] * frames)]]


def session_for(path, threads, spins=True):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spins)))
    return onnxruntime.InferenceSession(path, options)


def onnxruntime_calls(path, feed, frames):
    """With one thread it has no pool, so streams can share one copy of the weights."""
    session = session_for(path, usable_cores() // frames)
    return [lambda: [session.run(None, feed)]] * frames


def openvino_calls(path, feed, frames):
    def in_a_stream(request):
        request.start_async(feed, share_inputs=True)
        request.wait()
        return [[tensor.data for tensor in request.output_tensors]]

    def in_this_thread(request):
        return [request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()]

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(value.shape) for name, value in feed.items()})
    hint, call = ("LATENCY", in_this_thread) if frames == 1 else ("THROUGHPUT", in_a_stream)
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": hint, "NUM_STREAMS": frames}
    compiled = core.compile_model(model, "CPU", settings)
    return [functools.partial(call, compiled.create_infer_request()) for _ in range(frames)]


def litert_calls(path, feed, frames):
    """With XNNPACK, which is faster than its built-in kernels."""

    def call(interpreter, inputs, outputs):
        for each in inputs:
            interpreter.set_tensor(each["index"], feed[each["name"]])
        interpreter.invoke()
        return [[interpreter.get_tensor(each["index"]) for each in outputs]]

    calls = []
    for _ in range(frames):
        each = Interpreter(str(path), num_threads=usable_cores() // frames)
        each.allocate_tensors()
        calls.append(functools.partial(call, each, each.get_input_details(), each.get_output_details()))
    return calls


def feed_for(graph, path, picture):
    """Any other input is the picture's size."""
    first, *others = graph.inputs
    sizes = {each.name: np.array([first.shape[:1:-1]], each.dtype) for each in others}
    return {first.name: agreement.frame(first, 0, path, picture), **sizes}


def are_same_boxes(rows, expected):
    return all(same == total > 0 for same, total in yolox_agreement.both_ways([rows], [expected]))


def are_same_outputs(found, expected, limit, metadata):
    if len(expected) == 3:  # labels, boxes and scores
        return are_same_boxes(*(np.column_stack([x[1][0], x[2][0], x[0][0]]) for x in (found, expected)))
    if len(expected) == 4:  # TFLite's boxes, classes, scores and count
        return are_same_boxes(*(np.column_stack([x[0][0], x[2][0], x[1][0]]) for x in (found, expected)))
    if expected[0].dtype.kind == "f":
        return max(agreement.errors(dict(enumerate(found)), expected, metadata).values()) <= limit
    apart = np.abs(found[0].astype(int) - expected[0]).max()
    return found[0].argmax() == expected[0].argmax() and apart <= MOST_STEPS_APART


def total_rate(calls, frames, seconds):
    with ThreadPoolExecutor(len(calls)) as pool:
        return frames * statistics.mean(pool.map(lambda call: common.calls_per_second(call, seconds), calls))


def contenders_for(path, arguments):
    """By name and count of frames at once, a function that measures frames a second."""
    graph = read_model(path)
    feed = feed_for(graph, path, arguments.picture)
    if path.suffix == ".tflite":
        peers, (expected,) = {"LiteRT": litert_calls}, litert_calls(path, feed, 1)[0]()
    else:
        peers = {"ONNX Runtime": onnxruntime_calls, "OpenVINO": openvino_calls}
        expected = agreement.oracle(path).run(None, feed)
    contenders = {}
    for name, make in {OURS: headrace_calls, **peers}.items():
        limit = agreement.LIMITS["fp32"] if name == OURS else PEER_LIMIT
        for frames in sorted({1, usable_cores()}):
            calls = make(path, feed, frames)
            outputs = (each for call in calls for each in call())
            if not all(are_same_outputs(each, expected, limit, graph.metadata) for each in outputs):
                raise SystemExit(
                    f"{name} gives other outputs for {path}, or the picture has nothing to find."
                )
            contenders[name, frames] = functools.partial(total_rate, calls, frames, arguments.seconds)
    return contenders


def rates_in_turns(title, contenders, rounds):
    """Each round's frames a second, by contender. Prints their medians, and how busy the machine was."""
    before = _foreign_and_all_seconds()
    rates = common.each_turn(contenders, rounds)
    foreign, whole = _foreign_and_all_seconds() - before
    shown = (f"{name} ({setup}) {statistics.median(each):.3g}" for (name, setup), each in rates.items())
    print(
        f"{title}, frames/s: {', '.join(shown)}. Other work took {foreign / whole:.0%} of the cores",
        flush=True,
    )
    return rates


def _foreign_and_all_seconds():
    machine, own = psutil.cpu_times(), psutil.Process()
    ours = sum(sum(each.cpu_times()[:2]) for each in [own, *own.children(recursive=True)])
    return np.array([sum(machine) - machine.idle - machine.iowait - ours, sum(machine)])


def best(rates):
    """Headrace's fastest set-up and any peer's: our median rate, the peer's name, and each round's ratio."""
    by_speed = sorted(rates, key=lambda key: -statistics.median(rates[key]))
    ours = next(key for key in by_speed if key[0] == OURS)
    theirs = next(key for key in by_speed if key[0] != OURS)
    return statistics.median(rates[ours]), theirs[0], np.divide(rates[ours], rates[theirs])


def with_spread(ratios):
    return f"{np.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"


def print_table(rates_by_model):
    print("| Model | One frame, ms | Faster peer | Ratio | Throughput, frames/s | Faster peer | Ratio |")
    print("|---|--:|---|--:|--:|---|--:|")
    ratios = []
    for model, rates in rates_by_model.items():
        rate, peer, alone = best({key: each for key, each in rates.items() if key[1] == 1})
        cells = [model, f"{1000 / rate:.3g}", peer, with_spread(alone)]
        rate, peer, together = best(rates)
        print("|", " | ".join([*cells, f"{rate:.3g}", peer, with_spread(together)]), "|")
        ratios.append([alone, together])
    print("| Geometric mean | | | {} | | | {} |".format(*map(with_spread, np.exp(np.log(ratios).mean(0)))))


def print_setting():
    device = select_device("cpu")
    print(f"{device.name}, {usable_cores()} cores, {device.driver}")
    print(*(f"{x} {importlib.metadata.version(x)}" for x in ("onnxruntime", "openvino", "ai-edge-litert")))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--picture", type=Path, required=True, help="one in which a detector finds something")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.4, help="of each turn")
    arguments = parser.parse_args()
    print_setting()
    with tempfile.TemporaryDirectory() as untuned:
        os.environ[FOLDER_VARIABLE] = untuned
        rates = {
            path.stem: rates_in_turns(path.stem, contenders_for(path, arguments), arguments.rounds)
            for path in arguments.models
        }
    print_table(rates)


if __name__ == "__main__":
    main()
