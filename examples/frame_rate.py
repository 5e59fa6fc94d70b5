"""Measure the frame rate from video to results, for several batch sizes.

python examples/frame_rate.py resnet18 a.mp4 --streams 4 --batches 1 4
"""

import argparse
import time

import headrace

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("video")
parser.add_argument("--streams", type=int, default=4)
parser.add_argument("--batches", type=int, nargs="+", default=[1, 4])
arguments = parser.parse_args()

model = headrace.load(arguments.model)
for batch in arguments.batches:
    # Entering compiles the model, so the clock starts after it.
    with headrace.stream(model, [arguments.video] * arguments.streams, batch=batch) as results:
        started = time.perf_counter()
        frames = sum(1 for _ in results)
        seconds = time.perf_counter() - started
    print(f"batch {batch}: {frames} frames, {frames / seconds:.1f} frames/s")
