"""Tracking in other processes gives what tracking in the pipeline's own gives."""

import collections
import errno
import itertools
import pickle

import numpy as np
import psutil
import pytest

import headrace
from headrace import Source, Tracker
from headrace.stages.results.boxes import Boxes
from headrace.stages.steps import offloading
from headrace.stages.tracking import remote, service
from headrace.stages.tracking.service import Question, Service
from headrace.streaming import assembly
from tests.scaling.test_moves import ONE, drain_the_busy_device, pacing
from tests.scaling.twins import twins
from tests.stages.sources.clips import echo
from tests.streaming.scenes import scene, square_finder
from tests.streaming.watching import leaving_nothing, wait_for

SETTINGS = {"backends": ["reference"], "batch": 4, "track": Tracker(lost_seconds=0.2)}


def blinking(seed):
    """Squares that cross, fade and vanish, so that ids keep starting and ending."""
    for frame in itertools.count():
        yield scene(
            ((frame * (row + 1) + 17 * seed) % 110, 2 + 15 * row, 0, 0.3 if frame % 9 == row else 1)
            for row in range(4)
            if (frame // (11 + seed) + row) % 3
        )


def trackers():
    return [each for each in psutil.Process().children() if service.__name__ in each.cmdline()]


@pytest.fixture
def replies(monkeypatch):
    """Any tracking is worth two processes. Counts each one's replies."""
    counts, reply = collections.Counter(), remote.RemoteTracker.reply

    async def counted(self):
        counts[self] += 1
        return await reply(self)

    monkeypatch.setattr(assembly, "tracker_processes", lambda cores: 2)
    monkeypatch.setattr(offloading, "_BUSY_SHARE", 0)
    monkeypatch.setattr(remote.RemoteTracker, "reply", counted)
    return counts


def until_more_replies(results, replies, more=60):
    goal = replies.total() + more
    for result in results:
        yield result
        if replies.total() >= goal:
            return


def assert_as_in_one_process(found, monkeypatch):
    monkeypatch.setattr(assembly, "tracker_processes", lambda cores: 0)
    lengths = collections.Counter(each.stream for each in found)
    sources = {name: itertools.islice(blinking(int(name)), length) for name, length in lengths.items()}
    with headrace.stream(square_finder(), sources, **SETTINGS) as results:
        expected = list(results)
    assert len({id for each in expected for id in each.ended_tracks}) > 5
    for name in lengths:
        ours, theirs = (
            [(each.frame, each.detections, each.ended_tracks) for each in side if each.stream == name]
            for side in (found, expected)
        )
        assert ours == theirs


def test_tracks_go_on_unchanged_in_other_processes_while_streams_come_and_go(replies, monkeypatch):
    sources = {str(seed): blinking(seed) for seed in range(3)}
    with leaving_nothing(), headrace.stream(square_finder(), sources, **SETTINGS) as results:
        found = list(until_more_replies(results, replies))
        results.remove_stream("1")
        for seed in range(3, 7):
            results.add_stream(str(seed), itertools.islice(blinking(seed), 10 * seed))
        found += until_more_replies(results, replies, 200)
        assert len(trackers()) == 2
    assert not trackers()
    assert_as_in_one_process(found, monkeypatch)


def test_a_tracker_process_that_is_killed_loses_no_frame_and_no_id(replies, monkeypatch, caplog):
    sources = {str(seed): blinking(seed) for seed in range(3)}
    with headrace.stream(square_finder(), sources, **SETTINGS) as results:
        found = list(until_more_replies(results, replies))
        for process in trackers():
            process.kill()
            found += until_more_replies(results, replies)
    assert caplog.text.count("tracker process died") == 2
    assert_as_in_one_process(found, monkeypatch)


def test_tracking_stays_here_if_no_process_can_start(replies, monkeypatch, caplog):
    def refuse(settings):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(offloading, "RemoteTracker", refuse)
    with headrace.stream(square_finder(), {"0": blinking(0)}, **SETTINGS) as results:
        found = [next(results)]
        while not caplog.text:
            found.append(next(results))
        found += itertools.islice(results, 200)
    assert caplog.text.count("tracker process not started") == 1
    assert_as_in_one_process(found, monkeypatch)


def test_a_head_that_fails_costs_only_its_frame(replies):
    def head(outputs, context):
        if outputs["seen"][0, 2].any():
            raise ValueError("blue")
        return headrace.Candidates([[4, 4, 20, 20]], [0.9])

    model = headrace.load(echo([1, 3, 8, 8]), head=head, labels=["square"])
    frames = (scene([(0, 0, 2 * (frame % 5 == 4))]) for frame in itertools.count())
    with headrace.stream(model, {"a": frames}, **SETTINGS) as results:
        found = list(until_more_replies(results, replies))
        assert results.statistics().stages["head"].failed >= found[-1].frame // 5
    assert [each.frame for each in found] == [each for each in range(found[-1].frame + 1) if each % 5 != 4]
    assert {each.detections[0].track_id for each in found[1:]} == {1}


def test_a_stream_takes_its_tracks_from_a_process_to_another_device(replies, monkeypatch, tmp_path):
    is_starting = remote.RemoteTracker.is_starting.fget  # is waited out, or the file might end first
    waiting = property(lambda self: not wait_for(lambda: not is_starting(self)))
    monkeypatch.setattr(remote.RemoteTracker, "is_starting", waiting)
    source = Source(pacing(tmp_path / "a.mp4", 1500, 100))
    devices = twins(monkeypatch, [200, 100])
    with headrace.stream(square_finder(), source, device="all", **ONE) as pipeline:
        found = list(until_more_replies(pipeline, replies, 4))
        drain_the_busy_device(pipeline)
        wait_for(lambda: not any(each.booked for each in pipeline._core.runner._seats[:1]))
        found += pipeline
    assert devices.frames[0] and devices.frames[1] and len(found) == 1500
    assert all({box.track_id for box in each.detections} == {1, 2} for each in found[1:])


def test_a_subclass_of_the_settings_need_not_be_known_to_the_processes(replies, caplog):
    class Own(Tracker):
        pass

    with headrace.stream(square_finder(), {"0": blinking(0)}, **SETTINGS | {"track": Own()}) as results:
        found = list(until_more_replies(results, replies))
    assert [each.frame for each in found] == list(range(len(found))) and not caplog.text


def test_light_tracking_starts_no_process(monkeypatch):
    monkeypatch.setattr(assembly, "tracker_processes", lambda cores: 2)
    monkeypatch.setattr(offloading, "_WINDOW_SECONDS", 0.05)
    monkeypatch.setattr(offloading, "_BUSY_SHARE", 1)
    with headrace.stream(square_finder(), {"0": blinking(0)}, **SETTINGS) as results:
        assert len(list(itertools.islice(results, 300))) == 300
        assert not trackers()


@pytest.mark.parametrize("seed", range(3))
def test_a_checkpoint_stands_for_all_the_questions_before_it(seed, monkeypatch):
    monkeypatch.setattr(service, "_BYTES_BETWEEN_CHECKPOINTS", 1)
    monkeypatch.setattr(service, "_QUESTIONS_OVER_CHECKPOINTS", 0)
    random, steady, checkpoint = np.random.default_rng(seed), Service(Tracker(lost_seconds=0.1)), None
    places, owners, ended = random.uniform(0, 600, (24, 2)), np.arange(3).repeat(8), []
    for frame in range(60):
        places += random.normal(2, 2, places.shape)
        shown = (random.random(24) < 0.7).nonzero()[0]
        corners, zeros = np.hstack([places, places + 40])[shown], np.zeros(len(shown), int)
        boxes = Boxes(owners[shown], corners, zeros + 0.9, zeros, {}, zeros > 0)
        moments = [(stream, frame / 25, (640, 640), 0, False) for stream in range(3)]
        question, fresh = pickle.dumps(Question(moments, boxes, {}, [])), Service(Tracker(lost_seconds=0.1))
        if checkpoint:
            fresh.reply(checkpoint)
        ours, theirs = fresh.reply(question), steady.reply(question)
        assert ours.track_ids.tolist() == theirs.track_ids.tolist() and ours.ended == theirs.ended
        checkpoint, ended = theirs.checkpoint, [*ended, *itertools.chain(*theirs.ended)]
    assert ended
