"""A pipeline of fake sources and fake devices, in pure trio, so that MockClock can run it."""

import contextlib
import functools
import itertools
import math
from collections import defaultdict

import trio
from trio.testing import MockClock

from headrace.errors import HeadraceError
from headrace.pipeline.actor import Actor
from headrace.pipeline.batcher import Batcher
from headrace.pipeline.chain import Branches
from headrace.pipeline.item import Item
from headrace.pipeline.outbox import Delivery
from headrace.pipeline.readers import Disconnected
from headrace.pipeline.stage_actor import StageActor
from headrace.pipeline.stream import Policy
from headrace.pipeline.supervisor import Supervisor

LIVE = Policy(live=True, max_in_flight=2, max_age=2.0, timeout=10.0, retries=math.inf)
LOSSLESS = Policy(timeout=10.0, retries=3, takes_turns=True)


def simulated(test):
    """Run an async test in virtual time. A deadlock fails it."""

    @functools.wraps(test)
    def run(**arguments):
        async def main():
            with trio.fail_after(100_000):
                await test(**arguments)

        trio.run(main, clock=MockClock(autojump_threshold=0))

    return run


class Camera:
    """Offers (itself, index) at `fps`, on so many `leases`. `faults` maps an index to what befalls it."""

    def __init__(self, frames=math.inf, fps=math.inf, leases=4, faults=None):
        self.frames, self.fps, self.faults = frames, fps, dict(faults or {})
        self.made = 0
        self.attempts = []
        self.lent = set()
        self._room = trio.Semaphore(leases)

    async def read(self, stream):
        self.attempts.append(trio.current_time())
        stream.generation += len(self.attempts) > 1
        while self.made < self.frames:
            await trio.sleep(1 / self.fps)
            fault = self.faults.pop(self.made, None)
            if fault == "silence":
                await trio.sleep_forever()
            if isinstance(fault, Exception):
                raise fault
            if fault == "skip":
                stream.skip(1)
            elif fault == "damage":
                stream.lose("a frame is damaged")
            else:
                await self._room.acquire()
                self.lent.add(self.made)
                now = trio.current_time()
                stream.offer(Item(stream, (self, self.made), self.made, now, now, "fake", self, self.made))
            self.made += 1

    def take_back(self, leases):
        for lease in leases:
            self.lent.remove(lease)
            self._room.release()


class Refusing(Camera):
    async def read(self, stream):
        self.attempts.append(trio.current_time())
        raise Disconnected("refused")


class Device(Actor):
    name = "device"

    def __init__(self, seconds_a_frame=0.0):
        self.seconds_a_frame = seconds_a_frame
        self.batches = []

    async def handle(self, batch):
        if batch.items:
            self.batches.append([item.stream.name for item in batch.items])
        await trio.sleep(self.seconds_a_frame * len(batch.items))


class SameLoop:
    async def run(self, function):
        return await function()


def as_actors(steps):
    def as_actor(step):
        if isinstance(step, Branches):
            return Branches(list(map(as_actors, step.chains)))
        return step if isinstance(step, Actor) else StageActor(step, SameLoop())

    return list(map(as_actor, steps))


class Rig:
    def __init__(self, steps, batch, slots, max_open):
        self.supervisor = Supervisor(Batcher(batch, slots), as_actors(steps), max_open=max_open)
        self.results = []  # (item, when it was taken)
        self.ended = []
        self.error = None

    def add(self, name, camera, policy=LOSSLESS):
        self.supervisor.add(name, "fake", camera, policy)
        return camera

    async def run(self, task_status):
        try:
            await self.supervisor.run(task_status)
        except HeadraceError as error:
            self.error = error
            self.supervisor.outbox.changed.notify()

    async def consume(self, seconds=math.inf, pause=0.0):
        outbox = self.supervisor.outbox
        with trio.move_on_after(seconds):
            while len(outbox) or (outbox.streams_left and not self.error):
                entry = outbox.take()
                if entry is None:
                    await outbox.changed.wait_until(lambda: len(outbox) or self.error)
                elif isinstance(entry, Delivery):
                    self.results.append((entry, trio.current_time()))
                    await trio.sleep(pause)
                else:
                    self.ended.append(entry.statistics())

    def frames(self):
        frames = defaultdict(list)
        for item, _ in self.results:
            frames[item.stream.name].append(item.frame)
        return frames

    def stream(self, name):
        return self.supervisor.statistics().streams[name]

    def states(self, name):
        return [event.state for event in self.supervisor.roster.events.since(0)[0] if event.stream == name]


@contextlib.asynccontextmanager
async def open_rig(*steps, batch=4, slots=3, max_open=32):
    rig = Rig(steps, batch, slots, max_open)
    async with trio.open_nursery() as nursery:
        await nursery.start(rig.run)
        yield rig
        nursery.cancel_scope.cancel()
    rig.supervisor.outbox.discard()


def is_rising(values):
    return all(a < b for a, b in itertools.pairwise(values))
