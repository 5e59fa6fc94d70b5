"""The stage that a user writes."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterable
from typing import Any, Generic, TypeVar

import attrs

from headrace.errors import UsageError
from headrace.pipeline.events import Event

In = TypeVar("In")
Out = TypeVar("Out")
Value = TypeVar("Value", covariant=True)


@attrs.frozen
class Frame(Generic[Value]):
    """What the previous stage made of one frame, and which frame that is."""

    value: Value
    stream: str
    index: int
    time: float
    timestamp: float | None = None
    source: str = ""


class Stage(ABC, Generic[In, Out]):
    """One step for every frame. Subclass `Stage[In, Out]` and write `process`.

    A stage gets one call at a time, and each stream's frames in order. If `process` is a plain function,
    all methods run on a thread of the stage's own. If it is async, they run on the event loop that opened
    the pipeline, and any of them may be async.
    """

    @property
    def name(self) -> str:
        return type(self).__name__

    @abstractmethod
    def process(self, frame: Frame[In]) -> Out | Awaitable[Out]:
        """An exception costs this frame only. A SourceError ends the frame's stream."""

    def start(self) -> Awaitable[None] | None:
        """Called before the first frame, and again when the stage is restarted."""
        return None

    def stop(self) -> Awaitable[None] | None:
        """Called before a restart, and when the pipeline closes."""
        return None

    def open_stream(self, stream: str) -> Awaitable[None] | None:
        """Called before a stream's first frame, and again after it has reconnected."""
        return None

    def close_stream(self, stream: str) -> Awaitable[Iterable[Event] | None] | Iterable[Event] | None:
        """Called once for each `open_stream`, after the last frame. It may return a list of last events."""
        return None


def is_async(stage: Stage[Any, Any]) -> bool:
    return inspect.iscoroutinefunction(stage.process)


def closes_streams(stage: Stage[Any, Any]) -> bool:
    return type(stage).close_stream is not Stage.close_stream


def check_stage(stage: object) -> None:
    if not isinstance(stage, Stage):
        raise UsageError(f"{stage!r} is not a stage. Pass an instance of a subclass of headrace.Stage.")
    hooks = (stage.start, stage.stop, stage.open_stream, stage.close_stream)
    if not is_async(stage) and any(map(inspect.iscoroutinefunction, hooks)):
        raise UsageError(f"Stage {stage.name!r} has async methods, so make its `process` async too.")
