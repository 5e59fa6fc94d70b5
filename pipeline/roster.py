"""A pipeline's streams by name, and the news of their states."""

from collections import deque
from typing import Generic, TypeVar

from headrace.errors import UsageError
from headrace.log import get_logger
from headrace.pipeline.outbox import EventLog
from headrace.pipeline.statistics import StreamStatistics
from headrace.pipeline.stream import ENDED, Stream

log = get_logger(__name__)

ENDED_STREAMS_KEPT = 10_000

S = TypeVar("S", bound=Stream)


class Roster(Generic[S]):
    def __init__(self, failure_level: int) -> None:
        self._failure_level = failure_level
        self._streams: dict[str, S] = {}
        self._ended: deque[S] = deque()
        self.events = EventLog()
        self.active = 0

    def check_free(self, name: str) -> None:
        if name in self._streams and self._streams[name].state not in ENDED:
            raise UsageError(
                f"There is a stream named {name!r} already. Remove it first, or use another name."
            )

    def enrol(self, stream: S) -> None:
        self._streams[stream.name] = stream
        self.active += 1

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
        self._ended.append(stream)
        if len(self._ended) > ENDED_STREAMS_KEPT:
            oldest = self._ended.popleft()
            if self._streams.get(oldest.name) is oldest:
                self.forget(oldest.name)

    def forget(self, name: str) -> None:
        """From any thread, leave a stream whose end has been taken out of the statistics."""
        self._streams.pop(name, None)

    def statistics(self) -> dict[str, StreamStatistics]:
        return {name: stream.statistics() for name, stream in self._streams.copy().items()}
