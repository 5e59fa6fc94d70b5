"""A stream as the consumer sees it: one account, however many replicas it has stayed on."""

import time
from collections import Counter
from collections.abc import Callable

import attrs

from headrace.pipeline.outbox import Delivery
from headrace.pipeline.statistics import DropReason, StreamStatistics
from headrace.pipeline.stream import Policy, Stream
from headrace.scaling.ledger import Ledger
from headrace.scaling.relay import Relay
from headrace.scaling.replica import Add
from headrace.stages.results.result import Result
from headrace.stages.sources.cursor import START, Bookmark
from headrace.stages.sources.source import Source

_COUNTERS = ("skipped", "failed", "damaged", "reconnects")


class Account(Stream):
    def __init__(
        self,
        name: str,
        source: Source,
        policy: Policy,
        relay: Relay | None,
        on_state: Callable[[Stream], None],
    ) -> None:
        super().__init__(name, source.label, policy, on_state)
        self.settings, self.relay = source, relay
        self._reading = relay or source.location  # now, in case the program changes its folder
        self._bookmark, self._marked_at = START, time.monotonic()
        self.ledger = Ledger(self, source.zones)
        self._begin_stay()

    def _begin_stay(self) -> None:
        self._before = super().statistics()
        self._dropped_in_stay = Counter[DropReason]()

    def order(self) -> Add:
        bookmark = self._bookmark._replace(age=time.monotonic() - self._marked_at)
        return Add(self.name, self.settings, self._reading, bookmark)

    def accept(self, frame: int, time: float, latency: float, result: object) -> Delivery:
        self.admitted += 1
        self.received = max(self.received, self._settled())
        if isinstance(result, Result):
            result = self.ledger.enter(result)
        return Delivery(self, frame, time, latency, result)

    def mark(self, bookmark: Bookmark) -> None:
        self._bookmark, self._marked_at = bookmark, time.monotonic()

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

    def move(self, why: str) -> None:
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
