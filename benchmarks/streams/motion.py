"""What `motion=True` saves and what it misses, on a noisy clip that is still for 80% of its length.

python -m benchmarks.streams.motion yolox_nano.onnx people.mp4 --preset yolox
"""

import argparse
import collections
import itertools
import time

import av
import numpy as np

import headrace
from benchmarks.streams import common
from tests.stages.sources.clips import write

RATE, FRAMES = 10, 600
NOISE = 5  # levels


def noisy(path, pictures):
    height, width, _ = pictures[0].shape
    random = np.random.default_rng(0)
    grain = random.normal(0, NOISE, (2 * height, width, 3)).round().astype(np.int16)
    tops = random.integers(0, height, len(pictures))
    frames = [
        (each + grain[top : top + height]).clip(0, 255).astype(np.uint8)
        for each, top in zip(pictures, tops, strict=True)
    ]
    return write(path, frames, rate=RATE, options={"crf": "23", "g": "50"})


def results_of(model, source):
    with headrace.stream(model, source, track=True) as results:
        return list(results)


def ids_kept(full, sparing):
    """For each id of the full run, the ids that its boxes have in the other."""
    ids = collections.defaultdict(set)
    for theirs, ours in zip(full, sparing, strict=True):
        for detection in theirs.detections:
            twins = [each.track_id for each in ours.detections if common.iou(each.box, detection.box) > 0.5]
            ids[detection.track_id].update(twins)
    return {track: found - {None} for track, found in ids.items() if track}


def slow_crossing(model, empty, figure, folder):
    height, width, _ = figure.shape
    lefts = np.linspace(0, empty.shape[1] - width, 60 * RATE).round().astype(int)
    pictures = [empty.copy() for _ in lefts]
    for picture, left in zip(pictures, lefts, strict=True):
        picture[-height:, left : left + width] = figure
    results = results_of(model, headrace.Source(noisy(folder / "slow.mp4", pictures), motion=True))
    boxes = [(left, len(empty) - height, left + width, len(empty)) for left in lefts]
    hits = [
        [each.track_id for each in result.detections if common.iou(each.box, box) > 0.5]
        for result, box in zip(results, boxes, strict=True)
    ]
    ids = set(itertools.chain(*hits)) - {None}
    share = np.mean(list(map(bool, hits)))
    print(f"A figure that crosses in a minute is found in {share:.1%} of the frames, with the ids {ids}")


def rate_of(pipeline, source, streams):
    """Over whole clips, from the first result on."""
    for number in range(streams):
        pipeline.add_stream(str(number), source)
    next(pipeline)
    started, frames = time.perf_counter(), streams * FRAMES - 1
    collections.deque(itertools.islice(pipeline, frames), maxlen=0)
    return frames / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("clip", help="of a fixed camera, which people pass after an empty first frame")
    parser.add_argument("--preset")
    parser.add_argument("--step", type=int, default=4, help="use every so many of its frames, up to 120")
    parser.add_argument("--streams", type=int, default=2)
    parser.add_argument("--rows", nargs="+", default=["ids", "slow", "rate"])
    arguments = parser.parse_args()
    model = headrace.load(arguments.model, arguments.preset, classes=0, score=0.5)
    with av.open(arguments.clip) as container:
        decoded = itertools.islice(container.decode(video=0), 0, 120 * arguments.step, arguments.step)
        empty, *_ = moving = [each.to_ndarray(format="rgb24") for each in decoded]
    # Four pauses of 12 s, in which whoever is there stands still.
    paused = [
        each
        for number, picture in enumerate(moving)
        for each in [picture] * (121 if number % 30 == 15 else 1)
    ]
    with common.scratch_folder() as folder:
        clip = noisy(folder / "still.mp4", paused)
        if "ids" in arguments.rows:
            sparing = results_of(model, headrace.Source(clip, motion=True))
            print(f"The model ran on {np.mean([not each.still for each in sparing]):.1%} of the frames")
            print(f"The full run's ids became {ids_kept(results_of(model, clip), sparing)}")
        if "slow" in arguments.rows:
            seen = [
                (each.score, each.box, picture)
                for picture in moving[::10]
                for each in model.predict(picture).detections
            ]
            _, box, picture = max(seen, key=lambda each: each[0])
            x1, y1, x2, y2 = map(round, box)
            slow_crossing(model, empty, picture[y1:y2, x1:x2], folder)
        if "rate" in arguments.rows:
            with headrace.stream(model, keep_open=True, track=True) as pipeline:
                full, sparing = (
                    rate_of(pipeline, headrace.Source(clip, motion=motion), arguments.streams)
                    for motion in (False, True)
                )
            print(f"{sparing:.0f} frames/s against {full:.0f}: {sparing / full:.2f} times the cameras")


if __name__ == "__main__":
    main()
