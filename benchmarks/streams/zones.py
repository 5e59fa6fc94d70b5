"""Are zones and lines right, and what do they cost? python -m benchmarks.streams.zones

With --model and --clip, they are also compared with those of the `supervision` library.
"""

import argparse
import itertools
import time
from collections import Counter, defaultdict
from unittest import mock

import numpy as np

import headrace
from benchmarks.streams.common import add_model_arguments, scratch_folder
from headrace.stages.results.result import rows_of
from headrace.stages.steps.events import Registrar
from tests.stages.sources.clips import echo, numbered, write
from tests.stages.zones import walks

SHRINK = 5  # the videos are so many times smaller than the scene
SMALL = (walks.SIZE[0] // SHRINK, walks.SIZE[1] // SHRINK)


def shrunk(place):
    if isinstance(place, headrace.Zone):
        return headrace.Zone(place.name, np.divide(place.polygon, SHRINK))
    return headrace.Line(place.name, np.divide(place.start, SHRINK), np.divide(place.end, SHRINK))


def seeing(boxes_by_frame):
    """A detector that finds these boxes in each frame of a numbered video."""
    reached = [0]

    def head(outputs, context):
        number = int((outputs["seen"][0, 1, 0] > 0.5) @ (1 << np.arange(8)))
        reached[0] += (number - reached[0]) % 256
        boxes = np.reshape(boxes_by_frame[reached[0] % len(boxes_by_frame)], (-1, 4))
        return headrace.Candidates(boxes / np.tile(walks.SIZE, 2) * [8, 1, 8, 1], np.ones(len(boxes)))

    return headrace.load(echo([1, 3, 1, 8]), head=head, labels=["person"], fit="stretch", iou=1)


def simulate(folder, crowd, rate, dropped):
    times = walks.frame_times(crowd[-1][0].start + 17, rate, dropped)
    present = [[each for each, (walk, _) in enumerate(crowd) if walk.is_on(now)] for now in times]
    boxes = [[crowd[each][0].box(now) for each in own] for own, now in zip(present, times, strict=True)]
    pictures = [numbered(frame, SMALL) for frame in range(len(times))]
    clip = write(folder / "walks.mp4", pictures, rate=rate, ticks=[round(each * rate) for each in times])
    source, walkers = headrace.Source(clip, zones=map(shrunk, walks.PLACES)), defaultdict(Counter)
    with headrace.stream(seeing(boxes), source, track=True) as pipeline:
        results = list(pipeline)
    for result, own, truth in zip(results, present, boxes, strict=True):
        for each in result.detections:
            nearest = np.abs(np.subtract(truth, np.multiply(each.box, SHRINK))).sum(1).argmin()
            walkers[each.track_id][own[nearest]] += 1
    events = defaultdict(list)
    for event in (each for result in results for each in result.events):
        events[walkers[event.track_id].most_common(1)[0][0]].append(event)
    errors, wrong = [], 0
    for walker, (_, answers) in enumerate(crowd):
        for name, expected in answers.items():
            try:
                errors += walks.errors(events[walker], {name: expected}, times)
            except AssertionError:
                wrong += 1
    swapped = sum(len(own) > 1 for id, own in walkers.items() if id is not None)
    print(
        f"  {rate} frames/s, {1 - len(times) / round((crowd[-1][0].start + 17) * rate):.0%} dropped: "
        f"{len(errors)} events right, {wrong} pairs of a walk and a place wrong, {swapped} tracks changed "
        f"walker; times off by {np.median(errors):.3f} frames at the median, {max(errors):.2f} at most"
    )


def cost(folder, batch, speed):
    """Of 17 boxes with a pixel of jitter at 25 frames/s, in the two calls that zones add."""
    crowd, frames, laps = [walk for walk, _ in walks.walks(2, 17, 0)], 256, 8
    there = [[walk.box(walk.start + speed * frame / 25) for walk in crowd] for frame in range(frames // 2)]
    boxes = np.array(there + there[::-1]) + np.random.default_rng(0).normal(0, 1, (frames, 17, 4))
    clip = write(folder / "crowd.mp4", [numbered(frame, SMALL) for frame in range(frames)] * laps)
    zones, spent = [shrunk(each) for each in walks.PLACES if isinstance(each, headrace.Zone)], [0.0]

    def timed(method):
        def call(registrar, batch):
            for item in batch.wanted():
                list(rows_of(item.value))  # which any reader of the boxes pays for, and only the first
            started = time.thread_time()
            method(registrar, batch)
            spent[0] += time.thread_time() - started

        return call

    def run(zones):
        spent[0], source = 0.0, headrace.Source(clip, zones=zones)
        with headrace.stream(seeing(boxes), source, track=True, batch=batch) as results:
            events = sum(len(result.events) for result in results)
        return spent[0] / (laps * frames) * 1e6, events / (laps * frames)

    with mock.patch.multiple(Registrar, look=timed(Registrar.look), register=timed(Registrar.register)):
        turns = [(run(zones), run(())[0]) for _ in range(3)]
    growth = sorted(watched - plain for (watched, _), plain in turns)
    print(
        f"batch {batch}, {speed * walks.SPEED:.0f} pixels/s: {growth[1]:.1f} us more a frame "
        f"({growth[0]:.1f} to {growth[2]:.1f}), with {turns[0][0][1] * 25:.1f} events a second"
    )


def compare(arguments):
    import supervision as sv

    model = headrace.load(arguments.model, preset=arguments.preset, classes=arguments.classes)
    with headrace.stream(model, headrace.Source(arguments.clip, end=0.01)) as results:
        width, height = next((each.width, each.height) for each in results)
    outlines = {
        "left": [(0, 0), (0.4, 0), (0.4, 1), (0, 1)],
        "middle": [(0.3, 0.3), (0.7, 0.25), (0.75, 0.9), (0.35, 0.85)],
        "low": [(0, 0.6), (1, 0.7), (1, 1), (0, 1)],
    }
    outlines = {name: np.multiply(each, (width, height)).astype(int) for name, each in outlines.items()}
    ends = {"down": [(0.55, 0), (0.55, 1)], "across": [(0, 0.55), (1, 0.55)]}
    ends = {name: np.multiply(each, (width, height)) for name, each in ends.items()}
    places, centre = [], [sv.Position.CENTER]
    for margin in (0, 0.15):
        same = {"anchor": "center", "margin": margin}
        places += [headrace.Zone(f"{name} {margin}", each, **same) for name, each in outlines.items()]
        places += [headrace.Line(f"{name} {margin}", *each, **same) for name, each in ends.items()]
    with headrace.stream(model, {"a": headrace.Source(arguments.clip, zones=places)}, track=True) as pipeline:
        results = list(pipeline)
    counts, events = pipeline.statistics().streams["a"].counts, [e for each in results for e in each.events]
    tracked = [(found := each.to_supervision())[found.tracker_id >= 0] for each in results]
    for name, outline in outlines.items():
        zone, was_inside, entered, agreed = sv.PolygonZone(outline, triggering_anchors=centre), {}, 0, []
        exits = [each for each in events if (each.kind, each.name) == ("exit", f"{name} 0")]
        for result, found in zip(results, tracked, strict=True):
            for id, is_inside in zip(found.tracker_id, zone.trigger(found), strict=True):
                entered += is_inside and not was_inside.get(id)
                was_inside[id] = is_inside
                lags = [
                    (each.time - result.time + 1e-5, each.seconds) for each in exits if each.track_id == id
                ]
                agreed.append(is_inside == any(0 <= lag <= seconds + 2e-5 for lag, seconds in lags))
        ours = [counts[f"{name} {margin}"]["entered"] for margin in (0, 0.15)]
        print(
            f"zone {name}: {sum(agreed)} of {len(agreed)} boxes agree; {entered} visits by supervision, "
            f"{ours[0]} without a margin and {ours[1]} with the usual one"
        )
    for name, (start, end) in ends.items():
        line = sv.LineZone(sv.Point(*start), sv.Point(*end), triggering_anchors=centre)
        for found in tracked:
            line.trigger(found)
        ours = [tuple(counts[f"{name} {margin}"].values()) for margin in (0, 0.15)]
        print(
            f"line {name}, in and out: {(line.in_count, line.out_count)} by supervision, {ours[0]} without a "
            f"margin and {ours[1]} with the usual one"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("--clip")
    parser.add_argument("--classes", nargs="+")
    parser.add_argument("--rows", nargs="+", default=["walks", "cost"])
    arguments = parser.parse_args()
    if arguments.clip:
        return compare(arguments)
    with scratch_folder() as folder:
        for count, spacing in [(40, 15), (60, 2)] if "walks" in arguments.rows else []:
            print(f"{count} walks, one every {spacing} s")
            crowd = walks.walks(3, count, spacing)
            for rate, dropped in itertools.product((25, 2), (0, 0.5)):
                simulate(folder, crowd, rate, dropped)
        for batch, speed in [(32, 0), (32, 0.25), (32, 1), (1, 0)] if "cost" in arguments.rows else ():
            cost(folder, batch, speed)
    return None


if __name__ == "__main__":
    main()
