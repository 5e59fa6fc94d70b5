"""Upload and preprocessing alone, beside PyAV's scaler in the same run.

python benchmarks/preprocess.py --batch 32
"""

import argparse
import time

import av
import numpy as np
import pyopencl as cl

from headrace.gpu.driver.devices import select_device
from headrace.gpu.pictures.preprocess import Preprocessor
from headrace.gpu.pictures.sampling import InputFormat
from headrace.stages.pictures.feed import Feed
from headrace.stages.pictures.preprocess import plan_row
from headrace.stages.sources.worker.pixels import planes_of

SLOTS = 3
SECONDS = 1.0


def headrace_costs(device, feed, frame, batch):
    """Seconds for each frame: in all, and inside the call that enqueues."""
    planes, target = planes_of(frame, "", 1.0), feed.target
    sampling = plan_row(feed, planes.layout, None)[1]
    rows = [(np.empty(planes.size, np.uint8), sampling) for _ in range(batch)]
    for data, _ in rows:
        planes.copy_into(data.data)
    size = batch * target.width * target.height * target.channels * target.dtype.itemsize
    buffers = [cl.Buffer(device.context, cl.mem_flags.READ_WRITE, size) for _ in range(SLOTS)]
    preprocessor = Preprocessor(device, target, buffers)
    pending = [preprocessor.enqueue(slot, rows) for slot in range(SLOTS)]
    preprocessor.queue.finish()
    started, batches, on_host = time.perf_counter(), 0, 0.0
    while time.perf_counter() - started < SECONDS:
        slot = batches % SLOTS
        pending[slot][0].wait()
        before = time.perf_counter()
        pending[slot] = preprocessor.enqueue(slot, rows)
        on_host, batches = on_host + time.perf_counter() - before, batches + 1
    preprocessor.queue.finish()
    return (time.perf_counter() - started) / (batches * batch), on_host / (batches * batch)


def pyav_cost(frame, side):
    started, frames = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS:
        rgb = frame.reformat(side, side, "rgb24", threads=1).to_ndarray()
        np.ascontiguousarray(rgb.transpose(2, 0, 1), np.float32)
        frames += 1
    return (time.perf_counter() - started) / frames


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--batch", type=int, default=4)
    arguments = parser.parse_args()
    device = select_device(arguments.device)
    rgb = np.random.default_rng(0).integers(0, 256, (720, 1280, 3), np.uint8)
    frame = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(format="yuv420p")
    print(f"{device.name}: 720p yuv420p stretched to float32 NCHW, batch {arguments.batch}")
    for side in (224, 416, 640):
        target = InputFormat(side, side, 3, False, np.dtype(np.float32))
        feed = Feed("images", (), target, "rgb", "stretch", "center", (0.0,) * 3, (1.0,) * 3, (0.0,) * 3)
        (ours, on_host), theirs = headrace_costs(device, feed, frame, arguments.batch), pyav_cost(frame, side)
        print(
            f"{side}x{side}: {ours * 1e6:.0f} us a frame ({1 / ours:.0f} frames/s), "
            f"{on_host * 1e6:.0f} us of it enqueueing; {theirs / ours:.1f}x one thread of PyAV and NumPy"
        )


if __name__ == "__main__":
    main()
