import attrs
import numpy as np
import pytest
import trio

from headrace.errors import UsageError
from headrace.pipeline.stream import BATCH_WAIT
from headrace.pipeline.supervisor import MAX_OPEN_STREAMS
from tests.pipeline.rig import LIVE, LOSSLESS, Camera, Device, is_rising, open_rig, simulated


@pytest.mark.parametrize("batch", [1, 3, 32])
@simulated
async def test_lossless_frames_arrive_once_each_and_in_order(batch):
    async with open_rig(Device(0.01), Device(0.02), batch=batch) as rig:
        for name, frames in {"a": 50, "b": 7, "empty": 0}.items():
            rig.add(name, Camera(frames))
        await rig.consume()
    assert rig.frames() == {"a": list(range(50)), "b": list(range(7))}
    assert {end.name: (end.state, end.delivered) for end in rig.ended} == {
        "a": ("finished", 50),
        "b": ("finished", 7),
        "empty": ("finished", 0),
    }


@pytest.mark.parametrize("batch", [1, 4])
@simulated
async def test_at_fivefold_overload_frames_stay_fresh_and_shares_equal(batch):
    async with open_rig(Device(1 / 8), batch=batch) as rig:
        cameras = [rig.add(str(number), Camera(fps=10), LIVE) for number in range(4)]
        await rig.consume(180)
    early = [taken - item.time for item, taken in rig.results if taken < 60]
    late = [taken - item.time for item, taken in rig.results if taken > 120]
    assert np.percentile(late, 99) <= 1.1 * np.percentile(early, 99) < 1.5
    streams = [rig.stream(str(number)) for number in range(4)]
    assert [stream.delivered for stream in streams] == pytest.approx([360] * 4, rel=0.02)
    for camera, stream in zip(cameras, streams, strict=True):
        assert camera.made == stream.received == stream.delivered + stream.dropped >= 1799


@pytest.mark.parametrize("batch", [1, 8])
@pytest.mark.parametrize("policy", [LIVE, LOSSLESS], ids=["live", "lossless"])
@simulated
async def test_weights_set_the_shares_of_an_overloaded_device(batch, policy):
    async with open_rig(Device(0.1), batch=batch) as rig:
        for weight in (1, 2, 4):
            rig.add(str(weight), Camera(fps=30, leases=64), attrs.evolve(policy, weight=weight))
        await rig.consume(42)
    assert [rig.stream(name).delivered for name in "124"] == pytest.approx([60, 120, 240], rel=0.1)


@simulated
async def test_weights_cost_nothing_while_the_device_keeps_up():
    async with open_rig(Device(0.001)) as rig:
        rig.add("light", Camera(100, fps=25), LIVE)
        rig.add("heavy", Camera(20, fps=5), attrs.evolve(LIVE, weight=10))
        await rig.consume()
    assert rig.frames() == {"light": list(range(100)), "heavy": list(range(20))}


@simulated
async def test_a_file_does_not_starve_a_camera_nor_a_late_stream_the_others():
    async with open_rig(Device(0.01), batch=1) as rig:
        rig.add("file", Camera())
        await rig.consume(5)
        before = rig.stream("file").delivered
        rig.add("camera", Camera(fps=200), LIVE)
        await rig.consume(4)
    assert rig.stream("camera").delivered == pytest.approx(200, rel=0.1)
    assert rig.stream("file").delivered - before == pytest.approx(200, rel=0.1)


@simulated
async def test_a_partial_batch_leaves_within_the_batch_wait():
    async with open_rig(Device(), batch=8) as rig:
        for name, fps in {"a": 7, "b": 11, "c": 13}.items():
            rig.add(name, Camera(20, fps=fps), LIVE)
        await rig.consume()
    assert len(rig.results) == 60
    assert max(taken - item.time for item, taken in rig.results) <= BATCH_WAIT + 1e-9


@simulated
async def test_frames_that_come_close_together_share_a_batch():
    device = Device()
    async with open_rig(device, batch=8) as rig:
        rig.add("a", Camera(80, fps=4000, leases=32))
        await rig.consume()
    assert [len(batch) for batch in device.batches] == [8] * 10


@simulated
async def test_a_stalled_consumer_stops_every_source_at_a_known_bound():
    async with open_rig(Device(0.001), batch=8) as rig:
        cameras = [
            rig.add(str(number), Camera(leases=4), attrs.evolve(LOSSLESS, takes_turns=False))
            for number in range(64)
        ]
        await trio.sleep(1000)
        statistics = rig.supervisor.statistics()
        assert sum(camera.made for camera in cameras) <= 64 * 4 + statistics.unread_results
        assert statistics.unread_results < 16 + 8
        assert {stream.state for stream in statistics.streams.values()} == {"running"}
        await rig.consume(1)
    assert all(frames == list(range(len(frames))) for frames in rig.frames().values())
    assert len(rig.frames()) == 64


@simulated
async def test_after_a_stall_a_live_consumer_gets_few_old_frames():
    async with open_rig(Device(0.001)) as rig:
        rig.add("a", Camera(fps=10), LIVE)
        await trio.sleep(30.05)
        await rig.consume(0.01)
    assert rig.frames()["a"] == [0, 1, 299]


@simulated
async def test_a_frame_past_the_age_limit_is_dropped():
    async with open_rig(Device(5.0), batch=1, slots=1) as rig:
        rig.add("a", Camera(2, fps=1), LIVE)
        await rig.consume()
    assert rig.frames()["a"] == [0]
    assert rig.stream("a").dropped_by_reason == {"stale": 1}


@simulated
async def test_with_one_frame_in_flight_no_batch_holds_two_of_a_stream():
    device = Device(0.01)
    async with open_rig(device, batch=8) as rig:
        for name in "abc":
            rig.add(name, Camera(20), attrs.evolve(LOSSLESS, max_in_flight=1))
        await rig.consume()
    assert all(len(set(batch)) == len(batch) for batch in device.batches)
    assert all(frames == list(range(20)) for frames in rig.frames().values())


@simulated
async def test_a_thousand_files_take_turns_and_a_camera_does_not_wait():
    async with open_rig(Device(0.01), max_open=5) as rig:
        for number in range(1000):
            rig.add(str(number), Camera(2))
        rig.add("camera", Camera(3, fps=10), LIVE)
        opened = set()
        while rig.supervisor.outbox.streams_left:
            await rig.consume(1)
            streams = rig.supervisor.statistics().streams.values()
            opened.add(sum(stream.state in ("connecting", "running") for stream in streams))
    assert max(opened) == 5
    assert [end.name for end in rig.ended].index("camera") < 50
    assert sum(end.delivered for end in rig.ended) == 2003
    assert all(map(is_rising, rig.frames().values()))


@simulated
async def test_too_many_streams_and_names_in_use_are_refused():
    async with open_rig(Device()) as rig:
        for number in range(MAX_OPEN_STREAMS):
            rig.add(str(number), Camera(fps=0.1), LIVE)
        with pytest.raises(UsageError, match="512 open at once"):
            rig.add("one more", Camera(), LIVE)
        with pytest.raises(UsageError, match="named '7' already"):
            rig.add("7", Camera(), LIVE)
        with pytest.raises(UsageError, match="no stream named 'x'"):
            rig.supervisor.remove("x")


@simulated
async def test_latency_runs_from_arrival_until_a_frame_is_ready():
    async with open_rig(Device(0.03), batch=1) as rig:
        rig.add("a", Camera(10, fps=5))
        await rig.consume(pause=0.1)
    assert rig.supervisor.statistics().recent_latencies == pytest.approx([0.03] * 10)
    assert rig.stream("a").latency_seconds == pytest.approx(0.3)


@simulated
async def test_a_batch_does_not_wait_for_more_frames_than_a_source_has_buffers_for():
    class Short(Camera):
        async def read(self, stream):
            stream.share_of_a_batch = 4
            await super().read(stream)

    device = Device()
    async with open_rig(device, batch=32) as rig:
        rig.add("a", Short(80, fps=4000, leases=12))
        await rig.consume()
    assert [len(batch) for batch in device.batches] == [4] * 20
    assert max(taken - item.time for item, taken in rig.results) == pytest.approx(3 / 4000)
