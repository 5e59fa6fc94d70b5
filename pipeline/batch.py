"""What travels between actors, and the slots that bound how much of it there is."""

from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import attrs
import trio

from headrace.pipeline.item import Item, Offered
from headrace.pipeline.stream import Stream


@attrs.define(eq=False)
class Batch(Generic[Offered]):
    """Every actor sees every batch, in the same order."""

    items: list[Item[Offered]]
    ended: list[Stream]  # streams that have no frame after these
    slot: int | None  # held until an actor frees it, or else to the end

    @property
    def is_wanted(self) -> bool:
        return any(item.is_wanted for item in self.items)

    def wanted(self) -> list[Item[Offered]]:
        return [item for item in self.items if item.error is None and item.index <= item.stream.last_wanted]


AnyBatch = TypeVar("AnyBatch", bound=Batch[Any])
Send = Callable[[AnyBatch], Awaitable[None]]


def sender(channel: trio.MemorySendChannel[AnyBatch]) -> Send[AnyBatch]:
    async def send(batch: AnyBatch) -> None:
        try:  # a turn of the event loop costs as much as a small batch
            channel.send_nowait(batch)
        except trio.WouldBlock:
            await channel.send(batch)

    return send


class Slots:
    """The numbers of a fixed set of buffers, each of which serves one batch at a time."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.free = list(range(count))
        self._takers = trio.lowlevel.ParkingLot()

    async def take(self) -> int:
        while not self.free:
            await self._takers.park()
        return self.free.pop()

    def give_back(self, slot: int) -> None:
        self.free.append(slot)
        self._takers.unpark_all()
