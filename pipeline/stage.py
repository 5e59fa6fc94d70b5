"""The stage that a user writes, and the check of its ports."""

import inspect
import typing
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from types import UnionType
from typing import Any, Generic, TypeVar

import attrs

from headrace.errors import UsageError

In = TypeVar("In")
Out = TypeVar("Out")
Value = TypeVar("Value", covariant=True)
Port = tuple[type, ...]  # the classes that it takes or gives; empty if it does not say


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

    def close_stream(self, stream: str) -> Awaitable[None] | None:
        """Called once for each `open_stream`, after the last frame."""
        return None


def is_async(stage: Stage[Any, Any]) -> bool:
    return inspect.iscoroutinefunction(stage.process)


def ports(stage: Stage[Any, Any]) -> tuple[Port, Port]:
    for cls in type(stage).__mro__:
        for base in vars(cls).get("__orig_bases__", ()):
            if typing.get_origin(base) is Stage:
                takes, gives = typing.get_args(base)
                return _port(takes), _port(gives)
    return (), ()


def _port(annotation: object) -> Port:
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, UnionType):
        members = [_port(member) for member in typing.get_args(annotation)]
        return sum(members, ()) if all(members) else ()
    cls = origin or annotation
    # A protocol or a TypedDict cannot be checked by class.
    is_structural = getattr(cls, "_is_protocol", False) or typing.is_typeddict(cls)
    return (cls,) if isinstance(cls, type) and cls is not Any and not is_structural else ()


def port_name(port: Port) -> str:
    return " | ".join(cls.__name__ for cls in port)


def check_wiring(stages: Sequence[Stage[Any, Any]], first: str, last: str, value: type) -> None:
    """Check a chain of stages between `first`, which gives a `value`, and `last`, which takes one."""
    giver = first
    given: Port = (value,)
    for stage in stages:
        _check_stage(stage)
        takes, gives = ports(stage)
        _check_link(giver, given, f"stage {stage.name!r}", takes)
        giver, given = f"stage {stage.name!r}", gives
    _check_link(giver, given, last, (value,))


def _check_link(giver: str, given: Port, taker: str, taken: Port) -> None:
    if taken and not all(issubclass(cls, taken) for cls in given):
        raise UsageError(
            f"The stages do not fit: {giver} gives {port_name(given)}, but {taker} takes {port_name(taken)}. "
            "Change their order, or put a stage between them."
        )


def _check_stage(stage: object) -> None:
    if not isinstance(stage, Stage):
        raise UsageError(f"{stage!r} is not a stage. Pass an instance of a subclass of headrace.Stage.")
    hooks = (stage.start, stage.stop, stage.open_stream, stage.close_stream)
    if not is_async(stage) and any(map(inspect.iscoroutinefunction, hooks)):
        raise UsageError(f"Stage {stage.name!r} has async methods, so make its `process` async too.")
