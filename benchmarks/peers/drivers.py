"""OpenCL drivers for the same CPU against each other: start, speed and answers.

    python -m benchmarks.peers.drivers yolox_nano.onnx --picture people.png

Each turn is a process of its own, and the first has empty caches. A device is named as for --device.
CPU time counts the processes that compile, and a driver's threads while they spin.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import headrace
from benchmarks import agreement
from benchmarks.peers import common
from headrace.graph.importers import read_model


def cpu_seconds():
    return sum(os.times()[:4])


def turn(path, device, picture, seconds):
    started, cpu_at_start = time.perf_counter(), cpu_seconds()
    first = read_model(path).inputs[0]
    engine = headrace.Engine(path, backends=["opencl"], device=device)
    feed = {first.name: agreement.frame(first, 0, path, picture)}
    engine.run(feed)
    figures = {"start": time.perf_counter() - started, "start CPU": cpu_seconds() - cpu_at_start}
    started, cpu_at_start = time.perf_counter(), cpu_seconds()
    figures["rate"] = common.calls_per_second(lambda: engine.run(feed), seconds)
    figures["CPU ms"] = (
        1e3 * (cpu_seconds() - cpu_at_start) / (time.perf_counter() - started) / figures["rate"]
    )
    pairs = zip(engine.run(feed).values(), agreement.oracle(path).run(None, feed), strict=True)
    figures["error"] = max(
        agreement.relative_error(agreement.parts(found, {})[name], part)
        for found, expected in pairs
        for name, part in agreement.parts(expected, {}).items()
    )
    if figures["error"] > agreement.LIMITS["fp32"]:
        raise SystemExit(f"{device} differs from ONNX Runtime by {figures['error']:.1e} on {path.stem}.")
    print(json.dumps(figures))


def compare(path, arguments):
    turns = {device: [] for device in arguments.devices}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(1 + arguments.rounds):
            for number, device in enumerate(turns):
                caches = dict.fromkeys(["XDG_CACHE_HOME", "POCL_CACHE_DIR"], f"{folder}/{number}")
                own = ["--turn", device, "--picture", arguments.picture, "--seconds", str(arguments.seconds)]
                command = [sys.executable, "-m", __spec__.name, path, *own]
                turns[device].append(json.loads(subprocess.check_output(command, env=os.environ | caches)))
    for device, (cold, *others) in turns.items():
        warm = {key: statistics.median(each[key] for each in others) for key in cold}
        print(
            f"{path.stem}, {device}: cold {cold['start']:.1f} s ({cold['start CPU']:.1f} s of CPU), "
            f"warm {warm['start']:.1f} s ({warm['start CPU']:.1f} s of CPU), {warm['rate']:.1f} frames/s "
            f"({warm['CPU ms']:.1f} ms of CPU each), error {warm['error']:.1e}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path, help="ONNX files with one input")
    parser.add_argument("--picture", type=Path, required=True)
    parser.add_argument("--devices", nargs="+", default=["Portable Computing Language", "Intel(R) OpenCL"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="of each turn")
    parser.add_argument("--turn", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    for path in arguments.models:
        if arguments.turn:
            turn(path, arguments.turn, arguments.picture, arguments.seconds)
        else:
            compare(path, arguments)


if __name__ == "__main__":
    main()
