"""Run a Stage as an actor, with one hop to its thread or event loop for each batch."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import Any

from headrace.errors import PipelineError, SourceError
from headrace.pipeline.actor import Actor, describe
from headrace.pipeline.batch import Batch
from headrace.pipeline.events import Event
from headrace.pipeline.item import Item, Offered
from headrace.pipeline.loops import Lane, Loop
from headrace.pipeline.ports import ports
from headrace.pipeline.requests import is_in_a_stage
from headrace.pipeline.stage import Frame, Stage, is_async
from headrace.pipeline.stream import Stream

Steps = Callable[[], Coroutine[Any, Any, None]]


class StageActor(Actor[Batch[Offered]]):
    def __init__(
        self, stage: Stage[Any, Any], host: Loop, stand_in: Callable[[Any], object] | None = None
    ) -> None:
        """The stage sees only streams. Single pictures pass it by, or go through its `stand_in`."""
        self.name, self._stand_in = stage.name, stand_in
        self._stage, self._host, self._is_async = stage, host, is_async(stage)
        self._gives = ports(stage)[1]
        self._classes = self._gives.classes or object
        self._lane = Lane(self.name)
        self._open: dict[str, tuple[Stream, int]] = {}
        self._last_frames: dict[str, int] = {}
        self._is_stopping = False

    async def start(self) -> None:
        self._is_stopping = False
        await self._run(lambda: _finish(self._stage.start()))

    async def handle(self, batch: Batch[Offered]) -> None:
        await self._run(lambda: self._process_batch(batch))

    async def stop(self) -> None:
        self._is_stopping = True
        await self._run(self._wind_up)

    def close(self) -> None:
        self._lane.close()

    async def _run(self, steps: Steps) -> None:
        if self._is_async:
            await self._host.run(steps)
        else:
            await self._lane.run(lambda: _run_without_a_loop(steps()))

    async def _process_batch(self, batch: Batch[Offered]) -> None:
        is_in_a_stage.set(True)
        for item in batch.items:
            if item.is_wanted and not self._is_stopping:
                try:
                    if item.stream.policy.is_sequence:
                        await self._process(item)
                    elif self._stand_in:
                        item.value = self._stand_in(item.value)
                except Exception as error:
                    item.fail(error)
        for stream in batch.ended:
            if stream.name in self._open and self._open[stream.name][0] is stream:
                await self._close_stream(stream.name)

    async def _process(self, item: Item[Offered]) -> None:
        name = item.stream.name
        if self._open.get(name) != (item.stream, item.generation):
            await self._open_stream(item)
        self._last_frames[name] = item.index
        value = self._stage.process(
            Frame(item.value, name, item.index, item.time, item.timestamp, item.source)
        )
        if self._is_async:
            value = await value
        if not isinstance(value, self._classes):
            raise TypeError(f"process returned {type(value).__name__}, but must return {self._gives}")
        item.value = value

    async def _open_stream(self, item: Item[Offered]) -> None:
        name = item.stream.name
        if name in self._open:
            await self._close_stream(name)
        try:
            await _finish(self._stage.open_stream(name))
        except Exception as error:
            raise SourceError(f"open_stream raised {describe(error)}") from error
        self._open[name] = (item.stream, item.generation)

    async def _close_stream(self, name: str) -> None:
        (stream, _), last_frame = self._open.pop(name), self._last_frames.pop(name)
        try:
            returned = self._stage.close_stream(name)
            if events := _events_among(await returned if inspect.isawaitable(returned) else returned):
                stream.stage_events.setdefault(last_frame, []).extend(events)
        except Exception as error:
            failure = PipelineError(
                f"Stage {self.name!r} failed to close stream {name!r}: {describe(error)}."
            )
            failure.__cause__ = error
            stream.failure = stream.failure or failure

    async def _wind_up(self) -> None:
        for name in list(self._open):
            await self._close_stream(name)
        await _finish(self._stage.stop())


async def _finish(returned: Awaitable[None] | None) -> None:
    if inspect.isawaitable(returned):
        await returned


def _events_among(returned: object) -> list[Event]:
    """A stage may well return something else, such as what it popped from a dict."""
    values = returned if isinstance(returned, list | tuple | Generator) else [returned]
    return [each for each in values if isinstance(each, Event)]


def _run_without_a_loop(steps: Coroutine[Any, Any, None]) -> None:
    """A plain stage never suspends, so its steps run to their end at the first push."""
    try:
        steps.send(None)
    except StopIteration:
        return
    steps.close()
    raise TypeError("a method returned something to await, so `process` must be async")
