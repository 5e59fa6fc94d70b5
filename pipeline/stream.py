"""One stream: its state, and the account of every frame that it has had."""

import math
import time
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import attrs

from headrace.pipeline.events import Event
from headrace.pipeline.statistics import Counts, DropReason, StreamState, StreamStatistics

ENDED: tuple[StreamState, ...] = ("finished", "failed", "removed", "stopped")
# How long a frame may wait for its batch to fill. Launches cost the same for any batch, so this saves CPU.
BATCH_WAIT = 0.005


@attrs.frozen(kw_only=True)
class Policy:
    """How a stream is admitted and supervised."""

    live: bool = False  # only the newest frame waits; otherwise all do, and the source runs out of leases
    weight: float = 1.0
    max_in_flight: float = math.inf
    max_age: float = math.inf
    batch_wait: float = BATCH_WAIT
    timeout: float = math.inf  # of silence, before the connection is given up
    retries: float = 0  # failed attempts in a row to put up with
    takes_turns: bool = False  # it will end by itself, so it can wait until fewer such streams are open
    keeps_last: bool = False  # each result waits for the next, so that the last can bring the end's events
    is_sequence: bool = True  # false for unrelated pictures, between which nothing may be remembered


class Stream:
    """Lives on the pipeline's thread. Other threads may read it, and the outbox counts deliveries."""

    def __init__(self, name: str, source: str, policy: Policy, on_state: Callable[["Stream"], None]) -> None:
        self.name, self.source, self.policy, self._on_state = name, source, policy, on_state
        self.state: StreamState = "queued"
        self._since = time.time()
        self.last_wanted = math.inf  # later frames are dropped wherever they are
        self.is_removed, self.is_capped = False, policy.max_in_flight < math.inf
        self.received = self.delivered = self.skipped = self.failed = 0
        self.damaged = self.reconnects = 0
        self.dropped: Counter[DropReason] = Counter()
        self.admitted = self.lost_after_admission = 0
        self.latency_seconds = 0.0
        self.cost = 1.0  # the model's time that one of its frames takes, as a multiple of an ordinary frame's
        self.total: int | None = None
        self.decoder: str | None = None
        self.trouble: str | None = None
        self.failure: Exception | None = None
        self.counts: Counts = {}
        self.stage_events: dict[int, list[Event]] = {}  # from `close_stream`, by the frame that they follow
        self.unread_events: tuple[Event, ...] = ()  # of results that were thrown away
        self.closing_events: tuple[Event, ...] = ()  # that its end gave rise to
        self.is_released = False
        # What the steps remember of it: taken out at its first frame here, and put in again if it moves on.
        self.carried: dict[Hashable, Any] = {}
        self.clock_lead = 0.0  # seconds by which its frames' times were put forward, to go on from elsewhere

    @property
    def is_moving(self) -> bool:
        """Its end here is no end, as another pipeline will go on with it."""
        return self.is_released and self.failure is None and not self.is_removed

    def take_stage_events(self, before: float) -> list[Event]:
        """Stages' threads may add more meanwhile, after later frames."""
        due = [frame for frame in sorted(self.stage_events.copy()) if frame < before]
        return [event for frame in due for event in self.stage_events.pop(frame)]

    @property
    def last_events(self) -> tuple[Event, ...]:
        return self.unread_events + self.closing_events

    def count_lost(self, *, has_failed: bool = False) -> None:
        """Count an admitted frame that will not be delivered."""
        self.lost_after_admission += 1
        if has_failed:
            self.failed += 1
        else:
            self.dropped["ended"] += 1

    @property
    def past_admission(self) -> int:
        return self.admitted - self.delivered - self.lost_after_admission

    @property
    def room(self) -> float:
        """How many more of its frames may be admitted now."""
        return self.policy.max_in_flight - self.admitted + self.delivered + self.lost_after_admission

    def enter(self, state: StreamState) -> None:
        if self.state != state and self.state not in ENDED:
            self._since, self.state = time.time(), state
            self._on_state(self)

    @property
    def error(self) -> str | None:
        return self.trouble if self.failure is None else str(self.failure)

    def statistics(self) -> StreamStatistics:
        # A frame is counted in before it is counted out, so in this order no lock is needed.
        state, by_reason = (
            self.state,
            {reason: count for reason, count in dict(self.dropped).items() if count},
        )
        delivered, skipped, failed = self.delivered, self.skipped, self.failed
        dropped, received = sum(by_reason.values()), self.received
        return StreamStatistics(
            name=self.name,
            source=self.source,
            state=state,
            received=received,
            delivered=delivered,
            skipped=skipped,
            dropped=dropped,
            failed=failed,
            in_flight=received - delivered - skipped - dropped - failed,
            dropped_by_reason=by_reason,
            damaged=self.damaged,
            reconnects=self.reconnects,
            latency_seconds=self.latency_seconds,
            total=self.total,
            decoder=self.decoder,
            error=self.error,
            counts={name: dict(own) for name, own in self.counts.items()},
            last_events=self.last_events,
            since=self._since,
        )
