"""The runner of a pipeline on one device: decode workers, compiled models, and their supervisor."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Collection, Sequence
from typing import TYPE_CHECKING

import trio

from headrace.pipeline.batcher import Batcher
from headrace.pipeline.item import Item
from headrace.pipeline.loops import Call, Loop, compiling_lane, result_of
from headrace.pipeline.readers import Reader
from headrace.pipeline.stream import ENDED
from headrace.pipeline.supervisor import Supervisor
from headrace.stages.execution.trace import Trace
from headrace.stages.execution.watch import DeviceWatch
from headrace.stages.models.model import Model
from headrace.stages.pictures.picture import Picture
from headrace.stages.results.result import Result
from headrace.stages.sources.arrays import ArrayReader
from headrace.stages.sources.capture import Capture
from headrace.stages.sources.cursor import Cursor
from headrace.stages.sources.pool.decoded import DecodedReader
from headrace.stages.sources.pool.memory import allowance
from headrace.stages.sources.pool.workers import Workers, open_workers
from headrace.stages.sources.source import Source
from headrace.stages.sources.worker.messages import Allowance
from headrace.streaming.lineup import Lineup
from headrace.streaming.plan import Plan

if TYPE_CHECKING:
    from headrace.streaming.assembly import Assembly

_BATCHES_WITHOUT_A_SLOT = 4  # that hold frames: filling, before the head, in it, and on the way back
_NO_SETTINGS = Source(())


def shares(source: Source, streams: int, slots: int, batch: int) -> tuple[Allowance, int]:
    """How many frames one of so many streams may have on loan, and that number of streams."""
    return allowance(source, streams, (slots + _BATCHES_WITHOUT_A_SLOT) * batch), streams


class LocalRunner:
    def __init__(
        self, plan: Plan, host: Loop, workers: Workers, assembly: "Assembly", watch: DeviceWatch
    ) -> None:
        self._plan, self._host, self._workers, self.assembly = plan, host, workers, assembly
        self.device, self.batch = assembly.device, assembly.batch
        batcher = Batcher[Capture](assembly.batch, assembly.slots, assembly.run)
        self.supervisor = supervisor = Supervisor(
            batcher,
            assembly.steps(batcher, watch, host),
            max_open=plan.max_open,
            failure_level=logging.WARNING if plan.logs_failures else logging.INFO,
            on_batch=None if watch.trace is None else watch.trace.batch,
            on_ready=self._show_observers,
            on_done=assembly.registrar.register,
            on_end=assembly.registrar.end,
        )
        self.outbox, self.roster = supervisor.outbox, supervisor.roster
        self.remove, self.statistics = supervisor.remove, supervisor.statistics
        self.lineup = Lineup(plan, self)

    def add(self, name: str, source: Source, origin: Cursor | Reader[Capture] | None = None) -> None:
        """With an `origin`, the stream goes on from where another pipeline left it."""
        self.lineup.check(source)
        reader: Reader[Capture]
        if origin is not None and not isinstance(origin, Cursor):
            reader = origin
        elif source.kind == "iterable":
            reader = ArrayReader(source, self._host, self._shares)
        else:
            reader = DecodedReader(source, self._workers, self._shares, origin or Cursor(source.location))
        get_ready = self.assembly.get_ready if source.has_own_view else None
        stream = self.supervisor.add(name, source.label, reader, self._plan.policy(source), get_ready)
        self.assembly.add(stream, source)
        recorder = self.assembly.registrar.add(stream, source)
        if isinstance(reader, DecodedReader):
            reader.recorder = recorder

    def predict(self, picture: Picture) -> Call[object]:
        return self.supervisor.requests.ask(Capture(picture, _NO_SETTINGS))

    @property
    def sources(self) -> dict[str, Source]:
        sources = self.assembly.viewers.sources
        return {stream.name: source for stream, source in sources.items() if stream.state not in ENDED}

    async def load(self, model: Model, score: float) -> object:
        loaded = self.assembly.viewers.load(model, score)
        await result_of(loaded.compiled)
        return loaded

    async def switch(self, model: Model, names: Collection[str] | None) -> None:
        self.assembly.viewers.switch(model, names)

    def _shares(self, source: Source) -> tuple[Allowance, int]:
        return shares(source, self.roster.open_streams, self.assembly.slots, self.batch)

    def _show_observers(self, items: Sequence[Item[Capture]]) -> None:
        for observer in tuple(self._plan.observers):
            for item in items:
                if isinstance(item.value, Result):
                    observer(item.value, item.original.picture)


@contextlib.asynccontextmanager
async def open_local(plan: Plan, host: Loop) -> AsyncIterator[LocalRunner]:
    trace = None if plan.trace is None else Trace(plan.trace)
    with contextlib.closing(trace) if trace else contextlib.nullcontext():
        async with open_workers() as workers:
            decoded = sum(source.kind != "iterable" for source in plan.sources.values())
            workers.start_early(min(decoded, plan.max_open))
            with contextlib.closing(compiling_lane()) as lane:
                compiled = lane.submit(functools.partial(_compile, plan))
                try:
                    assembly = await result_of(compiled)
                except trio.Cancelled:
                    lane.submit(lambda: compiled.result().close())  # the compiling goes on without us
                    raise
            workers.hardware.device = device = assembly.device
            if device is not None and device.is_gpu:
                from headrace.gpu.driver.pinning import pin

                workers.slabs.prepare = functools.partial(pin, device)
            watch = DeviceWatch(plan.device_timeout, trace)
            try:
                runner = LocalRunner(plan, host, workers, assembly, watch)
                async with trio.open_nursery() as nursery:
                    await nursery.start(runner.supervisor.run)
                    yield runner
            finally:
                assembly.close()
                await assembly.registrar.close()
                await watch.close()


def _compile(plan: Plan) -> "Assembly":
    from headrace.streaming.assembly import Assembly  # slow to import, so not on the owner's event loop

    return Assembly(plan)
