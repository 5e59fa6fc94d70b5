"""A replica as the coordinator knows it: its streams, its load, and the orders that it has yet to obey."""

import contextlib
import math

import attrs

from headrace.pipeline.loops import Signal
from headrace.pipeline.statistics import Statistics
from headrace.pipeline.supervisor import MAX_OPEN_STREAMS
from headrace.scaling.account import Account
from headrace.scaling.replica import Capacity, Load, Order, Replica, Request, WorkerLost
from headrace.scaling.usage import Speed, Usage


@attrs.define(eq=False)
class Seat:
    replica: Replica
    capacity: Capacity | None = None  # None unless it is open
    streams: dict[str, Account] = attrs.field(factory=dict)
    guests: set[str] = attrs.field(factory=set)  # the names that it keeps free for streams on their way here
    booked: dict[Account, None] = attrs.field(factory=dict)  # its streams, once those on their way have moved
    demand: float = 0.0  # of those
    guessed_speed: float = math.nan  # in force until there is a measured one
    statistics: Statistics | None = None
    _speed: Speed = attrs.field(factory=Speed)
    _orders: list[Order] = attrs.field(factory=list)
    _changed: Signal = attrs.field(factory=Signal)
    _requests: int = 0

    @property
    def takes_streams(self) -> bool:
        is_full = len(self.streams) + len(self.guests) >= MAX_OPEN_STREAMS
        return self.capacity is not None and not (is_full or self.replica.is_leaving)

    def has_room_for(self, name: str) -> bool:
        """A name is taken until the end of the stream that had it has been reported."""
        return self.takes_streams and name not in self.streams and name not in self.guests

    @property
    def is_idle(self) -> bool:
        return not (self.streams or self.guests or self._requests)

    @property
    def measured_speed(self) -> float | None:
        return self._speed.measured

    @property
    def speed(self) -> float:
        return self._speed.measured or self.guessed_speed

    @property
    def load(self) -> float:
        """Above 1, its cameras offer more than it can do."""
        return self.demand / self.speed

    def book(self, account: Account) -> None:
        if account not in self.booked:
            self.booked[account] = None
            self.demand += account.demand

    def unbook(self, account: Account) -> None:
        if account in self.booked:
            del self.booked[account]
            self.demand = self.demand - account.demand if self.booked else 0.0

    def observe(self, usage: Usage) -> None:
        self._speed.observe(usage)
        for name, demand in usage.demands.items():
            if (account := self.streams.get(name)) in self.booked:
                account.observe(demand)
        self.demand = sum(each.demand for each in self.booked)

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

    async def compile(self, request: Load) -> None:
        with contextlib.suppress(WorkerLost):  # it gets the model if it opens again
            await self.replica.answer(request)

    def clear(self) -> list[Account]:
        """Returns the streams of a replica that is lost."""
        accounts, self.streams, self._orders = list(self.streams.values()), {}, []
        self.guests, self.booked, self.demand, self._speed = set(), {}, 0.0, Speed()
        self._changed.notify()
        return accounts
