"""Headrace on an NVIDIA GPU against torch.compile with a CUDA graph, in fp16 and in turns.

    python -m benchmarks.peers.gpu FOLDER

Needs the `test` extra, torch, torchvision, transformers and ultralytics. Each model and batch compiles in a
process of its own, and then they measure one after another. Inputs are on the device already, and outputs
stay there. At batch 32 Headrace has its default of two queues, and PyTorch the better of one and two streams.
At batch 1 a frame waits for the one before it.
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

from benchmarks.export_models import NAMES, YOLOS, input_size, seeded_module
from benchmarks.peers import common
from benchmarks.peers.cuda_graphs import Captured, compiled, print_device

TRANSFORMERS = ("vit_b_16", "swin_t", "dinov2_small", "rtdetr_r18")
CONVOLUTIONAL = ("resnet50", "mobilenet_v2", "efficientnet_b0", "convnext_tiny", "yolo11n")
SECONDS, BATCH = 0.15, 32
MATCHED_QUERIES = 0.9


def on_device(module, name, dtype):
    """Channels last. Also gives the function that brings pictures into that form."""
    module = module.fuse(verbose=False) if name in YOLOS else module
    module = module.to("cuda", dtype, memory_format=torch.channels_last).requires_grad_(False)
    forward = (lambda x: module(x)[0]) if name in YOLOS else module
    return forward, lambda x: x.to("cuda", dtype, memory_format=torch.channels_last)


def torch_rate(graphs):
    """With two batches in flight on each stream."""
    events, turns = [], itertools.cycle(graphs)

    def one_batch():
        events.append(next(turns).replay())
        if len(events) > 2 * len(graphs):
            events.pop(0).synchronize()

    return BATCH * common.calls_per_second(one_batch, SECONDS, torch.cuda.synchronize)


def torch_latency_rate(captured):
    with torch.cuda.stream(captured.stream):
        return common.calls_per_second(
            lambda: (captured.graph.replay(), captured.stream.synchronize()), SECONDS
        )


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


def contenders(name, batch, path, family):
    """Functions that measure frames a second, and each side's error against PyTorch in fp32."""
    pictures = np.random.default_rng(0).random((batch, 3, input_size(name), input_size(name)), np.float32)
    module = seeded_module(name).eval()
    single, as_single = on_device(copy.deepcopy(module), name, torch.float32)
    with torch.backends.cudnn.flags(enabled=False):
        expected = single(as_single(torch.from_numpy(pictures))).cpu().numpy()
    torch.cuda.empty_cache()
    half, as_half = on_device(module, name, torch.float16)
    halves = as_half(torch.from_numpy(pictures))
    if name in YOLOS:
        half(halves)  # the first call makes its anchors, which would break the compiled graph
    forward = compiled(half)
    graphs = [Captured(lambda: forward(halves)) for _ in range(1 if batch == 1 else 2)]
    graphs[0].replay().synchronize()
    torch.cuda.empty_cache()
    ours = common.headrace_stopwatch(path, pictures, precision="fp16", family=family, stages=len(graphs))
    errors = {
        "Headrace": error_of(name, *ours.outputs.values(), expected),
        "PyTorch": error_of(name, graphs[0].output.float().cpu().numpy(), expected),
    }
    if batch == 1:
        return {
            "Headrace": lambda: common.calls_per_second(lambda: ours.submit(0).wait(), SECONDS),
            "one stream": functools.partial(torch_latency_rate, *graphs),
        }, errors
    return {
        "Headrace": lambda: ours.rate(SECONDS).frames_per_second,
        "one stream": functools.partial(torch_rate, graphs[:1]),
        "two streams": functools.partial(torch_rate, graphs),
    }, errors


@torch.no_grad()
def model_ratio(name, batch, path, arguments, all_compiled, turn):
    """Headrace's median rate over the peer's, or None if the model fails or Headrace's answer is wrong."""
    ready = None
    try:
        ready, errors = contenders(name, batch, path, arguments.family)
    except Exception:
        print(f"{name}, batch {batch}: {traceback.format_exc(limit=-4)}", flush=True)
    with contextlib.suppress(threading.BrokenBarrierError):
        all_compiled.wait(max(0, arguments.deadline - time.time()))
    if ready is None:
        return None
    with turn:
        return measured_ratio(name, batch, ready, errors, arguments.rounds)


def measured_ratio(name, batch, ready, errors, count):
    turns = common.each_turn(ready, count, pause=0)
    rates = {side: statistics.median(each) for side, each in turns.items()}
    peer = max((side for side in rates if "stream" in side), key=rates.get)
    ratio, ratios = rates["Headrace"] / rates[peer], np.divide(turns["Headrace"], turns[peer])
    print(
        f"{name}, batch {batch}: {ratio:.2f}x ({min(ratios):.2f} to {max(ratios):.2f})",
        *(f"{side} {rate:.0f}/s" for side, rate in rates.items()),
        *(f"{side}'s error {error:.1e}" for side, error in errors.items()),
        sep=", ",
        flush=True,
    )
    return ratio if errors["Headrace"] <= common.TOLERANCES["fp16"] else None


def compare_models(arguments):
    """Whether every model ran, within the limit on Headrace's error."""
    jobs = list(itertools.product(arguments.models, arguments.batches))
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(mp_context=context) as pool:  # Ultralytics hides the GPU from its process
        exported = pool.map(functools.partial(common.model_file, arguments.folder), arguments.models)
        paths = dict(zip(arguments.models, exported, strict=True))
    arguments.deadline = time.time() + arguments.patience
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
        pool.submit(print_device).result()  # a driver that has been opened does not survive a fork
        shared = manager.Barrier(len(jobs)), manager.Lock()
        futures = {job: pool.submit(model_ratio, *job, paths[job[0]], arguments, *shared) for job in jobs}
        ratios = {job: future.result() for job, future in futures.items()}
    groups = {"transformers": TRANSFORMERS, "convolutional": CONVOLUTIONAL, "all": arguments.models}
    for batch, (title, names) in itertools.product(arguments.batches, groups.items()):
        if all(own := [ratios.get((name, batch)) for name in names]):
            print(f"Batch {batch}, {title}: {statistics.geometric_mean(own):.2f}x, lowest {min(own):.2f}x")
    return all(ratios.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=NAMES, default=[*TRANSFORMERS, *CONVOLUTIONAL])
    parser.add_argument("--batches", nargs="+", type=int, choices=[BATCH, 1], default=[BATCH, 1])
    parser.add_argument("--family", help="of Headrace's kernels, such as mma")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--patience", type=float, default=900, help="seconds to wait for all to compile")
    arguments = parser.parse_args()
    if not compare_models(arguments):
        sys.exit("A model failed, or Headrace's output is past the fp16 limit.")


if __name__ == "__main__":
    main()
