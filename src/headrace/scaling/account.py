"""A stream as the consumer sees it: one account, however many replicas it has stayed on."""

import pickle
import time
from collections import Counter
from collections.abc import Callable

import attrs

from headrace.pipeline.outbox import Delivery
from headrace.pipeline.statistics import DropReason, StreamStatistics
from headrace.pipeline.stream import Policy, Stream
from headrace.scaling.ledger import Ledger
from headrace.scaling.relay import Relay
from headrace.scaling.replica import Add, Digest, End
from headrace.stages.results.result import Result
from headrace.stages.sources.cursor import START, Bookmark
from headrace.stages.sources.source import Source
from headrace.stages.steps.reports import LostTracks

_COUNTERS = ("skipped", "failed", "damaged", "reconnects")
_USUAL_FPS = 25.0
_DEMANDS_REMEMBERED = 10


class Account(Stream):
    def __init__(
        self,
        name: str,
        source: Source,
        policy: Policy,
        relay: Relay | None,
        on_state: Callable[[Stream], None],
        *,
        has_tracker: bool,
    ) -> None:
        super().__init__(name, source.label, policy, on_state)
        self.settings, self.relay = source, relay
        self._reading = relay or source.location  # now, in case the program changes its folder
        self._bookmark, self._marked_at = START, time.monotonic()
        self.ledger, self._has_tracker = Ledger(self, source.zones, has_tracker=has_tracker), has_tracker
        self._baggage: bytes | None = None  # from its last replica, until the next has given a result
        # The work that it offers in a second. A lossless stream has no pace, and takes what is left over.
        self.demand = min(source.fps or _USUAL_FPS, _USUAL_FPS) if policy.live else 0.0
        self._demands_seen = 0
        self._begin_stay()

    def _begin_stay(self) -> None:
        self._before = super().statistics()
        self._dropped_in_stay = Counter[DropReason]()

    @property
    def is_camera(self) -> bool:
        """What it sends while nobody is connected is lost."""
        return self._bookmark.is_recording is False

    def order(self) -> Add:
        bookmark = self._bookmark._replace(age=time.monotonic() - self._marked_at)
        baggage = self._baggage
        if baggage is None and self._has_tracker and (lost := self.ledger.tracks.lost).highest_id:
            baggage = pickle.dumps((0, {LostTracks: lost}))
        return Add(self.name, self.settings, self._reading, bookmark, baggage)

    def observe(self, demand: float) -> None:
        self._demands_seen = min(self._demands_seen + 1, _DEMANDS_REMEMBERED)
        self.demand += (demand - self.demand) / self._demands_seen

    def accept(self, frame: int, time: float, latency: float, result: object) -> Delivery:
        """Of a frame that `admit` has counted."""
        if isinstance(result, Result):
            result = self.ledger.enter(result)
        return Delivery(self, frame, time, latency, result)

    def accept_digest(self, digest: Digest) -> list[Delivery]:
        """Its events, if it has any, as one of its frames."""
        self.admit(digest.frames)
        if not (events := self.ledger.enter_digest(digest)):
            return []
        return [Delivery(self, 0, digest.time, digest.latency_seconds / digest.frames, Result(events=events))]

    def admit(self, frames: int) -> None:
        self.admitted += frames
        self.received, self._baggage = max(self.received, self._settled()), None

    def mark(self, bookmark: Bookmark) -> None:
        self._bookmark, self._marked_at = bookmark, time.monotonic() - bookmark.age

    def update(self, stay: StreamStatistics) -> None:
        """`stay` counts from when the stream came to its present replica."""
        self.received = max(self.received, self._before.received + stay.received)
        for counter in _COUNTERS:
            setattr(self, counter, getattr(self._before, counter) + getattr(stay, counter))
        for reason, count in stay.dropped_by_reason.items():
            self.dropped[reason] += count - self._dropped_in_stay[reason]
            self._dropped_in_stay[reason] = count
        self.total, self.decoder = stay.total or self.total, stay.decoder or self.decoder
        self.trouble = stay.error or self.trouble

    def hand_over(self, end: End) -> None:
        """Close the books on a replica that has released the stream, and has settled its every frame."""
        assert end.onward is not None
        self.update(end.statistics)
        self.ledger.hand_over(end.statistics)
        bookmark, self._baggage = end.onward
        self.mark(bookmark)
        self._begin_stay()

    def evacuate(self, why: str) -> None:
        """Close the books on a replica that is gone."""
        if self.policy.live or self.settings.is_endless:
            self.write_off()
        else:  # whatever follows the last result will be read again, and counted then
            self.dropped -= self._dropped_in_stay
            if self.relay is None:
                passed_over = self._bookmark.position.frame - self.admitted
                self.failed = min(self.failed, passed_over)
                self.skipped = passed_over - self.failed
            self.received = self._settled()
        if self._baggage is None:
            self.ledger.break_off()
        self.reconnects += 1
        self.trouble = why
        self._begin_stay()
        self.enter("reconnecting")

    def write_off(self) -> None:
        """Count the frames that are still in a replica as dropped."""
        self.dropped["ended"] += self.received - self._settled()

    def _settled(self) -> int:
        """Frames that are no longer in any replica."""
        dropped = sum(self.dropped.values()) - self.lost_after_admission
        return self.admitted + self.skipped + self.failed + dropped

    def statistics(self) -> StreamStatistics:
        own = super().statistics()
        if self.relay is None:
            return own
        skipped, failed = self.relay.intake.skipped, self.relay.intake.failed
        return attrs.evolve(
            own,
            received=own.received + skipped + failed,
            skipped=own.skipped + skipped,
            failed=own.failed + failed,
            error=own.error or self.relay.intake.trouble,
        )
