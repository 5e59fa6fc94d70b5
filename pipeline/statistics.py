"""Frozen records of what a pipeline has done."""

from collections.abc import Mapping, Sequence
from typing import Literal

import attrs

from headrace.pipeline.events import Event

StreamState = Literal[
    "queued", "connecting", "running", "reconnecting", "finished", "failed", "removed", "stopped"
]
DropReason = Literal["replaced", "stale", "ended"]
# By name. A zone has "inside", "entered", "exited" and the "seconds" of ended visits; a line "in" and "out".
Counts = Mapping[str, Mapping[str, float]]


@attrs.frozen(kw_only=True)
class StreamStatistics:
    """At every moment, received = delivered + skipped + dropped + failed + in_flight."""

    name: str
    source: str
    state: StreamState
    received: int
    delivered: int
    skipped: int
    dropped: int
    failed: int
    in_flight: int
    dropped_by_reason: Mapping[DropReason, int]
    damaged: int  # packets
    reconnects: int
    latency_seconds: float  # summed over delivered frames: from arrival until ready for the consumer
    total: int | None  # frames expected, where the source says
    decoder: str | None
    error: str | None  # why it failed, or else its latest trouble
    counts: Counts = attrs.field(factory=dict)  # of its zones and lines
    last_events: tuple[Event, ...] = ()  # those that no result brought, once the stream has ended
    since: float = attrs.field(default=0.0, eq=False)  # Unix time at which it entered its state


@attrs.frozen(kw_only=True)
class StageStatistics:
    name: str
    queued: int  # batches waiting in front of it
    batches: int
    frames: int
    failed: int
    restarts: int
    busy_seconds: float  # on the host: a stage on the device only enqueues


@attrs.frozen(kw_only=True)
class Statistics:
    streams: Mapping[str, StreamStatistics]
    stages: Mapping[str, StageStatistics]  # in the order that frames pass them
    slots: int
    free_slots: int
    unread_results: int
    # Seconds from arrival until ready for the consumer, for the latest frames of all streams.
    recent_latencies: Sequence[float] = attrs.field(default=(), repr=False)


@attrs.frozen
class StreamEvent:
    """A stream has entered a state."""

    stream: str
    state: StreamState
    error: str | None
    timestamp: float  # Unix time
