"""The pipeline itself: plain trio on a private thread, whatever its owner runs on."""

import functools
import logging
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import attrs
import trio

from headrace.errors import PipelineError
from headrace.pipeline import Stage
from headrace.pipeline.batcher import Batcher
from headrace.pipeline.loops import Lane, Loop, Signal, TrioLoop, settle
from headrace.pipeline.readers import Reader
from headrace.pipeline.stage_actor import StageActor
from headrace.pipeline.stream import Policy
from headrace.pipeline.supervisor import Supervisor
from headrace.stages.decoding.messages import Allowance
from headrace.stages.model import Model
from headrace.stages.video.arrays import ArrayReader
from headrace.stages.video.decoded import DecodedReader
from headrace.stages.video.memory import allowance
from headrace.stages.video.source import Source
from headrace.stages.video.workers import Workers, open_workers
from headrace.streaming.naming import takes_turns

if TYPE_CHECKING:
    from headrace.stages.inference import Inference

_RETRIES_OF_A_RECORDING = 3
_BATCH_ON_A_CPU, _BATCH_ON_A_SMALL_GPU, _BATCH_ON_A_LARGE_GPU = 2, 8, 32
_LARGE_GPU_BYTES = 7 * 2**30


@attrs.frozen(kw_only=True)
class Plan:
    model: Model
    sources: Mapping[str, Source]
    execution: Mapping[str, Any]  # for ExecutionSettings, but for the batch
    batch: int | None
    then: Sequence[Stage[Any, Any]]
    max_open: int
    device_timeout: float
    logs_failures: bool


class Core:
    """`changed` tells of `is_open`, set once frames can flow, and of `is_closed`."""

    supervisor: Supervisor
    inference: "Inference"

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
            max_in_flight=1 if self._plan.model.graph.states else in_flight,
            max_age=source.max_age if source.is_live else math.inf,
            timeout=math.inf if source.kind == "iterable" else source.timeout,
            retries=default_retries if source.retries is None else source.retries,
            takes_turns=takes_turns(source),
        )

    def _shares(self, source: Source) -> tuple[Allowance, int]:
        execution, streams = self.inference.execution, self.supervisor.open_streams
        return allowance(source, streams, (execution.slots + 1) * execution.batch), streams

    def _main(self) -> None:
        try:
            trio.run(self._run_until_stopped)
        except BaseException as error:
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            self.error = error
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
            nursery.cancel_scope.cancel()

    async def _run(self, workers: Workers) -> None:
        plan, self._workers = self._plan, workers
        workers.start_early(
            min(sum(source.kind != "iterable" for source in plan.sources.values()), plan.max_open)
        )
        lane = Lane("compile")
        try:
            self.inference = await lane.run(functools.partial(_compile, plan))
        finally:
            lane.close()
        from headrace.stages.actors import ModelRun  # with the compiler, so not on the owner's event loop

        batcher = Batcher(self.inference.execution.batch, self.inference.execution.slots)
        run = ModelRun(self.inference, plan.device_timeout)
        actors = [
            *run.actors(batcher, self._loop),
            *(StageActor(each, self._host or self._loop) for each in plan.then),
        ]
        level = logging.WARNING if plan.logs_failures else logging.INFO
        self.supervisor = Supervisor(batcher, actors, max_open=plan.max_open, failure_level=level)
        try:
            async with trio.open_nursery() as nursery:
                await nursery.start(self.supervisor.run)
                for name, source in plan.sources.items():
                    self.add(name, source)
                self.is_open = True
                self.changed.notify()
        finally:
            await run.close()


def _compile(plan: Plan) -> "Inference":
    from headrace.stages.execution import ExecutionSettings
    from headrace.stages.inference import Inference

    settings = ExecutionSettings(**plan.execution, batch=1 if plan.batch is None else plan.batch)
    if plan.batch is None:
        settings = attrs.evolve(settings, batch=_default_batch(settings.backends, settings.device))
    return Inference(plan.model, settings)


def _default_batch(backends: Sequence[str], spec: str | int | None) -> int:
    if "opencl" not in backends:
        return 1
    from headrace.gpu.devices import select_device

    device = select_device(spec)
    if not device.is_gpu:
        return _BATCH_ON_A_CPU
    is_large = (
        device.cl_device.global_mem_size >= _LARGE_GPU_BYTES and not device.cl_device.host_unified_memory
    )
    return _BATCH_ON_A_LARGE_GPU if is_large else _BATCH_ON_A_SMALL_GPU
