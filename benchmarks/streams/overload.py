"""More RTSP cameras than the model can serve: python -m benchmarks.streams.overload --seconds 600

Without --model, a stage that takes a set time for each frame makes the overload exact.
"""

import argparse
import collections
import time

import numpy as np

import headrace
from benchmarks.streams import common

WARM_UP_SECONDS = 5
WINDOWS = 10


class Slow(headrace.Stage):
    def __init__(self, seconds):
        self._seconds = seconds

    def process(self, frame):
        time.sleep(self._seconds)
        return frame.value


def results_for(pipeline, seconds):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield next(pipeline)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--cameras", type=int, default=16)
    parser.add_argument("--overload", type=float, default=5)
    common.add_model_arguments(parser)
    arguments = parser.parse_args()
    slow = None if arguments.model else Slow(arguments.overload / (arguments.cameras * common.FPS))
    model, shares, worst_ages = common.chosen_model(arguments), collections.Counter(), []
    with (
        common.scratch_folder() as folder,
        common.camera_server(folder, common.footage(folder / "clip.mp4")) as server,
        headrace.stream(model, [server.url()] * arguments.cameras, then=slow) as pipeline,
    ):
        collections.deque(results_for(pipeline, WARM_UP_SECONDS), maxlen=0)
        first_lag = None
        for window in range(1, WINDOWS + 1):
            ages, lags = [], []
            for result in results_for(pipeline, arguments.seconds / WINDOWS):
                shares[result.stream] += 1
                ages.append(time.time() - result.timestamp)
                # Packets that queued up before the decoder would show here, though not in the age.
                lags.append(result.timestamp - result.time)
            first_lag = first_lag or np.mean(lags)
            worst_ages.append(np.percentile(ages, 99))
            print(
                f"{window * arguments.seconds / WINDOWS:5.0f} s: p99 age {worst_ages[-1] * 1e3:.0f} ms, "
                f"decoder drift {(np.mean(lags) - first_lag) * 1e3:+.0f} ms, {common.resources()}",
                flush=True,
            )
    streams = pipeline.statistics().streams.values()
    print(
        f"overload: {sum(each.received for each in streams) / sum(each.delivered for each in streams):.1f}x"
    )
    print(f"p99 age, last tenth over first: {worst_ages[-1] / worst_ages[0]:.3f}")
    counts = [shares[each.name] for each in streams]
    print(f"largest share over smallest: {max(counts) / min(counts):.3f}")


if __name__ == "__main__":
    main()
