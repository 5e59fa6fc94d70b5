"""Let several replicas in one process use a user's stage, which expects one call at a time."""

import contextlib
import contextvars
import functools
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from headrace.pipeline import Frame, Stage
from headrace.pipeline.loops import Lane, Signal
from headrace.pipeline.ports import ports
from headrace.pipeline.stage import is_async
from headrace.stages.steps.wiring import CheckedStep, ForkStep


def shared(steps: Sequence[CheckedStep]) -> list[CheckedStep]:
    return list(map(_shared, steps))


def _shared(step: CheckedStep) -> CheckedStep:
    if isinstance(step, ForkStep):
        return ForkStep(list(map(shared, step.branches)))
    if isinstance(step, Stage):
        return _SharedAsync(step) if is_async(step) else _SharedPlain(step)
    return step


class _Shared(Stage[Any, Any]):
    """The first replica to come starts the stage, and the last to leave stops it."""

    def __init__(self, stage: Stage[Any, Any]) -> None:
        self._stage, self._gives = stage, ports(stage)[1]
        self._users = 0

    @property
    def name(self) -> str:
        return self._stage.name

    def _checked(self, value: Any) -> Any:
        if not isinstance(value, self._gives.classes or object):
            raise TypeError(f"process returned {type(value).__name__}, but must return {self._gives}")
        return value


class _SharedPlain(_Shared):
    def __init__(self, stage: Stage[Any, Any]) -> None:
        super().__init__(stage)
        self._lane, self._lock = Lane(stage.name), threading.Lock()

    def start(self) -> None:
        with self._lock:
            try:
                if not self._users:
                    self._call(self._stage.start)
                self._users += 1
            finally:
                self._leave_if_unused()

    def stop(self) -> None:
        with self._lock:
            self._users -= 1
            try:
                if not self._users:
                    self._call(self._stage.stop)
            finally:
                self._leave_if_unused()

    def open_stream(self, stream: str) -> None:
        self._call(self._stage.open_stream, stream)

    def close_stream(self, stream: str) -> None:
        self._call(self._stage.close_stream, stream)

    def process(self, frame: Frame[Any]) -> Any:
        return self._checked(self._call(self._stage.process, frame))

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        return self._lane.submit(
            functools.partial(contextvars.copy_context().run, method, *arguments)
        ).result()

    def _leave_if_unused(self) -> None:
        if not self._users:
            self._lane.close()


class _SharedAsync(_Shared):
    """Every replica awaits it on the same event loop."""

    def __init__(self, stage: Stage[Any, Any]) -> None:
        super().__init__(stage)
        self._is_busy, self._freed = False, Signal()

    async def start(self) -> None:
        async with self._turn():
            if not self._users:
                await _awaited(self._stage.start())
            self._users += 1

    async def stop(self) -> None:
        async with self._turn():
            self._users -= 1
            if not self._users:
                await _awaited(self._stage.stop())

    async def open_stream(self, stream: str) -> None:
        async with self._turn():
            await _awaited(self._stage.open_stream(stream))

    async def close_stream(self, stream: str) -> None:
        async with self._turn():
            await _awaited(self._stage.close_stream(stream))

    async def process(self, frame: Frame[Any]) -> Any:
        async with self._turn():
            return self._checked(await self._stage.process(frame))

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        await self._freed.wait_until(lambda: not self._is_busy)
        self._is_busy = True
        try:
            yield
        finally:
            self._is_busy = False
            self._freed.notify()


async def _awaited(returned: object) -> None:
    if inspect.isawaitable(returned):
        await returned
