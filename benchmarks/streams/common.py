"""Generated footage, a model that costs nothing, and what a pipeline's processes use."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import psutil

import headrace
from tests.stages.sources.clips import echo, smooth, write
from tests.stages.sources.live.rtsp import MEDIAMTX, NEEDS_MEDIAMTX, Server
from tests.streaming.watching import workers_of

FPS = 25


def footage(path, size=(640, 360), frames=100):
    """H.264 as cameras send it: a moving textured picture, a key frame each second, and no B-frames."""
    width, height = size
    grain = np.random.default_rng(0).integers(0, 40, (height // 8, width // 8, 1), np.uint8)
    picture = smooth(size) + grain.repeat(8, 0).repeat(8, 1)
    pictures = [np.roll(picture, 2 * step, axis=1) for step in range(frames)]
    return write(path, pictures, options={"g": str(FPS), "bf": "0", "crf": "28"})


def iou(first, second):
    shared = np.prod((np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0))
    areas = sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in (first, second))
    return shared / (areas - shared)


def add_model_arguments(parser):
    parser.add_argument("--model", help="a model in place of the empty one")
    parser.add_argument("--preset")


def chosen_model(arguments=None):
    if arguments is not None and arguments.model:
        return headrace.load(arguments.model, preset=arguments.preset)
    return headrace.load(echo([1, 3, 8, 8]), preset="raw")


@contextlib.contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def camera_server(folder, clip):
    if MEDIAMTX is None:
        raise SystemExit(NEEDS_MEDIAMTX)
    return Server(folder, {"open": clip})


def resources():
    """Of this process and its decode workers. Shared pages count once."""
    processes = [psutil.Process(), *workers_of()]
    return {
        "MB": round(sum(each.memory_full_info().pss for each in processes) / 1e6),
        "threads": sum(each.num_threads() for each in processes),
        "descriptors": sum(each.num_fds() for each in processes),
    }


def workers_cpu_seconds():
    return sum(sum(worker.cpu_times()[:2]) for worker in workers_of())
