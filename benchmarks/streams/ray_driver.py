"""The part of cluster.py that runs with any version of Headrace, and so uses only the public API."""

import itertools
import json
import sys
import time

import headrace

CONSUMERS = {
    "passed": lambda result: None,
    "every box read": lambda result: [(each.label, each.score, each.box) for each in result.detections],
    "as JSON": lambda result: json.dumps(result.to_dict()),
}


def read(results, seconds, consume=CONSUMERS["passed"]):
    """Results a second, and this process's CPU seconds for each, once the buffers have emptied."""
    for _ in range(2):
        started, cpu = time.perf_counter(), time.process_time()
        for count, result in enumerate(results, 1):  # noqa: B007
            consume(result)
            if time.perf_counter() - started > seconds:
                break
    return count / (time.perf_counter() - started), (time.process_time() - cpu) / count


def main(network, clip, boxes, seconds):
    model = headrace.load(network, "yolo")
    sources = [headrace.Source(clip, loop=True)] * 100
    with headrace.open_cluster(model, sources, address="local", workers=1, batch=32) as results:
        assert all(len(each.detections) == int(boxes) for each in itertools.islice(results, 100))
        costs = {name: read(results, float(seconds), consume) for name, consume in CONSUMERS.items()}
    print(json.dumps(costs))


if __name__ == "__main__":
    main(*sys.argv[1:])
