"""Replaces a live camera's model again and again, with kernels that no cache holds.

python -m benchmarks.streams.replacing yolox_nano.onnx person.png --preset yolox
"""

import argparse
import concurrent.futures
import secrets
import time
from unittest import mock

import numpy as np
import psutil
from PIL import Image

import headrace
from headrace.gpu import building

RATE = 10


def replace(pipeline, arguments):
    render = building.render
    for number in range(1, arguments.times + 1):
        salt = f"\n__constant int salt_{secrets.token_hex(8)} = 0;\n"
        started = time.perf_counter()
        with mock.patch.object(
            building, "render", lambda *given, salt=salt, **named: render(*given, **named) + salt
        ):
            pipeline.replace_model(headrace.load(arguments.model, arguments.preset, classes=0))
        seconds = time.perf_counter() - started
        time.sleep(0.5)
        print(f"{number}: {seconds:.1f} s, {psutil.Process().memory_info().rss / 1e6:.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("photo", help="of one person")
    parser.add_argument("--preset")
    parser.add_argument("--times", type=int, default=10)
    arguments = parser.parse_args()
    model = headrace.load(arguments.model, arguments.preset, classes=0)
    photo = np.asarray(Image.open(arguments.photo).convert("RGB").resize((320, 320)))
    swaying = [np.roll(photo, round(20 * np.sin(step * np.pi / 25)), 1) for step in range(50)]

    def camera():
        started = time.monotonic()
        for number in range(10**9):
            time.sleep(max(0, started + number / RATE - time.monotonic()))
            yield swaying[number % len(swaying)]

    with (
        headrace.stream(model, {"camera": camera()}, mode="live", track=True) as pipeline,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        next(pipeline)
        replacing, arrivals, ids = pool.submit(replace, pipeline, arguments), [], set()
        while not replacing.done():
            ids.update(each.track_id for each in next(pipeline).detections)
            arrivals.append(time.monotonic())
        replacing.result()
    stream = pipeline.statistics().streams["camera"]
    print(
        f"The longest gap was {np.diff(arrivals).max():.2f} s. "
        f"{stream.dropped} of {stream.received} frames were dropped. The ids were {ids}"
    )


if __name__ == "__main__":
    main()
