"""Headrace on an NVIDIA GPU against torch.compile with a CUDA graph, in fp16 and in turns.

    python -m benchmarks.peers.gpu FOLDER --clip 720p.mp4

Needs the `test` extra, torch, torchvision, transformers and ultralytics. Each model and batch compiles in a
process of its own, and then they measure one after another. Inputs are on the device already, and outputs
stay there. At batch 32 PyTorch has the better of one and two streams. At batch 1 a frame waits for the last.
"""

import argparse
import contextlib
import copy
import functools
import itertools
import multiprocessing
import statistics
import sys
import threading
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch.fx.experimental.optimization import fuse

import headrace
from benchmarks.export_models import NAMES, YOLOS, input_size, seeded_module
from benchmarks.peers import common, video
from benchmarks.streams.data_path import decoding_alone
from headrace.gpu.driver.devices import select_device

TRANSFORMERS = ("vit_b_16", "swin_t", "dinov2_small", "rtdetr_r18")
CONVOLUTIONAL = ("resnet50", "mobilenet_v2", "efficientnet_b0", "convnext_tiny", "yolo11n")
SECONDS, STREAMS, BATCH = 0.1, 16, 32
MATCHED_QUERIES = 0.9
CANDIDATES = 50  # seeded weights detect nothing, so the threshold is set to pass this many boxes a frame

torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False


def on_device(module, name, dtype):
    """Channels last. Also gives the function that brings pictures into that form."""
    module = module.fuse(verbose=False) if name in YOLOS else module
    module = module.to("cuda", dtype, memory_format=torch.channels_last).requires_grad_(False)
    forward = (lambda x: module(x)[0]) if name in YOLOS else module
    return forward, lambda x: x.to("cuda", dtype, memory_format=torch.channels_last)


class Captured:
    """A call as a CUDA graph, on a stream of its own."""

    def __init__(self, call):
        self.stream, self._graph, self._call = torch.cuda.Stream(), torch.cuda.CUDAGraph(), call
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            for _ in range(3):
                call()
        with torch.cuda.graph(self._graph, stream=self.stream):
            self.output = call()

    def replay(self):
        with torch.cuda.stream(self.stream):
            self._graph.replay()
        return self.stream.record_event()

    def latency_rate(self):
        with torch.cuda.stream(self.stream):
            return common.calls_per_second(lambda: (self._graph.replay(), self.stream.synchronize()), SECONDS)


def torch_rate(graphs):
    """With two batches in flight on each stream."""
    events, turns = [], itertools.cycle(graphs)

    def one_batch():
        events.append(next(turns).replay())
        if len(events) > 2 * len(graphs):
            events.pop(0).synchronize()

    return BATCH * common.calls_per_second(one_batch, SECONDS, torch.cuda.synchronize)


def error_of(name, found, expected):
    """Relative. A detector's boxes and scores are compared apart, or the boxes would hide the scores."""
    found, expected = np.reshape(found, expected.shape).astype(float), expected.astype(float)
    if name == "rtdetr_r18":
        found, expected = np.concatenate(list(map(matched_queries, found, expected)), axis=1)
    parts = [np.s_[:, :4], np.s_[:, 4:]] if name in (*YOLOS, "rtdetr_r18") else [np.s_[:]]
    return max(np.linalg.norm((found - expected)[part]) / np.linalg.norm(expected[part]) for part in parts)


def matched_queries(found, expected):
    """The model ranks 8,400 nearly equal scores, so rounding reorders its queries and swaps the last few."""
    distances = np.linalg.norm(expected[:4, :, np.newaxis] - found[:4, np.newaxis], axis=0)
    kept = distances.min(1).argsort()[: int(MATCHED_QUERIES * len(distances))]
    return np.stack([found.T[distances.argmin(1)[kept]], expected.T[kept]])


def contenders(name, batch, folder, family, exporting):
    """Functions that measure frames a second, and each side's error against PyTorch in fp32."""
    pictures = np.random.default_rng(0).random((batch, 3, input_size(name), input_size(name)), np.float32)
    module = seeded_module(name).eval()
    single, as_single = on_device(copy.deepcopy(module), name, torch.float32)
    with torch.backends.cudnn.flags(enabled=False):
        expected = single(as_single(torch.from_numpy(pictures))).cpu().numpy()
    half, as_half = on_device(module, name, torch.float16)
    halves = as_half(torch.from_numpy(pictures))
    if name in YOLOS:
        half(halves)  # the first call makes its anchors, which would break the compiled graph
    compiled = torch.compile(half, options={"freezing": True})  # which folds batch norms and constants
    graphs = [Captured(lambda: compiled(halves)) for _ in range(1 if batch == 1 else 2)]
    graphs[0].replay().synchronize()
    torch.cuda.empty_cache()
    with exporting:
        path = common.model_file(folder, name)
    ours = [
        common.headrace_stopwatch(path, pictures, precision="fp16", family=family, stages=stages)
        for stages in ([1] if batch == 1 else [None, 1])
    ]
    errors = {
        "Headrace": max(error_of(name, *each.outputs.values(), expected) for each in ours),
        "PyTorch": error_of(name, graphs[0].output.float().cpu().numpy(), expected),
    }
    if batch == 1:
        return {"Headrace": lambda: latency_rate(ours[0]), "one stream": graphs[0].latency_rate}, errors
    return {
        "Headrace": lambda: ours[0].rate(SECONDS).frames_per_second,
        "Headrace on one queue": lambda: ours[1].rate(SECONDS).frames_per_second,
        "one stream": functools.partial(torch_rate, graphs[:1]),
        "two streams": functools.partial(torch_rate, graphs),
    }, errors


def latency_rate(stopwatch):
    return common.calls_per_second(lambda: stopwatch.submit(0).wait(), SECONDS)


@torch.no_grad()
def model_ratio(name, batch, arguments, exporting, compiled, turn):
    """Headrace's median rate over the peer's, or None if the model fails or Headrace's answer is wrong."""
    ready = None
    try:
        ready, errors = contenders(name, batch, arguments.folder, arguments.family, exporting)
    except Exception:
        print(f"{name}, batch {batch}: {traceback.format_exc(limit=-4)}", flush=True)
    with contextlib.suppress(threading.BrokenBarrierError):
        compiled.wait(max(0, arguments.deadline - time.time()))
    if ready is None:
        return None
    with turn:
        rounds = [{side: measure() for side, measure in ready.items()} for _ in range(arguments.rounds)]
    rates = {side: statistics.median(each[side] for each in rounds) for side in ready}
    peer = max((side for side in rates if "stream" in side), key=rates.get)
    ratio, ratios = rates["Headrace"] / rates[peer], [each["Headrace"] / each[peer] for each in rounds]
    print(
        f"{name}, batch {batch}: {ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
        *(f"{side} {rate:.0f}/s" for side, rate in rates.items()),
        *(f"{side}'s error {error:.1e}" for side, error in errors.items()),
        sep=", ",
        flush=True,
    )
    return ratio if errors["Headrace"] <= common.TOLERANCES["fp16"] else None


def script(name):
    """The two halves of a hand-made loop, and the score threshold that it will use."""
    module, size = seeded_module(name).eval(), input_size(name)
    module, convert = on_device(module if name in YOLOS else fuse(module), name, torch.float16)
    height = size * 9 // 16 if name in YOLOS else size
    canvas, score = convert(torch.full((BATCH, 3, size, size), 114 / 255)), None

    def infer(pictures):
        nonlocal score
        batch = torch.from_numpy(np.stack(pictures)).cuda().permute(0, 3, 1, 2)
        canvas[:, :, (size - height) // 2 : (size + height) // 2] = batch / 255
        outputs = module(canvas)
        if name not in YOLOS:
            return list(zip(*(each.tolist() for each in outputs.softmax(1).topk(5)), strict=True))
        scores, classes = outputs[:, 4:].max(1)
        score = score or scores.flatten().topk(CANDIDATES * BATCH).values[-1].item()
        frames, rows = torch.nonzero(scores >= score, as_tuple=True)
        boxes = torchvision.ops.box_convert(outputs[frames, :4, rows].float(), "cxcywh", "xyxy")
        groups = frames * outputs.shape[1] + classes[frames, rows]
        kept = torchvision.ops.batched_nms(boxes, scores[frames, rows].float(), groups, 0.45)
        boxes, frames = boxes[kept].cpu().numpy(), frames[kept].cpu().numpy()
        return [boxes[frames == frame] for frame in range(BATCH)]

    return lambda frame: frame.to_ndarray(format="rgb24", width=size, height=height), infer, lambda: score


@torch.no_grad()
def video_rates(name, path, clip, rounds):
    prepare, infer, score = script(name)
    video.threaded_rate(clip, STREAMS, 2 * BATCH, prepare, infer, BATCH)
    settings = {"preset": "yolo", "score": score(), "iou": 0.45} if name in YOLOS else {"preset": "imagenet"}
    model = headrace.load(path, **settings)
    with video.pipeline(model, clip, STREAMS) as results:
        contenders = {
            "Headrace": lambda: video.headrace_rate(results, 8000),
            "decoding": lambda: decoding_alone(clip, STREAMS, 2.5),
            "loop": lambda: video.threaded_rate(clip, STREAMS, 2000, prepare, infer, BATCH),
        }
        return common.in_turns(contenders, rounds)


def print_device():
    print(f"{select_device().name}, {select_device().driver}, PyTorch {torch.__version__}", flush=True)


def compare_models(arguments):
    """Whether every model ran, within the limit on Headrace's error."""
    jobs, context = (
        list(itertools.product(arguments.models, arguments.batches)),
        multiprocessing.get_context("fork"),
    )
    arguments.deadline = time.time() + arguments.patience
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
        pool.submit(print_device).result()  # a driver that has been opened does not survive a fork
        exporting = {name: manager.Lock() for name in arguments.models}
        shared = manager.Barrier(len(jobs)), manager.Lock()
        futures = {job: pool.submit(model_ratio, *job, arguments, exporting[job[0]], *shared) for job in jobs}
        ratios = {job: future.result() for job, future in futures.items()}
    groups = {"transformers": TRANSFORMERS, "convolutional": CONVOLUTIONAL, "all": arguments.models}
    for batch, (title, names) in itertools.product(arguments.batches, groups.items()):
        if all(own := [ratios.get((name, batch)) for name in names]):
            print(f"Batch {batch}, {title}: {statistics.geometric_mean(own):.2f}x, lowest {min(own):.2f}x")
    return all(ratios.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clip", type=Path, help="720p H.264; without it, only the models are compared")
    parser.add_argument("--only-video", action="store_true")
    parser.add_argument("--models", nargs="+", choices=NAMES, default=[*TRANSFORMERS, *CONVOLUTIONAL])
    parser.add_argument("--batches", nargs="+", type=int, choices=[BATCH, 1], default=[BATCH, 1])
    parser.add_argument("--family", help="of Headrace's kernels, such as mma")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--patience", type=float, default=900, help="seconds to wait for all to compile")
    arguments = parser.parse_args()
    if not arguments.only_video and not compare_models(arguments):
        sys.exit("A model failed, or Headrace's output is past the fp16 limit.")
    if arguments.clip:
        print_device()
        paths = {name: common.model_file(arguments.folder, name) for name in ("resnet18", "yolov8n")}
        clip = video.repeated(arguments.clip, arguments.folder / "repeated.mp4", 2000)
        rates = {name: video_rates(name, path, clip, arguments.rounds) for name, path in paths.items()}
        common.print_ratios("16 files to results, against decoding alone", "Headrace", ["decoding"], rates)
        common.print_ratios("The same against PyAV threads and PyTorch", "Headrace", ["loop"], rates)


if __name__ == "__main__":
    main()
