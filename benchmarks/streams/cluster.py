"""What Ray costs: one worker against one process, in turns, and the driver's time for each result.

python -m benchmarks.streams.cluster --model yolox_nano.onnx --preset yolox
"""

import argparse
import functools
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

import headrace
from benchmarks.peers.common import in_turns, print_ratios
from benchmarks.streams import common
from benchmarks.streams.ray_driver import read
from tests.stages.models.networks import answering
from tests.support.paths import ROOT


def frame_rate(opener, model, sources, seconds):
    with opener(model, sources) as results:
        return read(results, seconds)[0]


def compare_with_one_process(folder, arguments):
    on_ray = functools.partial(headrace.open_cluster, address="local", workers=1)
    sources = [headrace.Source(common.footage(folder / "clip.mp4"), loop=True)] * 4
    measure = functools.partial(
        frame_rate, model=common.chosen_model(arguments), sources=sources, seconds=arguments.seconds
    )
    contenders = {"Ray": lambda: measure(on_ray), "one process": lambda: measure(headrace.stream)}
    rates = in_turns(contenders, arguments.rounds)
    print_ratios("One worker on Ray", "Ray", ["one process"], {arguments.model or "empty": rates})


def with_boxes(count):
    """An empty detector that always finds so many, side by side."""
    table = np.zeros((5, 32))
    table[:, :count] = np.reshape([(0.2 + 0.3 * each, 4, 0.2, 0.2, 0.9) for each in range(count)], (-1, 5)).T
    return answering({"boxes": table[None]}, size=(8, 8), metadata={"task": "detect"})


def driver_cost(tree, model, clip, boxes, seconds):
    """With the Headrace of that source tree, by consumer: results a second, and CPU seconds for each."""
    script = Path(__file__).with_name("ray_driver.py")
    command = [sys.executable, "-P", script, model, clip, str(boxes), str(seconds)]
    environment = {**os.environ, "PYTHONPATH": str(tree.resolve() / "src")}
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def compare_drivers(folder, arguments):
    clip = common.footage(folder / "tiny.mp4", (64, 48), 1000)
    for boxes, tree in itertools.product(arguments.boxes, filter(None, [ROOT, arguments.release])):
        onnx.save(with_boxes(boxes), model := folder / "empty.onnx")
        for name, (rate, cost) in driver_cost(tree, model, clip, boxes, arguments.seconds).items():
            print(
                f"{tree}, {boxes} boxes, {name}: {cost * 1e6:.0f} us of the driver for each of {rate:.0f} "
                f"results/s, so at most {1 / cost:.0f} results/s"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    common.add_model_arguments(parser)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--boxes", type=int, nargs="+", default=[0, 5, 20])
    parser.add_argument("--release", type=Path, help="a checkout of another version, to compare drivers with")
    parser.add_argument("--rows", nargs="+", default=["worker", "driver"])
    arguments = parser.parse_args()
    with common.scratch_folder() as folder:
        if "worker" in arguments.rows:
            compare_with_one_process(folder, arguments)
        if "driver" in arguments.rows:
            compare_drivers(folder, arguments)


if __name__ == "__main__":
    main()
