"""One replica for each of several devices, in this process."""

import contextlib
import functools
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING

import attrs

from headrace.errors import UsageError
from headrace.pipeline.loops import Loop, compiling_lane
from headrace.scaling.coordinator import Coordinator, coordinating
from headrace.scaling.replica import Capacity, Order, Replica, Report, Request
from headrace.scaling.shard import Shard
from headrace.scaling.sharing import shared
from headrace.streaming.plan import Plan

if TYPE_CHECKING:
    from headrace.gpu.driver.devices import Device


@contextlib.asynccontextmanager
async def open_devices(plan: Plan, host: Loop) -> AsyncIterator[Coordinator]:
    if plan.trace is not None:
        wanted = plan.execution["device"]
        raise UsageError(f"A trace follows one device, and device is {wanted!r}. Trace each by itself.")
    with contextlib.closing(compiling_lane()) as lane:  # a driver is slow to load
        devices = await lane.run(functools.partial(_devices_for, plan))
    plan = attrs.evolve(plan, steps=shared(plan.steps))
    replicas = [_OnDevice(plan, host, device) for device in devices]
    async with coordinating(replicas, plan, host, plan.max_open) as coordinator:
        yield coordinator


def _devices_for(plan: Plan) -> list["Device"]:
    from headrace.gpu.driver.devices import select_devices
    from headrace.stages.execution.settings import OPENCL, ExecutionSettings

    wanted = plan.execution["device"]
    if OPENCL not in ExecutionSettings(**plan.execution).backends:
        raise UsageError(f"device={wanted!r} needs the backend {OPENCL!r}. Add it, or leave device out.")
    return select_devices(wanted)


class _OnDevice(Replica):
    def __init__(self, plan: Plan, host: Loop, device: "Device") -> None:
        self.name, self.device, self._host = f"device {device.index}", device, host
        self._plan = attrs.evolve(plan, execution={**plan.execution, "device": device.index})

    async def open(self) -> Capacity:
        self._shard = Shard(self._plan, self._host)
        return await self._shard.open()

    async def obey(self, orders: Sequence[Order]) -> None:
        await self._shard.obey(orders)

    async def answer(self, request: Request) -> object:
        return await self._shard.answer(request)

    async def report(self, *, with_results: bool) -> Report:
        return await self._shard.report(with_results=with_results)

    async def close(self) -> None:
        await self._shard.close()
