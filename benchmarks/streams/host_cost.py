"""What a frame costs the main process, with an empty model: python -m benchmarks.streams.host_cost"""

import argparse
import itertools
import time

import numpy as np

import headrace
from benchmarks.streams.common import chosen_model, footage, scratch_folder
from tests.stages.models.networks import answering
from tests.stages.sources.clips import numbered


def empty_detector(boxes):
    """Gives so many boxes for any picture. However many they are, they cover a third of it."""
    random, side = np.random.default_rng(0), 8 / np.sqrt(3 * boxes)
    table = np.zeros((5, max(boxes, 32)))
    table[:, :boxes] = random.uniform(
        [0, 1, side / 2, side / 2, 0.3], [8, 7, 1.5 * side, 1.5 * side, 1], (boxes, 5)
    ).T
    network = answering({"boxes": table[None]}, size=(8, 8), metadata={"task": "detect"})
    return headrace.load(network, "yolo", max_detections=max(boxes, 300), iou=0.45)


def measure(name, model, sources, arguments, *, frames, track=False, reads=True):
    """The median of five turns, after one to warm up. The driver's threads count too."""
    settings, costs = {"batch": arguments.batch, "device": arguments.device, "track": track}, []
    with headrace.stream(model, sources, **settings) as results:
        for _ in range(6):
            started = time.process_time()
            for result in itertools.islice(results, frames):
                if reads:
                    len(result.detections)
            costs.append((time.process_time() - started) / frames * 1e6)
        head = results.statistics().stages["head"]
    boxes = len(result.detections)
    median = np.median(costs[1:])
    print(
        f"{name}: {median:.0f} us of CPU a frame ({min(costs[1:]):.0f} to {max(costs[1:]):.0f}); "
        f"{boxes} boxes a frame; {head.frames / head.batches:.1f} frames a batch"
    )
    return median


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--streams", type=int, default=16)
    parser.add_argument("--frames", type=int, default=8000, help="in each of five turns")
    parser.add_argument("--device")
    parser.add_argument("--rows", nargs="+", default=["files", "tracked", "arrays", "suppression"])
    arguments = parser.parse_args()
    frames = arguments.frames
    with scratch_folder() as folder:
        files = [headrace.Source(footage(folder / "clip.mp4", (64, 48), 500), loop=True)] * arguments.streams
        if "files" in arguments.rows:
            measure("files", chosen_model(), files, arguments, frames=frames)
        if "tracked" in arguments.rows:
            measure("files, tracked", empty_detector(17), files, arguments, frames=frames, track=True)
        if "arrays" in arguments.rows:
            arrays = [itertools.repeat(numbered(0)) for _ in range(arguments.streams)]
            measure("arrays", chosen_model(), arrays, arguments, frames=frames)
        for reads in (False, True) if "suppression" in arguments.rows else ():
            few, many = (
                measure(
                    f"{count} candidates, {'made into objects' if reads else 'left as arrays'}",
                    empty_detector(count),
                    files,
                    arguments,
                    frames=frames * 40 // count,
                    reads=reads,
                )
                for count in (300, 3000)
            )
            print(f"ten times the candidates cost {many / few:.1f} times as much")


if __name__ == "__main__":
    main()
