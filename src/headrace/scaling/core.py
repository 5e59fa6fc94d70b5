"""What a pipeline's handle holds when its streams are shared among replicas."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, NamedTuple

import trio

from headrace.pipeline.loops import Loop, TrioLoop
from headrace.scaling.coordinator import Coordinator
from headrace.scaling.relay import Relay
from headrace.scaling.replica import Replica
from headrace.stages.sources.arrays import ArrayReader
from headrace.stages.sources.source import Source
from headrace.streaming.core import Core, Plan

if TYPE_CHECKING:
    from headrace.gpu.driver.devices import Device


class Fleet(NamedTuple):
    replicas: Sequence[Replica]
    max_open: int  # files, on all of them together


OpenFleet = Callable[[Plan, Loop], AbstractAsyncContextManager[Fleet]]


class _Fastest(NamedTuple):
    """Answers for the fastest replica what an Assembly answers for a single pipeline."""

    device: "Device | None"
    batch: int
    slots: int
    has_state: bool = False  # that concerns only admission, which the replicas do


class ShardedCore(Core):
    supervisor: Coordinator  # type: ignore[assignment]
    assembly: _Fastest  # type: ignore[assignment]

    def __init__(self, plan: Plan, host: Loop | None, open_fleet: OpenFleet) -> None:
        self._open_fleet = open_fleet
        super().__init__(plan, host)

    def add(self, name: str, source: Source) -> None:
        relay = None
        if source.kind == "iterable":
            relay = Relay(name, source.label, ArrayReader(source, self._host or self._loop, self._shares))
        self.supervisor.add(name, source, self._policy(source), relay)

    async def _run_until_stopped(self) -> None:
        self._loop = TrioLoop()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._coordinate)
            await self.changed.wait_until(lambda: self._is_stopping)
            nursery.cancel_scope.cancel()

    async def _coordinate(self) -> None:
        plan = self._plan
        async with self._open_fleet(plan, self._host or self._loop) as fleet, trio.open_nursery() as nursery:
            self.supervisor = Coordinator(fleet.replicas, fleet.max_open, logs_failures=plan.logs_failures)
            await nursery.start(self.supervisor.run)
            replica, capacity = max(self.supervisor.measured.items(), key=lambda each: each[1])
            self.assembly = _Fastest(replica.device, capacity.batch, capacity.slots)
            for name, source in plan.sources.items():
                self.add(name, source)
            self.is_open = True
            self.changed.notify()
