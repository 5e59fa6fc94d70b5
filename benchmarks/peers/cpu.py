"""Headrace on the CPU against ONNX Runtime, OpenVINO and LiteRT, in turns.

    python -m benchmarks.peers.cpu FOLDER --clip 720p.mp4 --yolox yolox_nano.onnx --tflite mobilenet_v2.tflite

Needs onnxruntime, openvino, ai-edge-litert and opencv-python, and to fill FOLDER what export_models.py needs.
"""

import argparse
import functools
import os
from pathlib import Path

import av
import cv2
import numpy as np
import onnxruntime
import openvino
from ai_edge_litert.interpreter import Interpreter

import headrace
from benchmarks.agreement import oracle
from benchmarks.peers import common, video
from headrace.gpu.driver.devices import select_device

SCORE, IOU = 0.3, 0.45


def rates_of(calls, rounds):
    timed = {name: functools.partial(common.calls_per_second, call, 0.7) for name, call in calls.items()}
    return common.in_turns(timed, rounds)


def single_pictures(path, rounds):
    """Every contender takes an array and returns one, one call at a time."""
    session, engine = (
        onnxruntime.InferenceSession(path),
        headrace.Engine(path, backends=["opencl"], device="cpu"),
    )
    hints = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = openvino.Core().compile_model(path, "CPU", hints).create_infer_request()
    (tensor,) = session.get_inputs()
    feed = {tensor.name: np.random.default_rng(0).random(tensor.shape, np.float32)}
    calls = {
        "Headrace": lambda: next(iter(engine.run(feed).values())),
        "ONNX Runtime": lambda: session.run(None, feed)[0],
        "OpenVINO": lambda: request.infer(feed, share_inputs=True)[0],
    }
    expected = oracle(path).run(None, feed)[0]
    for name, call in calls.items():  # the peers' own sigmoids are too rough for the fp32 limit
        common.require_agreement(name, call(), expected, "fp32" if name == "Headrace" else "fp16")
    return rates_of(calls, rounds)


def quantized(path, clip, rounds):
    interpreter = Interpreter(str(path), num_threads=os.cpu_count())
    interpreter.allocate_tensors()
    (tensor,), (output,) = interpreter.get_input_details(), interpreter.get_output_details()
    engine = headrace.Engine(path, backends=["opencl"], device="cpu")
    with av.open(str(clip)) as container:
        height, width = map(int, tensor["shape"][1:3])
        picture = next(container.decode(video=0)).to_ndarray(format="rgb24", width=width, height=height)[None]

    def litert():
        interpreter.set_tensor(tensor["index"], picture)
        interpreter.invoke()
        return interpreter.get_tensor(output["index"])

    calls = {"Headrace": lambda: next(iter(engine.run({tensor["name"]: picture}).values())), "LiteRT": litert}
    if calls["Headrace"]().argmax() != litert().argmax():
        raise SystemExit("The top classes differ.")
    return rates_of(calls, rounds)


def yolox_script(path):
    """Its two halves. yolox_agreement.py compares the boxes of such a script with Headrace's."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the decoders need the cores
    session = onnxruntime.InferenceSession(path, options)
    (tensor,) = session.get_inputs()
    height, width = tensor.shape[2:]
    cells = np.array([(x, y, s) for s in (8, 16, 32) for y in range(height // s) for x in range(width // s)])

    def prepare(frame):
        ratio = min(width / frame.width, height / frame.height)
        small = frame.to_ndarray(
            format="bgr24", width=int(frame.width * ratio), height=int(frame.height * ratio)
        )
        canvas = np.full((1, 3, height, width), 114, np.float32)
        canvas[0, :, : small.shape[0], : small.shape[1]] = small.transpose(2, 0, 1)
        return canvas

    def detect(canvas):
        rows = session.run(None, {tensor.name: canvas})[0][0]
        rows, own = rows[rows[:, 4] >= SCORE], cells[rows[:, 4] >= SCORE]
        scores, classes = rows[:, 4] * rows[:, 5:].max(1), rows[:, 5:].argmax(1).astype(np.int32)
        sizes = np.exp(rows[:, 2:4]) * own[:, 2:]
        boxes = np.hstack([(rows[:, :2] + own[:, :2]) * own[:, 2:] - sizes / 2, sizes])
        return boxes[list(cv2.dnn.NMSBoxesBatched(boxes, scores, classes, SCORE, IOU))]

    return prepare, lambda canvases: list(map(detect, canvases))


def files_to_results(path, clip, rounds):
    model, script = headrace.load(path, preset="yolox", score=SCORE, iou=IOU), yolox_script(path)
    with video.pipeline(model, clip, 4) as results:
        contenders = {
            "Headrace": lambda: video.headrace_rate(results, 200),
            "script": lambda: video.threaded_rate(clip, 4, 200, *script, batch=1),
        }
        return common.in_turns(contenders, rounds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clip", type=Path, required=True, help="720p H.264")
    parser.add_argument("--yolox", type=Path, required=True)
    parser.add_argument("--tflite", type=Path, required=True, help="MobileNetV2 in uint8")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    rounds, device, peers = arguments.rounds, select_device(), ["ONNX Runtime", "OpenVINO"]
    if device.is_gpu:
        raise SystemExit("The default device is a GPU. Hide it, so that pipelines run on the CPU.")
    print(f"{device.name}, {os.cpu_count()} cores, {device.driver}")
    print(f"ONNX Runtime {onnxruntime.__version__}, OpenVINO {openvino.__version__}")

    rates = {
        name: single_pictures(common.model_file(arguments.folder, name), rounds) for name in common.MODELS
    }
    common.print_ratios("fp32, batch 1, against the faster peer", "Headrace", peers, rates)
    rates = {"resnet18": rates["resnet18"], "yolox_nano": single_pictures(arguments.yolox, rounds)}
    common.print_ratios("The same against ONNX Runtime", "Headrace", peers[:1], rates)
    clip = video.repeated(arguments.clip, arguments.folder / "repeated.mp4", 2000)
    rates = {"yolox_nano": files_to_results(arguments.yolox, clip, rounds)}
    common.print_ratios("4 files to results", "Headrace", ["script"], rates)
    rates = {"mobilenet_v2": quantized(arguments.tflite, arguments.clip, rounds)}
    common.print_ratios("uint8", "Headrace", ["LiteRT"], rates)


if __name__ == "__main__":
    main()
