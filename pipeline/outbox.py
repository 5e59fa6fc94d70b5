"""What leaves the pipeline for other threads: results, and the states of streams."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

import attrs

from headrace.pipeline.events import events_of, is_eventful
from headrace.pipeline.loops import Signal
from headrace.pipeline.statistics import StreamEvent
from headrace.pipeline.stream import Stream

EVENTS_KEPT = 1024
LATENCIES_KEPT = 4096


@attrs.define(eq=False)
class Delivery:
    """What the last stage made of a frame."""

    stream: Stream
    frame: int
    time: float
    latency: float  # from its arrival until it was ready for the consumer
    value: object

    def throw_away(self) -> None:
        self.stream.count_lost()
        self.stream.unread_events += events_of(self.value)


class Outbox:
    """Results in order, and each stream's end after its last. A frame is delivered when it is taken."""

    def __init__(self, capacity: int, wake_batcher: Callable[[], object]) -> None:
        self._capacity, self._wake_batcher = capacity, wake_batcher
        self._entries: deque[Delivery | Stream] = deque()
        self._lock = threading.Lock()
        self._latencies: deque[float] = deque(maxlen=LATENCIES_KEPT)
        self._emptied = Signal()
        self.changed = Signal()
        self.streams_left: dict[Stream, None] = {}  # whose end has not been taken
        self._kept: dict[Stream, Delivery] = {}
        self.is_overfull = False  # as it may be, to let an answer to `predict` through

    def __len__(self) -> int:
        return len(self._entries)

    def recent_latencies(self) -> tuple[float, ...]:
        with self._lock:
            return tuple(self._latencies)

    def expect_stream(self, stream: Stream) -> None:
        with self._lock:
            self.streams_left[stream] = None

    async def wait_for_room(self, unless: Callable[[], object] = bool) -> None:
        await self._emptied.wait_until(lambda: len(self._entries) < self._capacity or unless())

    def wake(self) -> None:
        """The `unless` of a wait may have come true."""
        self._emptied.notify()

    def put(self, entries: Iterable[Delivery | Stream]) -> None:
        with self._lock:
            for entry in entries:
                if isinstance(entry, Stream):
                    self._entries.extend([*self._release_last(entry), entry])
                elif not entry.stream.policy.keeps_last:
                    self._entries.append(entry)
                else:
                    if entry.stream in self._kept:
                        self._entries.append(self._kept[entry.stream])
                    self._kept[entry.stream] = entry
            self.is_overfull |= len(self._entries) >= 2 * self._capacity
        self.changed.notify()

    def _release_last(self, stream: Stream) -> list[Delivery]:
        if (last := self._kept.pop(stream, None)) is None:
            return []
        if stream.closing_events and is_eventful(last.value):
            last.value, stream.closing_events = last.value._closed_by(stream.closing_events), ()
        return [last]

    def take(self) -> Delivery | Stream | None:
        """From any thread. A stream stands for its end."""
        with self._lock:
            if not self._entries:
                return None
            entry, was_held = self._entries.popleft(), False
            if isinstance(entry, Delivery):
                stream, latency = entry.stream, entry.latency
                was_held = stream.is_capped and stream.room <= 0
                stream.delivered += 1
                stream.latency_seconds += latency
                self._latencies.append(latency)
            else:
                self.streams_left.pop(entry, None)
            # Waking the pipeline for every result would cost more than the result.
            has_got_room = len(self._entries) == self._capacity // 2
            if has_got_room and self.is_overfull:
                was_held, self.is_overfull = True, False
        if was_held:
            self._wake_batcher()
        if has_got_room:
            self._emptied.notify()
        if not self.streams_left:
            self.changed.notify()
        return entry

    def count_unsent(self, stream: Stream, frames: int, latency_seconds: float) -> None:
        """Frames that were delivered elsewhere."""
        with self._lock:
            stream.delivered += frames
            stream.latency_seconds += latency_seconds

    def discard(self, stream: Stream | None = None) -> None:
        """Drop the unread results of one stream, or of all. Their events are kept."""
        with self._lock:
            entries, self._entries = self._entries, deque()
            entries += [self._kept.pop(each) for each in list(self._kept) if stream in (None, each)]
            for entry in entries:
                if isinstance(entry, Delivery) and stream in (None, entry.stream):
                    entry.throw_away()
                else:
                    self._entries.append(entry)
            self.is_overfull &= len(self._entries) >= self._capacity
        self._emptied.notify()

    def abandon(self) -> list[Stream]:
        """Once the pipeline has closed: the streams whose ends nobody has taken, each only once."""
        with self._lock:
            streams, self.streams_left = list(self.streams_left), {}
            return streams


class EventLog:
    """The latest changes of state. A reader that falls behind misses the oldest, and holds nothing up."""

    def __init__(self) -> None:
        self._events: deque[StreamEvent] = deque(maxlen=EVENTS_KEPT)
        self._lock = threading.Lock()
        self.count = 0
        self.changed = Signal()

    def publish(self, stream: Stream) -> None:
        error = stream.error if stream.state in ("reconnecting", "failed") else None
        with self._lock:
            self._events.append(StreamEvent(stream.name, stream.state, error, time.time()))
            self.count += 1
        self.changed.notify()

    def since(self, seen: int) -> tuple[list[StreamEvent], int]:
        """The events after the first `seen`, and the new count."""
        with self._lock:
            fresh = min(self.count - seen, len(self._events))
            return [self._events[-back] for back in range(fresh, 0, -1)], self.count
