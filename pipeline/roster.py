"""A pipeline's streams: by name, whose turn it is to be open, and the news of their states."""

from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

import trio

from headrace.errors import UsageError
from headrace.log import get_logger
from headrace.pipeline.outbox import EventLog
from headrace.pipeline.statistics import StreamStatistics
from headrace.pipeline.stream import ENDED, Stream

log = get_logger(__name__)

ENDED_STREAMS_KEPT = 10_000

S = TypeVar("S", bound=Stream)


class Roster(Generic[S]):
    """At most `max_open` of the streams that take turns are open at once. The others are queued."""

    def __init__(self, max_open: int, failure_level: int) -> None:
        self.max_open, self._failure_level = max_open, failure_level
        self._streams: dict[str, S] = {}
        self._ended: deque[S] = deque()
        self._taking_turns = 0
        self.queued: dict[S, Callable[[], None]] = {}  # with what starts each
        self.open: dict[S, trio.CancelScope] = {}  # with the scope of its reading
        self.events = EventLog()
        self.active = 0

    @property
    def always_open(self) -> int:
        return len(self.open) - self._taking_turns

    @property
    def open_streams(self) -> int:
        """With those that are about to open."""
        return len(self.open) + min(len(self.queued), max(self.max_open - self._taking_turns, 0))

    @property
    def unfinished(self) -> list[S]:
        return [*self.open, *self.queued]

    def check_free(self, name: str) -> None:
        if name in self._streams and self._streams[name].state not in ENDED:
            raise UsageError(
                f"There is a stream named {name!r} already. Remove it first, or use another name."
            )

    def enrol(self, stream: S, start: Callable[[], None]) -> None:
        """`start` is called once it is the stream's turn."""
        self._streams[stream.name] = stream
        self.active += 1
        if stream.policy.takes_turns and self._taking_turns >= self.max_open:
            self.queued[stream] = start
        else:
            self._open(stream, start)

    def find(self, name: str) -> S:
        if (stream := self._streams.get(name)) is None:
            raise UsageError(f"There is no stream named {name!r}. See statistics().streams for the names.")
        return stream

    def publish(self, stream: Stream) -> None:
        self.events.publish(stream)
        if stream.state == "failed":
            log.log(self._failure_level, "stream failed", stream=stream.name, error=stream.error)
        if stream.state in ENDED:
            self.active -= 1
            self.events.changed.notify()

    def retire(self, stream: S) -> None:
        """The stream has ended, and the next in the queue gets its turn."""
        self.queued.pop(stream, None)
        if (reading := self.open.pop(stream, None)) is not None:
            reading.cancel()
            self._taking_turns -= stream.policy.takes_turns
        self.allow(self.max_open)
        self._ended.append(stream)
        if len(self._ended) > ENDED_STREAMS_KEPT:
            oldest = self._ended.popleft()
            if self._streams.get(oldest.name) is oldest:
                self.forget(oldest.name)

    def allow(self, max_open: int) -> None:
        self.max_open = max_open
        while self.queued and self._taking_turns < max_open:
            following = next(iter(self.queued))
            self._open(following, self.queued.pop(following))

    def forget(self, name: str) -> None:
        """From any thread, leave a stream whose end has been taken out of the statistics."""
        self._streams.pop(name, None)

    def statistics(self) -> dict[str, StreamStatistics]:
        return {name: stream.statistics() for name, stream in self._streams.copy().items()}

    def _open(self, stream: S, start: Callable[[], None]) -> None:
        self.open[stream] = trio.CancelScope()
        self._taking_turns += stream.policy.takes_turns
        start()
