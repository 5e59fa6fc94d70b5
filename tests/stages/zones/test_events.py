"""Events from a whole pipeline: every enter gets its exit, however things end."""

import itertools
import logging
from collections import Counter

import attrs
import numpy as np
import pytest
import trio

import headrace
from headrace import Event, Fork, Line, Result, Source, Stage, Tracker, UsageError, Zone
from headrace.stages.results.drawing import annotated
from tests.scaling.twins import twins
from tests.stages.models.networks import REFERENCE
from tests.stages.sources.clips import write
from tests.streaming.scenes import scene, square_finder
from tests.streaming.watching import wait_for

RIGHT = Zone("right", [(0.5, 0), (1, 0), (1, 1), (0.5, 1)])
GATE = Line("gate", (64, 0), (64, 64))
PLACES = [RIGHT, GATE]
# Its middle starts at 27 and crosses 64 between frames 18 and 19.
WALK = [scene([(21 + 2 * frame, 20, 0)]) for frame in range(30)]
STAY = WALK + [WALK[-1]] * 170
ONE_VISIT = {
    "right": {"inside": 0, "entered": 1, "exited": 1, "seconds": pytest.approx(10.5 / 25)},
    "gate": {"in": 1, "out": 0},
}


def opened(sources, model=None, opener=headrace.stream, **settings):
    told = []
    pipeline = opener(
        model or square_finder(), sources, on_event=told.append, **REFERENCE | {"track": True} | settings
    )
    return pipeline, told


def run(source, **settings):
    pipeline, told = opened({"a": source}, **settings)
    with pipeline:
        results = list(pipeline)
    return results, told, pipeline.statistics().streams["a"]


def kinds(events):
    return [each.kind for each in events]


def assert_paired(events, counts):
    inside = Counter()
    for event in events:
        inside[event.track_id] += {"enter": 1, "exit": -1}.get(event.kind, 0)
        assert inside[event.track_id] in (0, 1)
    visits, right = kinds(events).count("enter"), counts["right"]
    assert not any(inside.values()) and visits
    assert (right["inside"], right["entered"], right["exited"]) == (0, visits, visits)
    assert right["seconds"] == pytest.approx(sum(each.seconds or 0 for each in events))


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return write(tmp_path_factory.mktemp("walk") / "walk.mp4", STAY, options={"g": "25"})


def test_the_last_result_of_a_recording_brings_the_exits():
    results, told, end = run(Source(WALK, zones=PLACES))
    crossed = {"time": pytest.approx(18.5 / 25), "stream": "a"}
    assert [each for result in results for each in result.events] == told
    assert told[0].timestamp == pytest.approx(results[19].timestamp - 0.02, abs=1e-4)
    told = [attrs.evolve(each, timestamp=None) for each in told]
    assert [each.to_dict() for each in told] == [
        {"kind": "enter", "name": "right", "track_id": 1, "label": "square", **crossed},
        {"kind": "cross", "name": "gate", "track_id": 1, "label": "square", "direction": "in", **crossed},
        told[0].to_dict() | {"kind": "exit", "time": results[29].time, "seconds": pytest.approx(10.5 / 25)},
    ]
    assert (len(results), end.counts, end.last_events, end.in_flight) == (30, ONE_VISIT, (), 0)


def test_a_generators_exits_come_with_its_end():
    ends = []
    results, told, end = run(Source(iter(WALK), zones=PLACES), on_stream_end=ends.append)
    assert kinds(told) == ["enter", "cross", "exit"] and not results[-1].events
    assert ends[0].last_events == (told[-1],) and end.counts == ONE_VISIT


def test_a_lost_track_leaves_when_it_was_last_seen():
    results, told, end = run(Source(WALK + [scene([])] * 40, zones=PLACES))
    (bringer,) = (each for each in results if "exit" in kinds(each.events))
    assert bringer.ended_tracks == (1,) and told[-1].time == results[29].time and end.counts == ONE_VISIT


@pytest.mark.parametrize("way", ["removed", "closed"])
@pytest.mark.parametrize("results_read", [12, 25])
def test_no_event_is_lost_with_unread_results(way, results_read):
    pipeline, told = opened({"a": Source(STAY, zones=PLACES)})
    with pipeline:
        list(itertools.islice(pipeline, results_read))
        wait_for(lambda: pipeline.statistics().streams["a"].counts["gate"]["in"])
        if way == "removed":
            pipeline.remove_stream("a")
            assert list(pipeline) == []
    end = pipeline.statistics().streams["a"]
    assert kinds(told) == ["enter", "cross", "exit"]
    assert list(end.last_events) == (told if results_read == 12 else told[-1:])
    assert_paired(told, end.counts)


def test_each_lap_ends_its_visits_under_trio():
    async def main():
        pipeline, told = opened({"a": Source(WALK, zones=PLACES, loop=True)}, opener=headrace.open_pipeline)
        async with pipeline:
            results = [await anext(pipeline) for _ in range(85)]
        return results, told, pipeline.statistics().streams["a"]

    results, told, end = trio.run(main)
    assert [each.frame for each in results if "exit" in kinds(each.events)] == [30, 60]
    assert [each.seconds for each in told if each.kind == "exit"][:2] == pytest.approx([10.5 / 25] * 2)
    assert_paired(told, end.counts)


def test_still_frames_keep_a_visit_going():
    results, told, _ = run(Source(STAY[:100], zones=PLACES, motion=True))
    assert sum(each.still for each in results) > 50
    assert kinds(told) == ["enter", "cross", "exit"] and told[-1].time == results[99].time


class Greeter(Stage[Result, Result]):
    def process(self, frame):
        self.time, events = frame.time, frame.value.events
        own = [
            Event("hello", track_id=each.track_id, time=frame.time) for each in events if each.kind == "enter"
        ]
        return attrs.evolve(frame.value, events=[*events, *own])

    def close_stream(self, stream):
        return [Event("goodbye", time=self.time)]


class AsyncGreeter(Greeter):
    async def process(self, frame):
        return super().process(frame)

    async def close_stream(self, stream):
        return super().close_stream(stream)


@pytest.mark.parametrize("then", [Greeter, AsyncGreeter, lambda: Fork([], Greeter())])
def test_a_stage_sees_events_and_adds_its_own(then):
    results, told, _ = run(Source(WALK, zones=RIGHT), then=then())
    assert kinds(told) == ["enter", "hello", "exit", "goodbye"] and {each.stream for each in told} == {"a"}
    assert kinds(results[-1].events) == ["exit", "goodbye"]


def test_close_stream_is_heard_at_each_lap_and_at_closing_without_zones():
    pipeline, told = opened({"a": Source(WALK[:5], loop=True)}, then=Greeter(), track=False)
    with pipeline:
        results = list(itertools.islice(pipeline, 12))
    assert [each.frame for each in results if each.events] == [5, 10]
    assert set(kinds(told)) == {"goodbye"} and pipeline.statistics().streams["a"].last_events[-1] is told[-1]


class Failing(Stage[Result, Result]):
    def process(self, frame):
        if frame.value.events:
            raise ValueError("no")
        return frame.value


class Rebuilding(Stage[Result, Result]):
    def process(self, frame):
        return Result(detections=frame.value.detections)

    def close_stream(self, stream):
        return {"not": "events"}


@pytest.mark.parametrize("stage", [Failing, Rebuilding])
def test_a_careless_stage_loses_no_event(stage):
    _, told, end = run(Source(WALK, zones=PLACES), then=stage())
    assert kinds(told) == ["enter", "cross", "exit"] and end.counts == ONE_VISIT


class OwnTracker(Stage[Result, Result]):
    def process(self, frame):
        detections = [attrs.evolve(each, track_id=7) for each in frame.value.detections]
        return attrs.evolve(frame.value, detections=detections)


def test_ids_may_come_from_a_stage_or_a_fork():
    fork = Fork([square_finder(), Tracker()], square_finder())
    for settings, id in (({"then": OwnTracker()}, 7), ({"model": fork}, 1)):
        _, told, end = run(Source(WALK, zones=PLACES), track=False, **settings)
        assert {each.track_id for each in told} == {id} and end.counts == ONE_VISIT


def test_what_could_never_count_is_refused_or_warned_of(caplog):
    with pytest.raises(UsageError, match="Add track=True"):
        opened(Source(WALK, zones=PLACES), track=False)
    with pytest.raises(UsageError, match=r"Zone 'z'.*nearest label is 'square'"):
        opened(Source(WALK, zones=Zone("z", RIGHT.polygon, classes="squares")))
    with pytest.raises(UsageError, match="plain function"):
        headrace.open_pipeline(square_finder(), on_event=trio.sleep)
    with caplog.at_level(logging.WARNING):
        run(Source(WALK, zones=Line("far", (500, 0), (500, 900))), track=False, then=Failing())
    assert "outside the picture of 128x64" in caplog.text and caplog.text.count("zones see no tracks") == 1


def test_drawings_show_zones_and_their_counts():
    results, _, _ = run(Source(WALK, zones=RIGHT), images=True)
    empty, occupied = (np.asarray(annotated(results[frame])) for frame in (5, 25))
    assert empty[55, 64].min() > 200 and empty[55, 100].max() == 0 < occupied[55, 100].min()


ON_DEVICES = {"backends": ["opencl"], "device": "all", "precision": "fp32", "stages": 1, "batch": 2}


def test_a_lost_device_ends_its_visits_and_the_counts_go_on(monkeypatch, recording, tmp_path):
    devices = twins(monkeypatch, [300, 100])
    pipeline, told = opened([], keep_open=True, **ON_DEVICES)
    with pipeline:
        devices.fail(0, after=60)
        pipeline.add_stream("a", Source(recording, zones=PLACES, clips=headrace.Clips(tmp_path, after=1)))
        results = list(itertools.islice(pipeline, 200))
    assert devices.has_failed(0) and [each for result in results for each in result.events] == told
    expected = [("enter", 1), ("cross", 1), ("exit", 1), ("enter", 2), ("exit", 2)]
    assert [(each.kind, each.track_id) for each in told] == expected
    assert_paired(told, pipeline.statistics().streams["a"].counts)
    assert {each.clip for each in told} - {None} == set(map(str, tmp_path.iterdir())) != set()


@pytest.mark.parametrize("way", ["removed", "closed"])
def test_on_several_devices_too_every_enter_gets_its_exit(monkeypatch, way):
    twins(monkeypatch, [100, 100])
    pipeline, told = opened({"a": Source(STAY * 9, zones=PLACES)}, **ON_DEVICES)
    with pipeline:
        list(itertools.islice(pipeline, 25))
        if way == "removed":
            pipeline.remove_stream("a")
            assert list(pipeline) == []
    assert_paired(told, pipeline.statistics().streams["a"].counts)
