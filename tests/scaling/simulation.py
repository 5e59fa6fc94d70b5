"""The real coordinator, on a virtual clock, with simulated cameras and nodes.

Cameras differ in their rate, and in a cost for each frame that no replica reports. Nodes differ in speed,
their trial batches are off by up to a half, and what they measure is noisy.
"""

import contextlib
import pickle
import random
from collections import Counter, defaultdict
from unittest import mock

import attrs
import trio
import trio.testing

import headrace
from headrace.pipeline.loops import TrioLoop
from headrace.pipeline.stream import Policy, Stream
from headrace.scaling.coordinator import coordinating
from headrace.scaling.replica import (
    Add,
    Capacity,
    Digest,
    End,
    Fleet,
    Prepare,
    Release,
    Replica,
    Report,
    WorkerLost,
)
from headrace.scaling.usage import Usage
from headrace.stages.sources.cursor import Bookmark
from headrace.stages.steps.reports import LostTracks
from tests.streaming.scenes import square_finder

_STARTING_SECONDS = 6
_SECONDS_BETWEEN_DIGESTS = 20  # a real worker's are more frequent, which would only slow this down
_OF_A_CAMERA = Bookmark(is_recording=False)


@attrs.define(eq=False)
class Camera:
    """One person stands before it for ever."""

    fps: int
    cost: float
    received: int = 0
    delivered: int = 0
    ids: set = attrs.field(factory=set)
    has_crashed: bool = False


@attrs.define(eq=False)
class _Stay:
    camera: Camera
    stream: Stream
    track_id: int
    unreported: int = 0


class Node(Replica):
    def __init__(self, world, speed):
        self.name, self.world, self.speed, self.stays = f"node {len(world.history)}", world, speed, {}
        self.is_open = self.has_crashed = False
        self._guests, self._next, self._has_news, self._tick = {}, Report(), trio.Event(), 0
        self._unsent = []  # cameras, with frames received and delivered. A crash takes these with it
        world.history.append(self)

    @property
    def load(self):
        return sum(stay.camera.fps * stay.camera.cost for stay in self.stays.values()) / self.speed

    async def open(self):
        await trio.sleep(_STARTING_SECONDS)
        self.is_open, self._due = True, trio.current_time() + self.world.rng.random()
        return Capacity(1.5 * self.speed * self.world.rng.uniform(0.5, 1.5), 8, 4)

    async def close(self):
        self.is_open = False

    async def answer(self, request):
        raise NotImplementedError

    async def obey(self, orders):
        for order in orders:
            if isinstance(order, Prepare):
                is_reached = order.add.name not in self.world.one_connection
                wait = self.world.rng.uniform(1, 3) if is_reached else float("inf")
                self._guests[order.add.name] = trio.current_time() + wait
            elif isinstance(order, Add):
                self._add(order)
            elif isinstance(order, Release):
                self._release(order.name)
            elif self._guests.pop(order.name, None):
                self._next.gone_guests.append(order.name)

    def _add(self, order):
        assert not any(order.name in each.stays for each in self.world.nodes), "it runs on two nodes"
        self._guests.pop(order.name, None)
        carried = pickle.loads(order.baggage)[1] if order.baggage else {}
        track_id = carried.get("track") or carried.get(LostTracks, LostTracks((), 0)).highest_id + 1
        stream = Stream(order.name, "", Policy(live=True), lambda _: None)
        self.stays[order.name] = _Stay(self.world.cameras[order.name], stream, track_id)
        self._next.events = [*self._next.events, headrace.StreamEvent(order.name, "running", None, 0.0)]

    def _release(self, name):
        stay = self.stays.pop(name)
        self._digest(stay)
        onward = _OF_A_CAMERA, pickle.dumps((0, {"track": stay.track_id}))
        self._next.ends.append(End(stay.stream.statistics(), None, onward))
        self.world.moves[name] += 1
        self._has_news.set()

    async def report(self, *, with_results):
        with trio.move_on_at(self._due) as waiting:
            await self._has_news.wait()
        if self.has_crashed:
            raise WorkerLost(f"{self.name} has crashed.")
        if waiting.cancelled_caught:
            self._due += 1
            self._work_a_second()
        while self._unsent:
            camera, received, delivered = self._unsent.pop()
            camera.received += received
            camera.delivered += delivered
        report, self._next, self._has_news = self._next, Report(), trio.Event()
        report.ready_guests = [name for name, when in self._guests.items() if when <= trio.current_time()]
        return report

    def _work_a_second(self):
        load, rng, served, demands = self.load * self.world.rng.gauss(1, 0.05), self.world.rng, 0, {}
        self._tick += 1
        for name, stay in self.stays.items():
            demands[name] = offered = stay.camera.fps + int(3 * rng.random()) - 1
            done = min(offered, int(offered / load + rng.random()))
            served, is_first = served + done, not stay.stream.received
            stay.stream.received += offered
            stay.stream.dropped["replaced"] += offered - done
            stay.stream.delivered += done
            stay.unreported += done
            if is_first or self.world.is_ending or self._tick % _SECONDS_BETWEEN_DIGESTS == 0:
                self._digest(stay)
                self._next.progress.append(stay.stream.statistics())
        self._next.usage = Usage(1, sum(demands.values()), served, min(load, 1), 0, demands)

    def _digest(self, stay):
        if stay.unreported:
            name, frames, stay.unreported = stay.stream.name, stay.unreported, 0
            self._next.digests[name] = Digest(frames, 0.0, [stay.track_id], [], [], None, 0.0, None)
            self._next.bookmarks[name] = _OF_A_CAMERA
            stay.camera.ids.add(stay.track_id)
            self._unsent.append((stay.camera, 0, frames))
        self._unsent.append((stay.camera, stay.stream.received - stay.stream.admitted, 0))
        stay.stream.admitted = stay.stream.received  # here it marks how far the camera's own count has come


class World(Fleet):
    may_grow = True

    def __init__(self, seed, cameras, nodes, load):
        self.rng = rng = random.Random(seed)
        self.cameras = {
            str(number): Camera(rng.choice([10, 15, 25, 25, 30]), rng.uniform(0.7, 1.3))
            for number in range(cameras)
        }
        self._usual_speed = sum(each.fps * each.cost for each in self.cameras.values()) / nodes / load
        self._count, self._new, self.history, self.one_connection = nodes, [], [], set()
        self.moves, self.asked_for, self.is_ending = Counter(), 0, False

    @property
    def nodes(self):
        return [each for each in self.history if each.is_open and not each.has_crashed]

    @property
    def spread(self):
        """How far the lowest true load is below the highest."""
        loads = [each.load for each in self.nodes]
        return 1 - min(loads) / max(loads)

    def join(self):
        self._new.append(Node(self, self._usual_speed * self.rng.uniform(0.7, 1.3)))
        return self._new[-1]

    def drain(self):
        (node := self.rng.choice([each for each in self.nodes if not each.is_leaving])).is_leaving = True
        return node

    def crash(self, node=None):
        node = node or self.rng.choice(self.nodes)
        node.has_crashed = True
        for stay in node.stays.values():
            stay.camera.has_crashed = True
        return node

    async def survey(self, staying):
        new, self._new = self._new, []
        return new

    async def ask_for(self, more, staying):
        self.asked_for = more

    @contextlib.asynccontextmanager
    async def running(self):
        plan = attrs.evolve(headrace.stream(square_finder(), track=True)._plan, gives_results=False)
        for _ in range(self._count):
            self.join()
        async with (
            trio.open_nursery() as nursery,
            coordinating(await self.survey(0), plan, TrioLoop(), 32, self) as self.coordinator,
        ):
            for name in self.cameras:
                self.coordinator.add(name, headrace.Source(f"rtsp://127.0.0.1/{name}"))  # never opened
            yield
            nursery.cancel_scope.cancel()

    async def faults(self):
        """The cameras that lost their track without a crash, and those whose account is not the world's."""
        self.is_ending = True
        await trio.sleep(2)
        streams, found = self.coordinator.statistics().streams, defaultdict(list)
        for name, camera in self.cameras.items():
            own = streams[name]
            if not camera.has_crashed and (len(camera.ids) != 1 or own.reconnects):
                found["track"].append(name)
            if (own.received, own.delivered, own.in_flight) != (camera.received, camera.delivered, 0):
                found["account"].append(name)
        return dict(found)


def simulate(function, *arguments):
    """Trio shuffles its tasks, and has only these private switches for doing so repeatably."""
    with mock.patch.multiple("trio._core._run", _ALLOW_DETERMINISTIC_SCHEDULING=True, _r=random.Random(0)):
        return trio.run(function, *arguments, clock=trio.testing.MockClock(autojump_threshold=0))


async def come_and_go(seed, changes, quiet_seconds):
    """1,000 cameras on 50 nodes. Each row has a change, the spread 30 s later, the moves, and the cameras
    of the nodes that it concerned, which had to go or come."""
    world, rows = World(seed, 1000, 50, 0.85), []

    async def row(change, nodes, seconds):
        moves, leaving = world.moves.total(), sum(len(each.stays) for each in nodes)
        await trio.sleep(seconds)
        concerned = leaving or sum(len(each.stays) for each in nodes)
        rows.append((change, world.spread, world.moves.total() - moves, concerned))

    async with world.running():
        await row("start", [], 30)
        for change, count in changes:
            await row(change, [getattr(world, change)() for _ in range(count)], 30)
        await row("quiet", [], quiet_seconds)
        faults = await world.faults()
    return rows, faults
