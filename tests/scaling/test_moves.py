"""Streams that go from one working device to another."""

import contextlib
import itertools

import attrs
import pytest

import headrace
from headrace import Line, Source, Tracker, Zone
from tests.scaling.twins import twins
from tests.stages.sources.clips import write
from tests.stages.sources.live.rtsp import MEDIAMTX, NEEDS_MEDIAMTX, Server
from tests.streaming.scenes import scene, square_finder
from tests.streaming.watching import wait_for

ONE = {"backends": ["opencl"], "precision": "fp32", "stages": 1, "batch": 2, "track": True}
SHORT_GROUPS = {"g": "8", "bf": "0"}
PLACES = [Zone("left", [(0, 0), (0.6, 0), (0.6, 1), (0, 1)]), Line("middle", (0.5, 0), (0.5, 1))]


def pacing(path, frames, reach):
    """One square goes to and fro, and another stands."""
    steps = (abs(step % (2 * reach) - reach) for step in range(frames))
    return write(path, [scene([(4 + step, 8, 0), (10, 40, 1)]) for step in steps], options=SHORT_GROUPS)


def drain_the_busy_device(pipeline):
    (seat,) = (each for each in pipeline._core.runner._seats if each.streams)
    seat.replica.is_leaving = True


def frames_on_each(devices):
    return [devices.frames[index] for index in range(2)]


def test_a_file_that_moves_gives_the_tracks_and_events_of_one_that_stays(monkeypatch, tmp_path):
    source = Source(pacing(tmp_path / "a.mp4", 1500, 100), zones=PLACES)
    with headrace.stream(square_finder(), source, **ONE) as alone:
        expected = list(alone)
    devices = twins(monkeypatch, [200, 100])
    with headrace.stream(square_finder(), source, device="all", **ONE) as pipeline:
        found = [next(pipeline)]
        drain_the_busy_device(pipeline)
        wait_for(lambda: not any(each.booked for each in pipeline._core.runner._seats[:1]))
        found += pipeline
    assert all(frames_on_each(devices)) and sum(frames_on_each(devices)) == 1500
    assert found == expected
    assert {event.kind for each in found for event in each.events} == {"enter", "exit", "cross"}
    ends = [attrs.evolve(each.statistics().streams["a"], latency_seconds=0) for each in (pipeline, alone)]
    assert ends[0] == ends[1]


@pytest.mark.parametrize("kind", ["file", "camera"])
def test_a_live_stream_that_moves_keeps_its_ids_its_open_visits_and_its_account(kind, monkeypatch, tmp_path):
    if kind == "camera" and MEDIAMTX is None:
        pytest.skip(NEEDS_MEDIAMTX)
    # They stand still. One that turned during dropped frames would lose its id without any move.
    clip = write(tmp_path / "a.mp4", [scene([(4, 8, 0), (10, 40, 1)])] * 1600, options=SHORT_GROUPS)
    devices, events = twins(monkeypatch, [200, 100]), []
    with contextlib.ExitStack() as stack:
        target = stack.enter_context(Server(tmp_path, {"open": clip})).url() if kind == "camera" else clip
        source = Source(target, mode="live", zones=PLACES)
        settings = ONE | {"device": "all", "on_event": events.append, "track": Tracker(lost_seconds=10)}
        pipeline = stack.enter_context(headrace.stream(square_finder(), {"a": source}, **settings))
        found = list(itertools.islice(pipeline, 10))
        drain_the_busy_device(pipeline)
        found += itertools.takewhile(lambda _: devices.frames[1] < 20, pipeline)
        assert sorted((each.kind, each.track_id) for each in events) == [("enter", 1), ("enter", 2)]
    assert all({box.track_id for box in each.detections} == {1, 2} for each in found[1:])
    assert all(a.frame < b.frame and a.time < b.time for a, b in itertools.pairwise(found))
    stream = pipeline.statistics().streams["a"]
    assert (stream.delivered, stream.in_flight, stream.reconnects) == (len(found) + 1, 0, 0)
    assert stream.received == stream.delivered + stream.dropped + stream.skipped
    assert (stream.counts["left"]["entered"], stream.counts["left"]["exited"]) == (2, 2)
