"""The pipeline itself: plain trio on a private thread, whatever its owner runs on."""

import contextlib
import functools
import logging
import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import attrs
import trio

from headrace.errors import PipelineError
from headrace.pipeline.actor import first_of
from headrace.pipeline.batcher import Batcher
from headrace.pipeline.loops import Lane, Loop, Signal, TrioLoop, settle
from headrace.pipeline.readers import Reader
from headrace.pipeline.stream import BATCH_WAIT, Item, Policy
from headrace.pipeline.supervisor import Supervisor
from headrace.stages.execution.trace import Trace
from headrace.stages.pictures.picture import Picture
from headrace.stages.results.result import Result
from headrace.stages.sources.arrays import ArrayReader
from headrace.stages.sources.pool.decoded import DecodedReader
from headrace.stages.sources.pool.memory import allowance
from headrace.stages.sources.pool.workers import Workers, open_workers
from headrace.stages.sources.source import Source
from headrace.stages.sources.worker.messages import Allowance
from headrace.stages.steps.wiring import CheckedStep
from headrace.streaming.naming import takes_turns

if TYPE_CHECKING:
    from headrace.streaming.assembly import Assembly

_RETRIES_OF_A_RECORDING = 3
_BATCHES_WITHOUT_A_SLOT = 4  # that hold frames: filling, before the head, in it, and before the outbox
_BATCH_WAIT_OF_A_FILE = 0.025  # nobody waits for one of its frames in particular

Tap = Callable[[Result, Picture], None]


@attrs.frozen(kw_only=True)
class Plan:
    steps: Sequence[CheckedStep]
    sources: Mapping[str, Source]
    execution: Mapping[str, Any]  # for ExecutionSettings, but for the batch
    batch: int | None
    images: bool
    taps: Sequence[Tap]  # other threads may change it
    trace: str | os.PathLike[str] | None
    max_open: int
    device_timeout: float
    logs_failures: bool

    @property
    def has_several_devices(self) -> bool:
        device = self.execution["device"]
        return device == "all" if isinstance(device, str) else isinstance(device, Sequence)


class Core:
    """`changed` tells of `is_open`, set once frames can flow, and of `is_closed`."""

    supervisor: Supervisor
    assembly: "Assembly"

    def __init__(self, plan: Plan, host: Loop | None) -> None:
        self._plan, self._host = plan, host
        self.is_open = self.is_closed = False
        self.error: BaseException | None = None
        self.changed = Signal()
        self._is_stopping = False
        self._thread = threading.Thread(target=self._main, name="headrace pipeline", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._is_stopping = True
        self.changed.notify()

    def call(self, function: Callable[[], None]) -> Future[None]:
        """Run a function on the pipeline's thread."""
        future: Future[None] = Future()
        if threading.current_thread() is self._thread:
            settle(future, function)
        elif not self._loop.call_soon(lambda: settle(future, function)):
            future.set_exception(PipelineError("The pipeline has closed. Open a new one."))
        return future

    def add(self, name: str, source: Source) -> None:
        host = self._host or self._loop
        reader: Reader = (
            ArrayReader(source, host, self._shares)
            if source.kind == "iterable"
            else DecodedReader(source, self._workers, self._shares)
        )
        self.supervisor.add(name, source.label, reader, self._policy(source))

    def _policy(self, source: Source) -> Policy:
        default_retries = math.inf if source.may_be_a_camera else _RETRIES_OF_A_RECORDING
        in_flight = source.max_in_flight if source.is_live else math.inf
        return Policy(
            live=source.is_live,
            weight=source.weight,
            max_in_flight=1 if self.assembly.has_state else in_flight,
            max_age=source.max_age if source.is_live else math.inf,
            batch_wait=_BATCH_WAIT_OF_A_FILE if source.kind == "file" and not source.is_live else BATCH_WAIT,
            timeout=math.inf if source.kind == "iterable" else source.timeout,
            retries=default_retries if source.retries is None else source.retries,
            takes_turns=takes_turns(source),
        )

    def _shares(self, source: Source) -> tuple[Allowance, int]:
        assembly, streams = self.assembly, self.supervisor.open_streams
        return allowance(
            source, streams, (assembly.slots + _BATCHES_WITHOUT_A_SLOT) * assembly.batch
        ), streams

    def _tap(self, items: Sequence[Item]) -> None:
        for tap in tuple(self._plan.taps):
            for item in items:
                if isinstance(item.value, Result):
                    tap(item.value, item.original[0])

    def _main(self) -> None:
        try:
            self._trace = None if self._plan.trace is None else Trace(self._plan.trace)
            with contextlib.closing(self._trace) if self._trace else contextlib.nullcontext():
                trio.run(self._run_until_stopped)
        except BaseException as error:
            self.error = first_of(error)
        self.is_closed = True
        self.changed.notify()
        if self.is_open:
            self.supervisor.outbox.changed.notify()
            self.supervisor.events.changed.notify()

    async def _run_until_stopped(self) -> None:
        self._loop = TrioLoop()
        async with open_workers() as workers, trio.open_nursery() as nursery:
            nursery.start_soon(self._run, workers)
            await self.changed.wait_until(lambda: self._is_stopping)
            workers.stop()

    async def _run(self, workers: Workers) -> None:
        plan, self._workers = self._plan, workers
        workers.start_early(
            min(sum(source.kind != "iterable" for source in plan.sources.values()), plan.max_open)
        )
        lane = Lane("compile")
        try:
            self.assembly = await lane.run(functools.partial(_compile, plan))
        finally:
            lane.close()
        from headrace.stages.steps.runs import DeviceWatch  # it came with the compiler

        if (device := self.assembly.device) is not None and device.is_gpu:
            from headrace.gpu.driver.pinning import pin

            workers.slabs.prepare = functools.partial(pin, device)
        batcher = Batcher(self.assembly.batch, self.assembly.slots)
        watch = DeviceWatch(plan.device_timeout, self._trace)
        self.supervisor = Supervisor(
            batcher,
            self.assembly.actors(batcher, watch, self._host or self._loop, plan.images),
            max_open=plan.max_open,
            failure_level=logging.WARNING if plan.logs_failures else logging.INFO,
            on_batch=None if self._trace is None else self._trace.batch,
            on_ready=self._tap,
        )
        try:
            async with trio.open_nursery() as nursery:
                await nursery.start(self.supervisor.run)
                for name, source in plan.sources.items():
                    self.add(name, source)
                self.is_open = True
                self.changed.notify()
        finally:
            await watch.close()


def _compile(plan: Plan) -> "Assembly":
    from headrace.streaming.assembly import Assembly  # slow to import, so not on the owner's event loop

    return Assembly(plan.steps, plan.execution, plan.batch)
