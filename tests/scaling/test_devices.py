"""Several devices in one process."""

import asyncio
import itertools
import json
import os
import random
import sys
import threading
import time

import attrs
import pytest
import trio

import headrace
from headrace import Result, Source, Stage
from headrace.scaling import capacity
from tests.cli.files import HEADRACE, fill, run
from tests.cli.serving import check_preview_and_reloading, check_resuming
from tests.scaling.twins import twins
from tests.stages.sources.clips import Run, number_reader, numbered
from tests.streaming.scenes import colour_finder, labels, scene, square_finder
from tests.streaming.watching import leaving_nothing
from tests.support.paths import ROOT

ALL = {"backends": ["opencl"], "device": "all", "precision": "fp32", "stages": 1, "batch": 2}
TWO_CPUS = {**os.environ, "POCL_DEVICES": "pthread pthread"}


def assert_whole(run, name, first, count=120):
    assert run.numbers(name) == [number % 256 for number in range(first, first + count)]
    assert run.field(name, "frame") == list(range(count))
    end = run.ends[name]
    assert (end.state, end.received, end.delivered, end.in_flight) == ("finished", count, count, 0)


FAILING_A_REAL_DEVICE = """
import json, sys, pytest, headrace
from headrace.gpu.driver.devices import list_devices
from tests.scaling.twins import Devices
from tests.stages.sources.clips import number_reader

devices = Devices(pytest.MonkeyPatch(), list_devices())
assert len({each.cl_device.int_ptr for each in devices.found}) > 1
with headrace.stream(number_reader(), device="all", stages=1, keep_open=True) as pipeline:
    devices.fail(0, after=30)
    for name, path in zip("abcd", sys.argv[1:]):
        pipeline.add_stream(name, path)
    results = [next(pipeline) for _ in range(480)]
assert devices.has_failed(0)
print(json.dumps({name: [each.value for each in results if each.stream == name] for name in "abcd"}))
"""


def test_failing_one_of_the_drivers_two_devices_loses_no_frame(long_clips):
    done = run(
        ROOT,
        sys.executable,
        "-c",
        FAILING_A_REAL_DEVICE,
        *long_clips.values(),
        env=TWO_CPUS,
    )
    assert json.loads(done.stdout) == {
        name: list(range(30 * n, 30 * n + 120)) for n, name in enumerate("abcd")
    }


@pytest.mark.parametrize("device", ["all", pytest.param("1,0", marks=pytest.mark.slow)])
def test_the_command_gives_the_same_lines_on_two_devices(device, tmp_path):
    command = [*HEADRACE, "run", "colours.onnx", "a.mp4", "b.mp4", "--precision", "fp32"]
    one = run(fill(tmp_path), *command, env=TWO_CPUS)
    two = run(tmp_path, *command, "--device", device, env=TWO_CPUS)
    assert (two.returncode, two.stderr.count("capacity") > 1) == (0, True)
    assert sorted(two.stdout.splitlines()) == sorted(one.stdout.splitlines()) != []


def test_streams_are_shared_in_proportion_to_capacity(monkeypatch, long_clips):
    devices = twins(monkeypatch, [100, 300])
    with headrace.stream(number_reader(), [long_clips["a"]] * 8, **ALL) as pipeline:
        assert len(list(pipeline)) == 8 * 120
        assert pipeline.device.index == 1
    assert devices.frames == {0: 2 * 120, 1: 6 * 120}
    assert {name.split("/")[0] for name in pipeline.statistics().stages} == {"device 0", "device 1"}


def test_a_slower_model_is_measured_as_slower():
    class Sleeper:
        def __init__(self, seconds):
            self.model, self.execution, self.graph = self, self, self
            self.inputs, self.batch, self.finish = [], 4, lambda work: time.sleep(seconds)

        def initial_states(self, rows):
            return {}

        def preprocess(self, work, rows):
            assert len(rows) == work.frames == 4

    assert 0 < capacity.frames_per_second([Sleeper(0.02), Sleeper(0.06)]) <= 4 / 0.08


@pytest.mark.parametrize("seed", range(4))
def test_no_lossless_frame_is_lost_or_repeated_while_devices_fail(seed, monkeypatch, long_clips):
    rng, devices = random.Random(seed), twins(monkeypatch, [100] * 3)
    devices.fail(0, after=rng.randrange(60))
    devices.fail(1, after=rng.randrange(120))
    sources = {"arrays": map(numbered, range(7, 127)), "more arrays": map(numbered, range(120)), **long_clips}
    sources = dict(rng.sample(list(sources.items()), len(sources)))
    ran = Run(number_reader(), sources, max_open=rng.choice([3, 4]), **ALL)
    assert devices.has_failed(0) and devices.has_failed(1)
    for name, first in {"a": 0, "b": 30, "c": 60, "d": 90, "arrays": 7, "more arrays": 0}.items():
        assert_whole(ran, name, first)
        assert ran.field(name, "time") == sorted(ran.field(name, "time"))


@pytest.mark.parametrize("settings", [{"fps": 7}, {"start": 1.5}, {"fps": 10, "start": 0.3}])
def test_a_moved_file_keeps_its_sampling(settings, monkeypatch, long_clips):
    source = Source(long_clips["a"], **settings)
    alone = Run(number_reader(), source)
    devices = twins(monkeypatch, [200, 100])
    devices.fail(0, after=15)
    moved = Run(number_reader(), source, **ALL)
    assert devices.has_failed(0)
    assert moved.in_order == alone.in_order
    for field in ("received", "delivered", "skipped", "failed", "dropped", "total"):
        assert getattr(moved.ends["a"], field) == getattr(alone.ends["a"], field), field


def test_a_moved_loop_goes_on_in_its_lap(monkeypatch, long_clips):
    devices = twins(monkeypatch, [200, 100])
    devices.fail(0, after=230)
    with headrace.stream(number_reader(), Source(long_clips["a"], loop=True), **ALL) as pipeline:
        results = list(itertools.islice(pipeline, 500))
    assert devices.has_failed(0)
    assert [(each.frame, each.value) for each in results] == [(n, n % 120) for n in range(500)]
    assert [each.time for each in results] == pytest.approx([n / 25 for n in range(500)])


def test_a_live_stream_goes_on_elsewhere_with_its_account_in_order(monkeypatch, long_clips):
    devices = twins(monkeypatch, [200, 100])
    devices.fail(0, after=5)
    with headrace.stream(number_reader(), Source(long_clips["a"], mode="live", loop=True), **ALL) as pipeline:
        results = list(itertools.islice(pipeline, 15))
    assert all(a.frame < b.frame and a.time < b.time for a, b in itertools.pairwise(results))
    stream = pipeline.statistics().streams["a"]
    assert (stream.delivered, stream.in_flight, stream.reconnects) == (15, 0, 1)
    assert [event.error for event in pipeline.events() if event.state == "reconnecting"] == [stream.error]
    assert "moved from device 0" in stream.error


def test_a_moved_stream_ends_its_tracks_and_uses_new_ids(monkeypatch):
    twins(monkeypatch, [200, 100]).fail(0, after=10)
    ran = Run(square_finder(), (scene([(step, 20, 0)]) for step in range(30)), track=True, **ALL)
    ids = [result.detections[0].track_id for result in ran.in_order]
    assert [id for id, _ in itertools.groupby(ids)] == [None, 1, None, 2]
    assert [(each.frame, list(each.ended_tracks)) for each in ran.in_order if each.ended_tracks] == [
        (ids.index(2) - 1, [1])
    ]


def test_losing_every_device_is_one_error_and_leaves_nothing(monkeypatch, long_clips):
    devices = twins(monkeypatch, [100, 100])
    Run(number_reader(), long_clips, **ALL)  # the driver keeps some descriptors from its first use
    devices.fail(0, after=10)
    devices.fail(1, after=50)
    with leaving_nothing(), pytest.raises(headrace.DeviceError, match="OpenCL error -5"):
        Run(number_reader(), long_clips, **ALL)


def test_a_device_that_cannot_open_is_left_out_with_a_warning(monkeypatch, long_clips, caplog):
    twins(monkeypatch, [100, 100])

    def measure(models):
        if next(iter(models)).execution.device.index == 0:
            raise headrace.DeviceError("It is out of memory.")
        return 100

    monkeypatch.setattr(capacity, "frames_per_second", measure)
    assert_whole(Run(number_reader(), long_clips, **ALL), "b", 30)
    assert "out of memory" in caplog.text


class Counting(Stage[Result, Result]):
    def __init__(self):
        self.calls, self.counts, self.lock = [], {}, threading.Lock()

    def start(self):
        self.calls.append("start")

    def stop(self):
        self.calls.append("stop")

    def open_stream(self, stream):
        self.counts[stream] = itertools.count()

    def process(self, frame):
        assert self.lock.acquire(blocking=False)
        time.sleep(0.001)
        self.lock.release()
        return attrs.evolve(frame.value, value=next(self.counts[frame.stream]))


class CountingAsync(Counting):
    async def process(self, frame):
        assert self.lock.acquire(blocking=False)
        await self.sleep(0.001)
        self.lock.release()
        return attrs.evolve(frame.value, value=next(self.counts[frame.stream]))


@pytest.mark.parametrize(
    ("kind", "library"), [(Counting, trio), (CountingAsync, trio), (CountingAsync, asyncio)]
)
def test_a_stage_is_started_once_and_gets_one_call_at_a_time(kind, library, monkeypatch, long_clips):
    twins(monkeypatch, [100, 100])
    stage = kind()
    stage.sleep = library.sleep

    async def main():
        async with headrace.open_pipeline(number_reader(), long_clips, then=stage, **ALL) as pipeline:
            return [(result.frame, result.value) async for result in pipeline]

    found = trio.run(main) if library is trio else asyncio.run(main())
    assert sorted(found) == [(n, n) for n in range(120) for _ in "abcd"]
    assert stage.calls == ["start", "stop"]


def test_a_removed_streams_name_is_free_at_once(monkeypatch, long_clips):
    twins(monkeypatch, [300, 100])
    with headrace.stream(number_reader(), {"x": Source(long_clips["a"], loop=True)}, **ALL) as pipeline:
        next(pipeline)
        pipeline.remove_stream("x")
        pipeline.add_stream("x", long_clips["b"])
        assert [result.value for result in pipeline] == list(range(30, 150))


def test_one_bad_file_costs_the_others_nothing(monkeypatch, long_clips):
    twins(monkeypatch, [100, 100])
    ran = Run(number_reader(), ["absent.mp4", *long_clips.values()], **ALL)
    assert (ran.ends["absent"].state, len(ran.in_order)) == ("failed", 480)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"device": []}, "names none"),
        ({"device": [0, "0"]}, "a device twice"),
        ({"device": [0, 7]}, "No device matches 7"),
        ({"backends": ["reference"]}, "needs the backend 'opencl'"),
        ({"trace": "trace.json"}, "A trace follows one device"),
    ],
)
def test_what_cannot_work_is_refused(settings, words, monkeypatch):
    twins(monkeypatch, [100, 100])
    with pytest.raises(headrace.UsageError, match=words):
        Run(number_reader(), [], **ALL | settings)


def test_a_replacement_reaches_every_device_and_follows_a_stream_that_moves(monkeypatch):
    devices, picture = twins(monkeypatch, [100, 100]), scene([(9, 9, 0)])
    sources = {name: itertools.repeat(picture) for name in "ab"}

    def labels_now():
        list(itertools.islice(pipeline, 400))  # those that were under way
        return {(each.stream, *labels(each)) for each in itertools.islice(pipeline, 200)}

    with headrace.stream(colour_finder(), sources, **ALL) as pipeline:
        pipeline.replace_model(colour_finder(labels=["new"] * 3))
        assert labels(pipeline.predict(picture)) == ["new"]
        assert labels_now() == {("a", "new"), ("b", "new")}
        pipeline.replace_model(colour_finder(labels=["own"] * 3), ["a"])
        devices.fail(0, after=0)
        assert labels_now() | labels_now() == {("a", "own"), ("b", "new")} and devices.has_failed(0)
        assert labels(pipeline.predict(picture)) == ["new"]


@pytest.mark.slow
@pytest.mark.parametrize("check", [check_preview_and_reloading, check_resuming])
def test_the_command_as_a_service(tmp_path, monkeypatch, check):
    monkeypatch.chdir(fill(tmp_path))
    check("--device", "all", **TWO_CPUS)
