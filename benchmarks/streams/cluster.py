"""What Ray costs: one worker against one process, in turns, and the driver's time for each result.

python -m benchmarks.streams.cluster --model yolox_nano.onnx --preset yolox
"""

import argparse
import functools
import itertools
import json
import time

import numpy as np

import headrace
from benchmarks.peers.common import in_turns, print_ratios
from benchmarks.streams import common
from tests.stages.sources.clips import echo


def read(results, seconds, consume=lambda result: None):
    """Results a second, and this process's CPU seconds for each, once the buffers have emptied."""
    for _ in range(2):
        started, cpu = time.perf_counter(), time.process_time()
        for count, result in enumerate(results, 1):  # noqa: B007
            consume(result)
            if time.perf_counter() - started > seconds:
                break
    return count / (time.perf_counter() - started), (time.process_time() - cpu) / count


def frame_rate(opener, model, sources, seconds):
    with opener(model, sources) as results:
        return read(results, seconds)[0]


def with_boxes(count):
    corners = np.arange(count)[:, np.newaxis] * 0.3 + [0, 0, 0.2, 0.2]
    found = headrace.Candidates(corners, np.full(count, 0.9))
    return headrace.load(echo([1, 3, 8, 8]), head=lambda outputs, context: found)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    common.add_model_arguments(parser)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    on_ray = functools.partial(headrace.open_cluster, address="local", workers=1)
    with common.scratch_folder() as folder:
        sources = [headrace.Source(common.footage(folder / "clip.mp4"), loop=True)] * 4
        measure = functools.partial(
            frame_rate, model=common.chosen_model(arguments), sources=sources, seconds=arguments.seconds
        )
        contenders = {"Ray": lambda: measure(on_ray), "one process": lambda: measure(headrace.stream)}
        rates = in_turns(contenders, arguments.rounds)
        print_ratios("One worker on Ray", "Ray", ["one process"], {arguments.model or "empty": rates})

        tiny = [headrace.Source(common.footage(folder / "tiny.mp4", (64, 48), 1000), loop=True)] * 100
        consumers = {"read": lambda result: None, "as JSON": lambda result: json.dumps(result.to_dict())}
        for boxes in (0, 5, 20):
            with on_ray(with_boxes(boxes), tiny, batch=32) as results:
                assert all(len(each.detections) == boxes for each in itertools.islice(results, 100))
                for name, consume in consumers.items():
                    rate, cost = read(results, arguments.seconds, consume)
                    print(
                        f"{boxes} boxes, {name}: {cost * 1e6:.0f} us of the driver for each of {rate:.0f} "
                        f"results/s, so at most {1 / cost:.0f} results/s"
                    )


if __name__ == "__main__":
    main()
