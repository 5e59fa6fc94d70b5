"""An actor takes batches from one bounded channel and puts them on the next. Here its faults get a scope."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic

import trio

from headrace.errors import DeviceError, HeadraceError, PipelineError, SourceError
from headrace.log import get_logger
from headrace.pipeline.batch import AnyBatch, Send, sender
from headrace.pipeline.item import Item
from headrace.pipeline.loops import CLEANUP_SECONDS
from headrace.pipeline.statistics import StageStatistics
from headrace.pipeline.stream import Stream

log = get_logger(__name__)

FAILURES_BEFORE_RESTART = 25  # frames in a row
RESTART_BUDGET = 3
BUDGET_RENEWAL_SECONDS = 60.0

OnBatch = Callable[[str, float, float, int, int], None]  # name, start, end, frames, and batches queued


class Actor(ABC, Generic[AnyBatch]):
    name: str

    @abstractmethod
    async def handle(self, batch: AnyBatch, /) -> None:
        """Set the value of each wanted item, or fail it. An exception fails them all."""

    async def start(self) -> None:
        """Called before the first batch, and after `stop` in a restart."""
        return

    async def stop(self) -> None:
        return

    def close(self) -> None:
        """Called last of all, also if `start` failed or `stop` ran out of time."""
        return


def describe(error: BaseException) -> str:
    text = str(error).rstrip(".")
    return text if isinstance(error, HeadraceError) else f"{type(error).__name__}: {text}".removesuffix(": ")


def first_of(error: BaseException) -> BaseException:
    """An error without the groups that nurseries have put around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


class SupervisedActor(Generic[AnyBatch]):
    capacity = 2  # the batch in hand, and one in the channel

    def __init__(
        self,
        actor: Actor[AnyBatch],
        name: str,
        end_stream: Callable[[Stream, Exception], None],
        on_batch: OnBatch | None,
    ) -> None:
        self._actor, self.name, self._end_stream, self._on_batch = actor, name, end_stream, on_batch
        self._inbox, self._incoming = trio.open_memory_channel[AnyBatch](1)
        self._is_started = False
        self._batches = self._frames = self._failed = self._restarts = 0
        self._busy_seconds = 0.0
        self._failures_in_a_row = self._budget_spent = 0
        self._renewal = 0.0

    async def start(self) -> None:
        try:
            await self._actor.start()
        except Exception as error:
            raise PipelineError(f"Stage {self.name!r} could not start: {describe(error)}.") from error
        self._is_started = True

    def spawn(self, nursery: trio.Nursery, downstream: Send[AnyBatch]) -> Send[AnyBatch]:
        nursery.start_soon(self._run, downstream)
        return sender(self._inbox)

    async def _run(self, downstream: Send[AnyBatch]) -> None:
        async for batch in self._incoming:
            last_failure = await self._handle(batch)
            await downstream(batch)
            if last_failure is not None and self._failures_in_a_row >= FAILURES_BEFORE_RESTART:
                await self._restart(last_failure)
            del batch, last_failure  # an idle pipeline holds no frames

    async def close(self) -> None:
        with trio.move_on_after(CLEANUP_SECONDS, shield=True):
            await self._stop()
        self._actor.close()

    async def _stop(self) -> None:
        was_started, self._is_started = self._is_started, False
        try:
            if was_started:
                await self._actor.stop()
        except Exception as error:
            log.warning("stage did not stop cleanly", stage=self.name, error=describe(error))

    async def _handle(self, batch: AnyBatch) -> PipelineError | None:
        items, started = batch.wanted(), time.perf_counter()
        try:
            await self._actor.handle(batch)
        except DeviceError as error:
            where = f" at {_place(items[0])}" if items else ""
            raise DeviceError(f"Stage {self.name!r} lost its device{where}: {describe(error)}.") from error
        except Exception as error:
            for item in items:
                item.fail(error)
        ended = time.perf_counter()
        if self._on_batch is not None and items:
            self._on_batch(self.name, started, ended, len(items), self._queued)
        self._busy_seconds += ended - started
        self._batches += bool(items)
        self._frames += len(items)
        last_failure = None
        for item in items:
            if item.error is None:
                if self._failures_in_a_row or self._budget_spent:
                    self._note_success()
            elif item.stream.policy.is_sequence:  # a single picture's error is its caller's alone
                last_failure = self._note_failure(item, item.error)
        return last_failure

    def _note_success(self) -> None:
        self._failures_in_a_row = 0
        if trio.current_time() >= self._renewal:
            self._budget_spent = 0

    def _note_failure(self, item: Item[Any], cause: Exception) -> PipelineError:
        failure = PipelineError(f"Stage {self.name!r} failed at {_place(item)}: {describe(cause)}.")
        failure.__cause__ = cause
        item.error = failure
        self._failed += 1
        if isinstance(cause, DeviceError):
            raise DeviceError(str(failure)) from cause
        if isinstance(cause, SourceError):
            self._end_stream(item.stream, failure)
            return failure
        self._failures_in_a_row += 1
        item.stream.trouble = str(failure)
        if self._failed.bit_count() == 1:  # a fault on every frame must not flood the log
            log.warning("frame failed", error=str(failure), failed_so_far=self._failed)
        return failure

    async def _restart(self, failure: PipelineError) -> None:
        self._failures_in_a_row = 0
        while self._budget_spent < RESTART_BUDGET:
            log.warning("restarting stage", stage=self.name, error=str(failure))
            self._budget_spent += 1
            self._restarts += 1
            self._renewal = trio.current_time() + BUDGET_RENEWAL_SECONDS
            await self._stop()
            try:
                return await self.start()
            except PipelineError as error:
                log.warning("stage did not restart", error=str(error))
        raise PipelineError(
            f"{failure} Restarting it {RESTART_BUDGET} times did not help."
        ) from failure.__cause__

    @property
    def _queued(self) -> int:
        return self._inbox.statistics().current_buffer_used

    def statistics(self) -> StageStatistics:
        return StageStatistics(
            name=self.name,
            queued=self._queued,
            batches=self._batches,
            frames=self._frames,
            failed=self._failed,
            restarts=self._restarts,
            busy_seconds=self._busy_seconds,
        )


def _place(item: Item[Any]) -> str:
    return f"frame {item.index} of stream {item.stream.name!r}"
