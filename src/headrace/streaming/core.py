"""The pipeline's own thread: plain trio, whatever its owner runs on."""

import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import trio

from headrace.errors import PipelineError
from headrace.pipeline.actor import first_of
from headrace.pipeline.loops import Call, Loop, Signal, TrioLoop, settle
from headrace.pipeline.outbox import Outbox
from headrace.pipeline.requests import CLOSED
from headrace.pipeline.roster import Roster
from headrace.pipeline.statistics import Statistics
from headrace.stages.pictures.picture import Picture
from headrace.stages.sources.source import Source
from headrace.streaming.lineup import Lineup
from headrace.streaming.plan import Plan
from headrace.threads import start_daemon

if TYPE_CHECKING:
    from headrace.gpu.driver.devices import Device


class Runner(Protocol):
    """Turns streams into results: under one supervisor, or on replicas under a coordinator.

    `add`, `remove` and `lineup` belong to the pipeline's thread. The rest serves any thread.
    """

    outbox: Outbox
    roster: Roster[Any]
    lineup: Lineup

    @property
    def device(self) -> "Device | None": ...

    @property
    def batch(self) -> int: ...

    def add(self, name: str, source: Source) -> None: ...

    def remove(self, name: str) -> None: ...

    def predict(self, picture: Picture) -> Call[object]: ...

    def statistics(self) -> Statistics: ...


T = TypeVar("T")
R = TypeVar("R", bound=Runner)
# The loop is where a user's async code runs.
OpenRunner = Callable[[Plan, Loop], AbstractAsyncContextManager[R]]


class Core(Generic[R]):
    """`changed` tells of `is_open`, set once frames can flow, and of `is_closed`."""

    runner: R  # once open

    def __init__(self, plan: Plan, host: Loop | None, open_runner: OpenRunner[R]) -> None:
        self._plan, self._host, self._open_runner = plan, host, open_runner
        self.process = os.getpid()
        self.is_open = self.is_closed = False
        self.error: BaseException | None = None
        self.changed = Signal()
        self._is_stopping = False
        self._thread = start_daemon("pipeline", self._main, at_exit=lambda _: self.stop())

    def stop(self) -> None:
        self._is_stopping = True
        self.changed.notify()

    @property
    def is_this_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def start(self, function: Callable[[], Awaitable[T]]) -> Call[T]:
        """Run an async function on the pipeline's thread."""
        return self._loop.start(function, CLOSED)

    def call(self, function: Callable[[], None]) -> Future[None]:
        """Run a function on the pipeline's thread."""
        future: Future[None] = Future()
        if self.is_this_thread:
            settle(future, function)
        elif not self._loop.call_soon(lambda: settle(future, function)):
            future.set_exception(PipelineError(CLOSED))
        return future

    def _main(self) -> None:
        try:
            trio.run(self._run_until_stopped)
        except BaseException as error:
            self.error = first_of(error)
        self.is_closed = True
        self.changed.notify()
        if self.is_open:
            self.runner.outbox.changed.notify()
            self.runner.roster.events.changed.notify()

    async def _run_until_stopped(self) -> None:
        self._loop = TrioLoop()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._run)
            await self.changed.wait_until(lambda: self._is_stopping)
            nursery.cancel_scope.cancel()

    async def _run(self) -> None:
        async with self._open_runner(self._plan, self._host or self._loop) as self.runner:
            for name, source in self._plan.sources.items():
                self.runner.add(name, source)
            self.is_open = True
            self.changed.notify()
            await trio.sleep_forever()
