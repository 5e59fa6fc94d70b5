"""Admission: which waiting frames go into the next batch, in fair shares."""

import heapq
import math
from typing import Any

import attrs
import trio

from headrace.pipeline.stream import Item, Stream


@attrs.define(eq=False)
class Batch:
    """What travels between actors. Every actor sees every batch, in the same order."""

    items: list[Item]
    ended: list[Stream]  # streams that have no frame after these
    slot: int | None  # held until an actor frees it, or else to the end
    work: Any = None  # what one actor leaves for the next
    shared: Any = None  # what an actor leaves for all later ones, in every branch

    @property
    def is_wanted(self) -> bool:
        return any(item.is_wanted for item in self.items)

    def wanted(self) -> list[Item]:
        return [item for item in self.items if item.is_wanted]


class Batcher:
    """Start-time fair queueing: each frame moves its stream's turn on by 1 / weight."""

    def __init__(self, size: int, slots: int) -> None:
        self.size, self.slots = size, slots
        self.free_slots = list(range(slots))
        self._open: dict[Stream, None] = {}
        self._backlogged: dict[Stream, None] = {}
        self._ended: list[Stream] = []
        self._turn = 0.0
        self._sleeper = trio.lowlevel.ParkingLot()
        self._offers_until_wake = math.inf

    def open(self, stream: Stream) -> None:
        self._open[stream] = None

    def notice_offer(self, stream: Stream) -> None:
        if stream not in self._backlogged:
            # A stream earns no credit by being idle.
            stream.turn = max(stream.turn, self._turn)
            self._backlogged[stream] = None
        self._offers_until_wake -= 1
        if self._offers_until_wake <= 0:
            self.wake()

    def close(self, stream: Stream) -> None:
        """The stream will offer no more. Its end follows its last frame through the stages."""
        stream.is_exhausted = True
        self._open.pop(stream, None)
        if not stream.waiting:
            self._backlogged.pop(stream, None)
            self._ended.append(stream)
        self.wake()

    def drop_waiting(self, stream: Stream) -> None:
        if stream.waiting:
            stream.drop_waiting("ended")
            self._note_empty(stream)
            self.wake()

    def free_slot(self, batch: Batch) -> None:
        if batch.slot is not None:
            self.free_slots.append(batch.slot)
            batch.slot = None
            self.wake()

    def wake(self) -> None:
        self._sleeper.unpark_all()

    async def next_batch(self) -> Batch:
        """Frames are chosen only once a slot is free, so that they are as fresh as can be."""
        while True:
            streams = self._eligible() if self.free_slots else []
            if not streams and not self._ended:
                await self._sleep(offers=1 if self.free_slots else math.inf)
                continue
            missing = self.size - sum(min(len(stream.waiting), stream.room) for stream in streams)
            if streams and missing > 0 and any(map(_may_add_a_frame, self._open)):
                deadline = min(each.waiting[0].arrived + each.policy.batch_wait for each in streams)
                if trio.current_time() < deadline:
                    with trio.move_on_at(deadline):
                        await self._sleep(offers=missing)
                    continue
            items = self._admit(streams)
            ended, self._ended = self._ended, []
            if items or ended:
                return Batch(items, ended, self.free_slots.pop() if items else None)

    async def _sleep(self, offers: float) -> None:
        self._offers_until_wake = offers
        await self._sleeper.park()

    def _eligible(self) -> list[Stream]:
        # A live stream has one frame for a batch however heavy it is, so lighter ones must sit batches out.
        horizon = min(
            (each.turn + 1 / each.policy.weight for each in self._backlogged if each.policy.live), default=0.0
        )
        return [
            each
            for each in self._backlogged
            if each.room > 0 and (not each.policy.live or each.turn <= horizon)
        ]

    def _admit(self, streams: list[Stream]) -> list[Item]:
        now = trio.current_time()
        order = [(stream.turn, place, stream) for place, stream in enumerate(streams)]
        heapq.heapify(order)
        items: list[Item] = []
        while order and len(items) < self.size:
            turn, place, stream = heapq.heappop(order)
            if now - stream.waiting[0].arrived > stream.policy.max_age:
                stream.drop_waiting("stale")
            else:
                items.append(stream.waiting.popleft())
                stream.admitted += 1
                stream.turn = turn + 1 / stream.policy.weight
                self._turn = max(self._turn, turn)
            if not stream.waiting:
                self._note_empty(stream)
            elif stream.room > 0:
                heapq.heappush(order, (stream.turn, place, stream))
        return items

    def _note_empty(self, stream: Stream) -> None:
        del self._backlogged[stream]
        if stream.is_exhausted:
            self._ended.append(stream)


def _may_add_a_frame(stream: Stream) -> bool:
    limit = min(stream.room, 1) if stream.policy.live else stream.room
    return stream.state == "running" and len(stream.waiting) < limit
