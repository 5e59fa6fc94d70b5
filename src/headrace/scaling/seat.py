"""A replica as the coordinator knows it: its streams, its load, and the orders that it has yet to obey."""

import contextlib

import attrs

from headrace.pipeline.loops import Signal
from headrace.pipeline.statistics import Statistics
from headrace.pipeline.supervisor import MAX_OPEN_STREAMS
from headrace.scaling.account import Account
from headrace.scaling.replica import Capacity, Load, Order, Replica, Request, WorkerLost


@attrs.define(eq=False)
class Seat:
    replica: Replica
    capacity: Capacity | None = None  # None unless it is open
    streams: dict[str, Account] = attrs.field(factory=dict)
    statistics: Statistics | None = None
    _orders: list[Order] = attrs.field(factory=list)
    _changed: Signal = attrs.field(factory=Signal)
    _requests: int = 0

    def has_room_for(self, name: str) -> bool:
        """A name is taken until the end of the stream that had it has been reported."""
        return self.capacity is not None and len(self.streams) < MAX_OPEN_STREAMS and name not in self.streams

    @property
    def load_with_one_more(self) -> float:
        assert self.capacity is not None
        return (len(self.streams) + 1) / self.capacity.frames_per_second

    @property
    def wait_for_an_answer(self) -> float:
        assert self.capacity is not None
        return (self._requests + 1) / self.capacity.frames_per_second

    def tell(self, order: Order) -> None:
        self._orders.append(order)
        self._changed.notify()

    async def send_orders(self) -> None:
        while True:
            await self._changed.wait_until(lambda: self._orders)
            count = len(self._orders)
            await self.replica.obey(self._orders[:count])
            del self._orders[:count]
            self._changed.notify()

    async def wait_until_obeyed(self, order: Order) -> None:
        """Or until the replica is lost."""
        await self._changed.wait_until(lambda: not any(each is order for each in self._orders))

    async def answer(self, request: Request) -> object:
        self._requests += 1
        try:
            return await self.replica.answer(request)
        finally:
            self._requests -= 1

    async def load(self, request: Load) -> None:
        with contextlib.suppress(WorkerLost):  # it gets the model if it opens again
            await self.replica.answer(request)

    def clear(self) -> list[Account]:
        """Returns the streams of a replica that is lost."""
        accounts, self.streams, self._orders = list(self.streams.values()), {}, []
        self._changed.notify()
        return accounts
