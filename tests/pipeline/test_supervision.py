import gc
import itertools

import attrs
import pytest
import trio

from headrace.errors import DeviceError, PipelineError, SourceError
from headrace.pipeline import Stage
from headrace.pipeline.actor import FAILURES_BEFORE_RESTART, RESTART_BUDGET
from headrace.pipeline.readers import LONGEST_BACKOFF, Disconnected
from tests.pipeline.rig import LIVE, Camera, Device, Refusing, open_rig, simulated


class Recorder(Stage):
    """Notes every call, and raises what `fault(call)` returns."""

    def __init__(self, fault=lambda call: None):
        self.calls, self._fault = [], fault

    def _note(self, *call):
        self.calls.append(call)
        if error := self._fault(call):
            raise error

    def start(self):
        self._note("start")

    def stop(self):
        self._note("stop")

    async def open_stream(self, stream):
        self._note("open", stream)

    def close_stream(self, stream):
        self._note("close", stream)

    async def process(self, frame):
        self._note("frame", frame.stream, frame.index)
        return frame.value


def raising(error, *calls):
    return Recorder(lambda call: error if call in calls else None)


@simulated
async def test_broken_cameras_cost_the_others_nothing():
    async with open_rig(Device(0.002), batch=8) as rig:
        rig.add("refuses", Refusing(), LIVE)
        rig.add("silent", Camera(faults={0: "silence"}, frames=1), attrs.evolve(LIVE, timeout=100))
        rig.add("dies", Camera(fps=25, faults={100: Disconnected("gone"), 200: "silence"}), LIVE)
        for name in "abcde":
            rig.add(name, Camera(fps=25), LIVE)
        await rig.consume(30.03)
    assert all(rig.frames()[name] == list(range(750)) for name in "abcde")
    assert rig.states("refuses") == ["connecting", "reconnecting", "stopped"]
    assert rig.states("silent") == ["connecting", "stopped"]
    assert rig.states("dies") == ["connecting", *["running", "reconnecting"] * 2, "running", "stopped"]
    assert "no video came for 10 s" in rig.stream("dies").error


@simulated
async def test_a_thousand_failed_connects_back_off_with_a_cap_and_jitter_and_leave_nothing(caplog):
    async with open_rig(Device()) as rig:
        camera = rig.add("absent", Refusing(), LIVE)
        await trio.sleep(100)
        gc.collect()
        objects = len(gc.get_objects())
        await trio.sleep(1600)
        gc.collect()
        assert len(gc.get_objects()) < objects + 100
    gaps = [later - earlier for earlier, later in itertools.pairwise(camera.attempts)]
    assert len(gaps) > 1000
    assert (
        gaps[0] <= 0.2 and min(gaps[5:]) >= LONGEST_BACKOFF / 2 - 1e-6 and max(gaps) <= LONGEST_BACKOFF + 1e-6
    )
    assert len(set(gaps)) > 900
    assert len(caplog.records) == 1


@simulated
async def test_a_source_fails_for_good_after_its_retries_but_progress_renews_them():
    async with open_rig(Device()) as rig:
        absent = rig.add("absent", Refusing())
        rig.add("flaky", Camera(20, faults={index: Disconnected("again") for index in range(1, 20, 2)}))
        rig.add("cut", Camera(20, faults={5: SourceError("it is cut short")}))
        await rig.consume()
    assert len(absent.attempts) == 4
    assert rig.frames() == {"flaky": list(range(20)), "cut": list(range(5))}
    assert {end.name: end.state for end in rig.ended} == {
        "absent": "failed",
        "flaky": "finished",
        "cut": "failed",
    }
    assert rig.stream("cut").error == "Cannot read fake: it is cut short."


@simulated
async def test_a_stage_is_told_of_streams_and_of_reconnects():
    stage = Recorder()
    async with open_rig(Device(0.01), stage) as rig:
        rig.add("a", Camera(2, faults={1: Disconnected("blip")}))
        await rig.consume()
        rig.add("b", Camera(2, faults={1: "silence"}))
        await rig.consume(1)
    assert stage.calls == [
        ("start",),
        *[("open", "a"), ("frame", "a", 0), ("close", "a"), ("open", "a"), ("frame", "a", 1), ("close", "a")],
        *[("open", "b"), ("frame", "b", 0), ("close", "b")],
        ("stop",),
    ]


@simulated
async def test_one_bad_frame_spares_the_rest_of_its_batch():
    later = Recorder()
    async with open_rig(raising(KeyError("boom"), ("frame", "a", 2)), later, batch=8) as rig:
        rig.add("a", Camera(6, leases=8))
        rig.add("b", Camera(6, leases=8))
        await rig.consume()
    assert rig.frames() == {"a": [0, 1, 3, 4, 5], "b": list(range(6))}
    assert ("frame", "a", 2) not in later.calls
    assert (rig.stream("a").state, rig.stream("a").failed) == ("finished", 1)
    assert rig.stream("a").error == "Stage 'Recorder' failed at frame 2 of stream 'a': KeyError: 'boom'."


@pytest.mark.parametrize(
    ("error", "call", "delivered"),
    [
        (SourceError("enough"), ("frame", "a", 3), [0, 1, 2]),
        (OSError("enough"), ("open", "a"), []),
        (OSError("enough"), ("close", "a"), list(range(30))),
    ],
)
@simulated
async def test_a_fault_of_one_stream_ends_only_that_stream(error, call, delivered):
    async with open_rig(Device(0.01), raising(error, call)) as rig:
        rig.add("a", Camera(30))
        rig.add("b", Camera(30))
        await rig.consume()
    assert (rig.frames()["a"], rig.frames()["b"]) == (delivered, list(range(30)))
    assert rig.stream("a").state == "failed" and "enough" in rig.stream("a").error
    assert rig.stream("a").in_flight == 0


@simulated
async def test_a_stream_whose_every_frame_failed_has_failed():
    async with open_rig(Recorder(lambda call: call[0] == "frame" and ValueError("no"))) as rig:
        rig.add("a", Camera(3))
        await rig.consume()
    assert rig.stream("a").state == "failed"
    assert "Every frame failed" in rig.stream("a").error and "ValueError: no" in rig.stream("a").error


@simulated
async def test_a_restart_mends_a_stage_and_its_budget_renews():
    class Wedges(Stage):
        def start(self):
            self.seen = 0

        async def process(self, frame):
            self.seen += 1
            assert self.seen <= 100
            return frame.value

    async with open_rig(Wedges(), batch=1) as rig:
        rig.add("a", Camera(1000, fps=1))
        await rig.consume()
    assert rig.error is None
    assert (rig.stream("a").delivered, rig.stream("a").failed) == (800, 200)
    assert rig.supervisor.statistics().stages["Wedges"].restarts == 8


@simulated
async def test_a_spent_budget_ends_the_pipeline_with_one_error():
    cause = ValueError("always")
    stage = Recorder(lambda call: call[0] == "frame" and cause)
    async with open_rig(stage, batch=1) as rig:
        camera = rig.add("door", Camera(fps=0.2))
        await rig.consume()
    last = (RESTART_BUDGET + 1) * FAILURES_BEFORE_RESTART - 1
    assert isinstance(rig.error, PipelineError) and rig.error.__cause__ is cause
    assert f"Stage 'Recorder' failed at frame {last} of stream 'door': ValueError: always." in str(rig.error)
    assert stage.calls.count(("start",)) == stage.calls.count(("stop",)) == RESTART_BUDGET + 1
    assert not camera.lent


@simulated
async def test_a_device_fault_ends_the_pipeline_at_once():
    class Lost(Device):
        async def handle(self, batch):
            if batch.items[0].index == 4:
                raise DeviceError("it hangs")

    async with open_rig(Lost(), batch=1) as rig:
        rig.add("door", Camera(fps=10))
        await rig.consume()
    assert isinstance(rig.error, DeviceError)
    assert str(rig.error) == "Stage 'device' lost its device at frame 4 of stream 'door': it hangs."
    assert rig.frames()["door"] == [0, 1, 2, 3]


@simulated
async def test_streams_are_removed_from_every_state_and_a_reused_name_gets_no_old_results():
    async with open_rig(Device(0.1), max_open=3) as rig:
        old = {
            "running": rig.add("running", Camera(fps=10), LIVE),
            "connecting": rig.add("connecting", Camera(faults={0: "silence"}), LIVE),
            "reconnecting": rig.add("reconnecting", Refusing(), LIVE),
            "failed": rig.add("failed", Camera(faults={0: SourceError("no")}), LIVE),
            **{name: rig.add(name, Camera()) for name in ("blocked", "second", "third", "queued")},
        }
        await trio.sleep(5)
        assert all(
            rig.stream(name).state == name for name in old if name not in ("blocked", "second", "third")
        )
        for name in [*reversed(old), *old]:
            rig.supervisor.remove(name)
        new = {name: rig.add(name, Camera(3)) for name in old}
        await rig.consume()
    assert {item.value[0] for item, _ in rig.results} == set(new.values())
    assert all(rig.frames()[name] == [0, 1, 2] for name in new)
    assert not any(camera.lent for camera in old.values()) and not old["queued"].attempts
