"""One stream: the frames that wait for admission, and the account of every frame it has had."""

import math
import operator
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol

import attrs
import trio

from headrace.errors import SourceError
from headrace.pipeline.statistics import DropReason, StreamState, StreamStatistics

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


class Lender(Protocol):
    """Lends a source's frames their memory. A source with all its leases out must wait."""

    def take_back(self, leases: list[int]) -> None: ...


@attrs.define(eq=False)
class Item:
    """One frame on its way. Once admitted it reaches the end, with a value or with an error."""

    stream: "Stream"
    original: Any  # what the source offered: valid for as long as the item is in a stage
    index: int
    time: float
    timestamp: float | None
    source: str
    lender: Lender
    lease: int
    generation: int = 0
    arrived: float = 0.0
    latency: float = 0.0  # from its arrival until it was ready for the consumer
    value: Any = None  # what the last stage made of it
    error: Exception | None = None

    @property
    def is_wanted(self) -> bool:
        return self.error is None and self.index <= self.stream.last_wanted

    def twin(self) -> "Item":
        """The same frame for one branch of a fork. The lease stays with this one."""
        return Item(*_FIELDS_OF(self))

    def fail(self, error: Exception) -> None:
        self.error = error
        if isinstance(error, SourceError):
            self.stream.last_wanted = min(self.stream.last_wanted, self.index)


_FIELDS_OF = operator.attrgetter(*attrs.fields_dict(Item))


def release(items: Iterable[Item]) -> None:
    """Give back the items' leases, with one call for each lender."""
    leases: defaultdict[Lender, list[int]] = defaultdict(list)
    for item in items:
        leases[item.lender].append(item.lease)
        item.original = None
    for lender, returned in leases.items():
        lender.take_back(returned)


class Stream:
    """Lives on the pipeline's thread. Other threads may read it, and the outbox counts deliveries."""

    def __init__(
        self,
        name: str,
        source: str,
        policy: Policy,
        on_offer: Callable[["Stream"], None],
        on_state: Callable[["Stream"], None],
    ) -> None:
        self.name, self.source, self.policy = name, source, policy
        self._on_offer, self._on_state = on_offer, on_state
        self.state: StreamState = "queued"
        self.waiting: deque[Item] = deque()
        self.generation = 0  # a new one starts wherever the video is not continuous
        self.last_wanted = math.inf  # later frames are dropped wherever they are
        self.is_exhausted = False  # its reader has returned
        self.is_removed = False
        self.turn = 0.0  # its place in the batcher's fair order
        self.signs_of_life = 0
        self.received = self.delivered = self.skipped = self.failed = 0
        self.damaged = self.reconnects = 0
        self._dropped: Counter[DropReason] = Counter()
        self.admitted = self.lost_after_admission = 0
        self.latency_seconds = 0.0
        self.total: int | None = None
        self.decoder: str | None = None
        self.trouble: str | None = None
        self.failure: Exception | None = None

    def offer(self, item: Item) -> None:
        item.generation, item.arrived, item.value = self.generation, trio.current_time(), item.original
        self._receive(1)
        if self.policy.live and self.waiting:
            self.drop_waiting("replaced")
        self.waiting.append(item)
        self._on_offer(self)

    def skip(self, count: int) -> None:
        """Count frames that the source left out on purpose."""
        self._receive(count)
        self.skipped += count

    def lose(self, trouble: str) -> None:
        """Count a frame that the source could not make whole."""
        self.received += 1
        self.failed += 1
        self.signs_of_life += 1
        self.trouble = trouble

    def _receive(self, count: int) -> None:
        self.received += count
        self.signs_of_life += 1
        if self.state != "running":
            self.enter("running")

    def drop_waiting(self, reason: DropReason) -> None:
        release(self.waiting)
        self.count_dropped(reason, len(self.waiting))
        self.waiting.clear()

    def count_dropped(self, reason: DropReason, count: int) -> None:
        if count:
            self._dropped[reason] += count

    def count_lost(self, item: Item) -> None:
        """Count an admitted frame that will not be delivered."""
        self.lost_after_admission += 1
        if item.error is None:
            self.count_dropped("ended", 1)
        else:
            self.failed += 1

    @property
    def past_admission(self) -> int:
        return self.admitted - self.delivered - self.lost_after_admission

    @property
    def room(self) -> float:
        """How many more of its frames may be admitted now."""
        return self.policy.max_in_flight - self.past_admission

    def enter(self, state: StreamState) -> None:
        if self.state != state and self.state not in ENDED:
            self.state = state
            self._on_state(self)

    @property
    def error(self) -> str | None:
        return self.trouble if self.failure is None else str(self.failure)

    def statistics(self) -> StreamStatistics:
        # A frame is counted in before it is counted out, so in this order no lock is needed.
        state, by_reason = self.state, dict(self._dropped)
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
        )
