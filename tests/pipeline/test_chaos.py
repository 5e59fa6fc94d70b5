"""Random faults, cancellations, adds and removes, in virtual time."""

import contextlib
import random
from collections import Counter

import attrs
import pytest
import trio

from headrace.errors import DeviceError, PipelineError, SourceError, UsageError
from headrace.pipeline import Stage
from headrace.pipeline.chain import Branches
from headrace.pipeline.readers import Disconnected
from tests.pipeline.rig import LIVE, LOSSLESS, Camera, Device, is_rising, open_rig, simulated


class FaultyDevice(Device):
    def __init__(self, rng, slots_in_use):
        super().__init__()
        self._rng, self._slots_in_use = rng, slots_in_use
        self._may_die = rng.random() < 0.15

    async def handle(self, batch):
        if batch.items:
            holder = self._slots_in_use.setdefault(batch.slot, batch)
            if holder is not batch and holder.slot is not None:
                pytest.fail("two batches hold one slot")
            self._slots_in_use[batch.slot] = batch
        if not all(item.index in item.original[0].lent for item in batch.items):
            pytest.fail("a frame in a stage has lost its lease")
        await trio.sleep(self._rng.expovariate(50))
        if self._rng.random() < 0.02:
            raise DeviceError("lost") if self._may_die else RuntimeError("a whole batch")


class FaultyStage(Stage):
    def __init__(self, rng):
        self._rng, self._failure_rate = rng, rng.choice([0, 0.05, 0.05, 0.95])
        self.open = Counter()
        self.misuses = []

    def open_stream(self, stream):
        if self._rng.random() < 0.03:
            raise OSError("no room")
        self.open[stream] += 1

    def close_stream(self, stream):
        self.open[stream] -= 1

    async def process(self, frame):
        if self.open[frame.stream] != 1:
            self.misuses.append(frame)
        await trio.sleep(self._rng.expovariate(500))
        if self._rng.random() < self._failure_rate:
            raise SourceError("enough") if self._rng.random() < 0.02 else ValueError("one frame")
        return frame.value


class Agreement(Device):
    async def handle(self, batch):
        for item in batch.wanted():
            if item.value != (item.original,) * 3:
                pytest.fail("a join has mixed up frames")
            item.value = item.original


def random_camera(rng):
    frames = rng.randrange(60)
    kinds = ["silence", "skip", "skip", "damage", Disconnected("blip"), SourceError("dead"), OSError("bug")]
    faults = {rng.randrange(frames + 1): rng.choice(kinds) for _ in range(rng.randrange(4))}
    policy = attrs.evolve(
        rng.choice([LIVE, LOSSLESS]),
        weight=rng.choice([0.5, 1, 3]),
        max_in_flight=rng.choice([1, 2, 100]),
        timeout=1.0,
    )
    return Camera(frames, rng.choice([5, 30, 1000]), rng.randint(1, 6), faults), policy


async def churn(rig, rng, streams, removals):
    with contextlib.suppress(PipelineError):
        for _ in range(25):
            await trio.sleep(rng.expovariate(5))
            name = rng.choice("abcdef")
            with contextlib.suppress(UsageError):
                if rng.random() < 0.65:
                    camera = rig.add(name, *random_camera(rng))
                    streams[camera] = rig.supervisor.roster.find(name)
                else:
                    rig.supervisor.remove(name)
                    removals.setdefault(rig.supervisor.roster.find(name), len(rig.results))


@pytest.mark.parametrize("seed", range(80))
@simulated
async def test_order_and_accounts_hold_and_everything_comes_back(seed):
    rng, slots_in_use = random.Random(seed), {}
    stage, streams, removals = FaultyStage(rng), {}, {}
    fork = [Branches([[stage], [], [Device(0.003), Device(0.001)]]), Agreement()]
    steps = [FaultyDevice(rng, slots_in_use), *rng.choice([[stage], fork]), FaultyDevice(rng, slots_in_use)]
    shape = {"batch": rng.choice([1, 3, 8]), "slots": rng.randint(1, 4), "max_open": rng.randint(1, 4)}
    async with open_rig(*steps, **shape) as rig:
        with trio.move_on_after(rng.uniform(0, 6) if rng.random() < 0.4 else 1e6) as cancellation:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(churn, rig, rng, streams, removals)
                for _ in range(20):
                    await rig.consume(rng.expovariate(5), pause=rng.choice([0, 0.02]))
                    await trio.sleep(rng.expovariate(10))
            await rig.consume()
        if not cancellation.cancelled_caught and rig.error is None:
            assert len(rig.ended) == len(streams)
            assert all(end.in_flight == 0 for end in rig.ended)
            assert len(rig.supervisor._batcher.slots.free) == shape["slots"]

    assert sorted(rig.supervisor._batcher.slots.free) == list(range(shape["slots"]))
    assert not stage.misuses and not any(stage.open.values())
    for camera, stream in streams.items():
        account = stream.statistics()
        places = [place for place, (item, _) in enumerate(rig.results) if item.value[0] is camera]
        assert not camera.lent
        assert is_rising([rig.results[place][0].frame for place in places])
        assert all(place < removals.get(stream, len(rig.results)) for place in places)
        assert account.delivered == len(places)
        assert (
            camera.made
            == account.received
            == len(places) + account.skipped + account.dropped + account.failed
        )
        if (
            account.state == "finished"
            and not stream.policy.live
            and not stream.is_removed
            and rig.error is None
        ):
            assert camera.made == camera.frames
            assert not account.dropped or cancellation.cancelled_caught
