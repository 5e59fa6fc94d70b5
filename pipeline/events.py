"""Something that has happened in a stream."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, Self, TypeGuard

import attrs

from headrace.checks import is_number, refusal
from headrace.plain import plain


@attrs.frozen
class Event:
    """`kind` is "enter", "exit" (with the `seconds` inside), "cross" (with a `direction`) or your own.

    `time` is presentation time, and may lie before the frame whose result brings the event. The pipeline
    fills in `stream`, `timestamp` and `clip`.
    """

    kind: str
    name: str = ""  # of the zone or line
    track_id: int | None = None
    label: str | None = None
    time: float = attrs.field(kw_only=True)
    seconds: float | None = attrs.field(default=None, kw_only=True)
    direction: str | None = attrs.field(default=None, kw_only=True)
    value: Any = attrs.field(default=None, hash=False, kw_only=True)
    stream: str = attrs.field(default="", kw_only=True)
    timestamp: float | None = attrs.field(default=None, kw_only=True)  # Unix time; None for files
    clip: str | None = attrs.field(default=None, kw_only=True)  # the path of its video

    def __attrs_post_init__(self) -> None:
        if not (isinstance(self.kind, str) and self.kind):
            raise refusal("An event's kind", self.kind, "a word, such as 'crowd'")
        if not isinstance(self.name, str):
            raise refusal("An event's name", self.name, "text")
        is_real = type(self.time) is float or is_number(self.time, -math.inf, math.inf)  # the first is quick
        if not (is_real and math.isfinite(self.time)):
            raise refusal("An event's time", self.time, "seconds of the video, such as frame.time")

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts, without the fields that are None."""
        fields = attrs.asdict(self, recurse=False)
        return {name: plain(value) for name, value in fields.items() if value is not None}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`. Keys that it does not know are passed over."""
        return cls(**{name: data[name] for name in attrs.fields_dict(cls) if name in data})


class Eventful(Protocol):
    """A value that brings events: a Result, of which the actors know nothing else."""

    @property
    def events(self) -> tuple[Event, ...]: ...

    def _closed_by(self, events: tuple[Event, ...]) -> Self:
        """The same as its stream's last, which also brings the events of the stream's end."""


def is_eventful(value: object) -> TypeGuard[Eventful]:
    return hasattr(value, "_closed_by")


def events_of(value: object) -> tuple[Event, ...]:
    return value.events if is_eventful(value) else ()


def stamped(event: Event, stream: str, time: float, timestamp: float | None) -> Event:
    """With its stream, and with a timestamp that goes by a frame's `time` and `timestamp`."""
    if event.stream == stream and (event.timestamp is not None or timestamp is None):
        return event
    if event.timestamp is not None or timestamp is None:
        return attrs.evolve(event, stream=stream)
    return attrs.evolve(event, stream=stream, timestamp=timestamp + (event.time - time))


def as_events(items: Iterable[Event]) -> tuple[Event, ...]:
    if isinstance(items, Iterable):
        events = tuple(items)
        if all(isinstance(each, Event) for each in events):
            return events
    raise refusal("events", items, "a list of headrace.Event")
