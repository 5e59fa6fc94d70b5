"""Admission: which waiting frames go into the next batch, in fair shares."""

import heapq
import math
from collections.abc import Callable
from typing import Generic

import trio

from headrace.pipeline.batch import Batch, Slots
from headrace.pipeline.intake import Intake
from headrace.pipeline.item import Item, Offered
from headrace.pipeline.stream import Stream

_MOST_COST = 4  # of a batch, in full batches of ordinary frames: enough to keep the model's batches full


class Batcher(Generic[Offered]):
    """Start-time fair queueing: each frame moves its stream's turn on by its cost over its weight."""

    def __init__(self, size: int, slots: int, run: int = 1) -> None:
        """In its turn a stream gets up to `run` frames in, which costs less than one at a time."""
        self._run = run
        self.size, self.slots = size, Slots(slots)
        self._open: dict[Intake[Offered], None] = {}
        self._backlogged: dict[Intake[Offered], None] = {}
        self._ended: list[Stream] = []
        self._turn = 0.0
        self.are_streams_held: Callable[[], bool] = lambda: False  # single pictures never are
        self._sleeper = trio.lowlevel.ParkingLot()
        self._offers_until_wake = math.inf

    def open(self, stream: Intake[Offered]) -> None:
        self._open[stream] = None

    def notice_offer(self, stream: Intake[Offered], frames: int) -> None:
        if stream not in self._backlogged:
            # A stream earns no credit by being idle.
            stream.turn = max(stream.turn, self._turn)
            self._backlogged[stream] = None
        self._offers_until_wake -= frames
        if self._offers_until_wake <= 0:
            self.wake()

    def close(self, stream: Intake[Offered]) -> None:
        """The stream will offer no more. Its end follows its last frame through the stages."""
        stream.is_exhausted = True
        self._open.pop(stream, None)
        if not stream.waiting:
            self._backlogged.pop(stream, None)
            self._ended.append(stream)
        self.wake()

    def drop_waiting(self, stream: Intake[Offered]) -> None:
        if stream.waiting:
            stream.drop_waiting("ended")
            self._note_empty(stream)
            self.wake()

    def withdraw(self, stream: Intake[Offered], item: Item[Offered]) -> None:
        stream.waiting.remove(item)
        if not stream.waiting:
            self._note_empty(stream)

    def free_slot(self, batch: Batch[Offered]) -> None:
        if batch.slot is not None:
            self.slots.give_back(batch.slot)
            batch.slot = None
            self.wake()

    def wake(self) -> None:
        self._sleeper.unpark_all()

    async def next_batch(self) -> Batch[Offered]:
        """Frames are chosen only once a slot is free, so that they are as fresh as can be."""
        while True:
            streams = self._eligible() if self.slots.free else []
            if not streams and not self._ended:
                await self._sleep(offers=1 if self.slots.free else math.inf)
                continue
            missing = self.size - sum(min(len(stream.waiting), stream.room) for stream in streams)
            if streams and missing > 0 and (missing := self._worth_waiting_for(missing)):
                deadline = min(each.waiting[0].arrived + each.policy.batch_wait for each in streams)
                if trio.current_time() < deadline:
                    with trio.move_on_at(deadline):
                        await self._sleep(offers=missing)
                    continue
            items = self._admit(streams)
            ended, self._ended = self._ended, []
            if items or ended:
                return Batch(items, ended, await self.slots.take() if items else None)

    def _worth_waiting_for(self, missing: float) -> float:
        """How many of the frames that a batch lacks the streams may yet bring."""
        coming = 0.0
        for stream in self._open:
            if stream.state == "running":
                coming += max(min(stream.room, stream.share_of_a_batch) - len(stream.waiting), 0)
                if coming >= missing:
                    return missing
        return coming

    async def _sleep(self, offers: float) -> None:
        self._offers_until_wake = offers
        await self._sleeper.park()

    def _eligible(self) -> list[Intake[Offered]]:
        if self.are_streams_held():
            return [each for each in self._backlogged if not each.policy.is_sequence]
        # A live stream has one frame for a batch however heavy it is, so lighter ones must sit batches out.
        horizon = min(
            (each.turn + each.cost / each.policy.weight for each in self._backlogged if each.policy.live),
            default=0.0,
        )
        return [
            each
            for each in self._backlogged
            if each.room > 0 and (not each.policy.live or each.turn <= horizon)
        ]

    def _admit(self, streams: list[Intake[Offered]]) -> list[Item[Offered]]:
        now = trio.current_time()
        order = [(stream.turn, place, stream) for place, stream in enumerate(streams)]
        heapq.heapify(order)
        items: list[Item[Offered]] = []
        budget: float = _MOST_COST * self.size
        while order and len(items) < self.size and budget > 0:
            turn, place, stream = heapq.heappop(order)
            waiting, policy = stream.waiting, stream.policy
            if now - waiting[0].arrived > policy.max_age:
                stream.drop_waiting("stale")
            else:
                run = math.ceil(self._run / max(stream.cost, 1))
                count = int(min(run, self.size - len(items), len(waiting), stream.room))
                budget -= count * stream.cost
                items += [waiting.popleft() for _ in range(count)]
                stream.admitted += count
                stream.turn = turn + count * stream.cost / policy.weight
                self._turn = max(self._turn, turn)
            if not waiting:
                self._note_empty(stream)
            elif stream.room > 0:
                heapq.heappush(order, (stream.turn, place, stream))
        return items

    def _note_empty(self, stream: Intake[Offered]) -> None:
        del self._backlogged[stream]
        if stream.is_exhausted:
            self._ended.append(stream)
