"""Count visits to a zone and crossings of a line, and keep each event in an SQLite database.

python examples/zones_and_lines.py yolo11n.onnx events.db street.mp4

The zone is the right half of each picture, and the line runs down its middle.
"""

import json
import sqlite3
import sys

import headrace

model, database_path, *videos = sys.argv[1:]
places = [
    headrace.Zone("right half", [(0.5, 0), (1, 0), (1, 1), (0.5, 1)]),
    headrace.Line("middle", (0.5, 0), (0.5, 1)),
]
sources = [headrace.Source(video, zones=places) for video in videos]

database = sqlite3.connect(database_path, isolation_level=None)  # each row is committed at once
database.execute("CREATE TABLE IF NOT EXISTS events (event JSON)")


def keep(event: headrace.Event) -> None:
    database.execute("INSERT INTO events VALUES (?)", [json.dumps(event.to_dict())])


with headrace.stream(headrace.load(model), sources, track=True, on_event=keep) as pipeline:
    for _ in pipeline:
        pass
database.close()

for name, stream in sorted(pipeline.statistics().streams.items()):
    zone, line = stream.counts["right half"], stream.counts["middle"]
    print(
        f"{name}: {zone['entered']} in the zone, {line['in']} crossed to the right, {line['out']} to the left"
    )
