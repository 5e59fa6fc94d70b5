"""Headrace on an NVIDIA GPU against PyTorch, in turns.

    python -m benchmarks.peers.gpu FOLDER --clip 720p.mp4

Needs the `test` extra, torch, torchvision and ultralytics. Each model compiles in a process of its own, and
then they measure one after another. Inputs are on the device already, and outputs stay there.
"""

import argparse
import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch.fx.experimental.optimization import fuse

import headrace
from benchmarks.export_models import YOLOS, input_size, seeded_module
from benchmarks.peers import common, video
from benchmarks.streams.data_path import decoding_alone
from headrace.gpu.driver.devices import select_device

SECONDS, STREAMS, BATCH = 0.2, 16, 32
CANDIDATES = 50  # seeded weights detect nothing, so the threshold is set to pass this many boxes a frame

torch.backends.cudnn.benchmark = True
torch.backends.cudnn.allow_tf32 = False


def on_device(name, precision):
    """Batch norm folded, and in the memory format that is faster for the precision."""
    module = seeded_module(name).eval()
    module = module.fuse(verbose=False) if name in YOLOS else fuse(module)
    dtype = torch.float16 if precision == "fp16" else torch.float32
    layout = torch.channels_last if precision == "fp16" else torch.contiguous_format
    module = module.to("cuda", dtype, memory_format=layout).requires_grad_(False)
    return (lambda x: module(x)[0]) if name in YOLOS else module, lambda x: x.to(
        "cuda", dtype, memory_format=layout
    )


def captured(call):
    for _ in range(3):
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return lambda keeps_its_tensors=call: graph.replay()


def torch_rate(call, batch):
    def five():  # so that the host cannot run far ahead of the device
        for _ in range(5):
            call()
        events.append(torch.cuda.Event())
        events[-1].record()
        events[max(0, len(events) - 3)].synchronize()

    events = []
    return 5 * batch * common.calls_per_second(five, SECONDS, torch.cuda.synchronize)


def contenders(name, path):
    size = input_size(name)
    pictures = np.random.default_rng(0).random((BATCH, 3, size, size), np.float32)
    single, as_single = on_device(name, "fp32")
    half, as_half = on_device(name, "fp16")
    x, halves = as_single(torch.from_numpy(pictures)), as_half(torch.from_numpy(pictures))
    expected, one = single(x).cpu().numpy(), halves[:1]

    def ours(batch, precision, **settings):
        stopwatch = common.headrace_stopwatch(path, pictures[:batch], precision=precision, **settings)
        common.require_agreement(name, *stopwatch.outputs.values(), expected[:batch], precision)
        return lambda: stopwatch.rate(SECONDS).frames_per_second

    compiled = torch.compile(half)
    return {
        "Headrace": ours(BATCH, "fp16", stages=None),
        "1 stage": ours(BATCH, "fp16", stages=1),
        "3 stages": ours(BATCH, "fp16", stages=3),
        "mma": ours(BATCH, "fp16", stages=None, family="mma"),
        "Headrace at 1": ours(1, "fp16", stages=None),
        "portable": ours(BATCH, "fp32", stages=None, family="portable"),
        "eager": functools.partial(torch_rate, lambda: half(halves), BATCH),
        "graph at 1": functools.partial(torch_rate, captured(lambda: half(one)), 1),
        "graph in fp32": functools.partial(torch_rate, captured(lambda: single(x)), BATCH),
        "compiled": functools.partial(torch_rate, captured(lambda: compiled(halves)), BATCH),
    }


@torch.no_grad()
def model_rates(name, folder, rounds, compiled, turn):
    try:
        ready = contenders(name, common.model_file(folder, name))
    finally:
        compiled.wait()
    with turn:
        return common.in_turns(ready, rounds)


def script(name):
    """The two halves of a hand-made loop, and the score threshold that it will use."""
    (module, convert), size = on_device(name, "fp16"), input_size(name)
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


def compare_models(folder, rounds):
    context, count = multiprocessing.get_context("spawn"), len(common.MODELS)
    with context.Manager() as manager, ProcessPoolExecutor(count, context) as pool:
        shared = {"compiled": manager.Barrier(count), "turn": manager.Lock()}
        measure = functools.partial(model_rates, folder=folder, rounds=rounds, **shared)
        rates = dict(zip(common.MODELS, pool.map(measure, common.MODELS), strict=True))
    for title, ours, peer in [
        ("fp16, batch 32, against torch.compile and a CUDA graph", "Headrace", "compiled"),
        ("The same without wgmma", "mma", "compiled"),
        ("fp16, batch 32, against eager PyTorch", "Headrace", "eager"),
        ("fp16, batch 1, against a CUDA graph", "Headrace at 1", "graph at 1"),
        ("fp32, batch 32, portable kernels, against a CUDA graph", "portable", "graph in fp32"),
        ("2 stages against 1", "Headrace", "1 stage"),
        ("3 stages against 1", "3 stages", "1 stage"),
    ]:
        common.print_ratios(title, ours, [peer], rates)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clip", type=Path, help="720p H.264; without it, only the models are compared")
    parser.add_argument("--only-video", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{select_device().name}, {select_device().driver}, PyTorch {torch.__version__}")
    if not arguments.only_video:
        compare_models(arguments.folder, arguments.rounds)
    if arguments.clip:
        paths = {name: common.model_file(arguments.folder, name) for name in ("resnet18", "yolov8n")}
        clip = video.repeated(arguments.clip, arguments.folder / "repeated.mp4", 2000)
        rates = {name: video_rates(name, path, clip, arguments.rounds) for name, path in paths.items()}
        common.print_ratios("16 files to results, against decoding alone", "Headrace", ["decoding"], rates)
        common.print_ratios("The same against PyAV threads and PyTorch", "Headrace", ["loop"], rates)


if __name__ == "__main__":
    main()
