"""Count the objects in a zone and across a line, with Headrace's tracks and the `supervision` library.

python examples/zones_and_lines.py yolo11n.onnx street.mp4

The zone is the right half of each picture, and the line runs down its middle.
"""

import sys

import numpy as np
import supervision as sv

import headrace


class Counter:
    def __init__(self, width: int, height: int) -> None:
        middle, centre = width // 2, [sv.Position.CENTER]
        corners = np.array([(middle, 0), (width, 0), (width, height), (middle, height)])
        self.zone = sv.PolygonZone(corners, triggering_anchors=centre)
        self.line = sv.LineZone(sv.Point(middle, 0), sv.Point(middle, height), triggering_anchors=centre)
        self.visitors: set[int] = set()

    def add(self, result: headrace.Result) -> None:
        detections = result.to_supervision()
        tracked = detections[detections.tracker_id >= 0]
        self.visitors.update(tracked.tracker_id[self.zone.trigger(tracked)].tolist())
        self.line.trigger(tracked)


counters: dict[str, Counter] = {}
with headrace.stream(headrace.load(sys.argv[1]), sys.argv[2:], track=True) as results:
    for result in results:
        if result.stream not in counters:
            counters[result.stream] = Counter(result.width, result.height)
        counters[result.stream].add(result)

for stream, counter in sorted(counters.items()):
    crossings = f"{counter.line.in_count} crossed to the right, {counter.line.out_count} to the left"
    print(f"{stream}: {len(counter.visitors)} in the zone, {crossings}")
