"""Places streams on replicas, gathers their results, and moves the streams of one that is lost."""

import logging
from collections.abc import Sequence

import attrs
import trio

from headrace.errors import DeviceError, PipelineError, UsageError
from headrace.log import get_logger
from headrace.pipeline.loops import Signal
from headrace.pipeline.outbox import Outbox
from headrace.pipeline.roster import Roster
from headrace.pipeline.statistics import Statistics
from headrace.pipeline.stream import ENDED, Policy
from headrace.pipeline.supervisor import MAX_OPEN_STREAMS, MAX_STREAMS
from headrace.scaling.account import Account
from headrace.scaling.relay import Relay
from headrace.scaling.replica import Capacity, End, Order, Remove, Replica, Report, WorkerLost
from headrace.scaling.shard import REPORT_SECONDS
from headrace.stages.sources.source import Source

log = get_logger(__name__)

_UNREAD_RESULTS = 64  # above this no more are fetched, so the replicas fill up and hold back their sources
_RESTARTS_RENEWED_SECONDS = 60.0


@attrs.define(eq=False)
class Seat:
    """A replica, and what is known of it."""

    replica: Replica
    capacity: Capacity | None = None  # None unless it is open
    streams: dict[str, Account] = attrs.field(factory=dict)
    orders: list[Order] = attrs.field(factory=list)
    has_orders: Signal = attrs.field(factory=Signal)
    statistics: Statistics | None = None

    def tell(self, order: Order) -> None:
        self.orders.append(order)
        self.has_orders.notify()

    def has_room_for(self, name: str) -> bool:
        """A name is taken until the end of the stream that had it has been reported."""
        return self.capacity is not None and len(self.streams) < MAX_OPEN_STREAMS and name not in self.streams

    @property
    def load_with_one_more(self) -> float:
        assert self.capacity is not None
        return (len(self.streams) + 1) / self.capacity.frames_per_second


class Coordinator:
    """Stands where a single pipeline has its Supervisor, and keeps the same promises to other threads."""

    def __init__(self, replicas: Sequence[Replica], max_open: int, *, logs_failures: bool) -> None:
        self._seats = [Seat(replica) for replica in replicas]
        self._max_open = max_open
        self.roster = Roster[Account](logging.WARNING if logs_failures else logging.INFO)
        self.outbox, self.events = Outbox(_UNREAD_RESULTS, lambda: None), self.roster.events
        self.measured: dict[Replica, Capacity] = {}
        self._untried, self._hopeful, self._tried = set(self._seats), set(self._seats), Signal()
        self._queued: dict[Account, None] = {}
        self._open: dict[Account, trio.CancelScope] = {}
        self._homeless: dict[Account, None] = {}
        self._taking_turns = 0
        self._nursery: trio.Nursery | None = None

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Has started once every replica has opened or failed to."""
        try:
            async with trio.open_nursery() as self._nursery:
                for seat in self._seats:
                    self._nursery.start_soon(self._mind, seat)
                await self._tried.wait_until(lambda: not self._untried)
                task_status.started()
        finally:
            self._nursery = None
            for account in (*self._open, *self._queued):
                account.write_off()
                account.enter("stopped")

    @property
    def open_streams(self) -> int:
        return len(self._open)

    def add(self, name: str, source: Source, policy: Policy, relay: Relay | None) -> None:
        if self._nursery is None:
            raise PipelineError(f"Cannot add stream {name!r}: the pipeline has closed.")
        self.roster.check_free(name)
        room = MAX_OPEN_STREAMS * len(self._hopeful)
        is_full = not policy.takes_turns and len(self._open) - self._taking_turns >= room
        if is_full or len(self._open) + len(self._queued) >= MAX_STREAMS:
            raise UsageError(
                f"Too many streams: these devices or workers take {room} open at once, and {MAX_STREAMS} "
                "with the files that wait their turn. Use more of them."
            )
        account = Account(name, source, policy, relay, self.roster.publish)
        self.roster.enrol(account)
        self.outbox.expect_stream()
        if policy.takes_turns and self._taking_turns >= self._max_open:
            self._queued[account] = None
        else:
            self._start(account)

    def remove(self, name: str) -> None:
        account = self.roster.find(name)
        account.is_removed = True
        account.enter("removed")
        self.outbox.discard(account)
        if account in self._queued or account in self._homeless:
            self._conclude(account)
        for seat in self._seats:
            if seat.streams.get(name) is account:
                seat.tell(Remove(name))

    def statistics(self) -> Statistics:
        known = {seat.replica.name: seat.statistics for seat in self._seats if seat.statistics is not None}
        stages = [
            attrs.evolve(stage, name=f"{replica}/{stage.name}")
            for replica, statistics in known.items()
            for stage in statistics.stages.values()
        ]
        return Statistics(
            streams=self.roster.statistics(),
            stages={stage.name: stage for stage in stages},
            slots=sum(each.slots for each in known.values()),
            free_slots=sum(each.free_slots for each in known.values()),
            unread_results=len(self.outbox),
            recent_latencies=self.outbox.recent_latencies(),
        )

    def _start(self, account: Account) -> None:
        assert self._nursery is not None
        self._open[account], self._homeless[account] = trio.CancelScope(), None
        self._taking_turns += account.policy.takes_turns
        if account.relay is not None:
            self._nursery.start_soon(_pull, account.relay, self._open[account])
        self._place()

    def _place(self) -> None:
        for account in list(self._homeless):
            if seats := [seat for seat in self._seats if seat.has_room_for(account.name)]:
                seat = min(seats, key=lambda each: each.load_with_one_more)
                del self._homeless[account]
                seat.streams[account.name] = account
                seat.tell(account.order())
                log.debug("stream placed", stream=account.name, on=seat.replica.name)

    def _conclude(self, account: Account) -> None:
        account.write_off()
        account.enter("failed" if account.failure else "finished")
        self._queued.pop(account, None)
        self._homeless.pop(account, None)
        if (pulling := self._open.pop(account, None)) is not None:
            pulling.cancel()
            self._taking_turns -= account.policy.takes_turns
        self.outbox.put([account])
        if self._queued and self._taking_turns < self._max_open:
            del self._queued[following := next(iter(self._queued))]
            self._start(following)
        self.roster.retire(account)

    async def _mind(self, seat: Seat) -> None:
        replica, restarts = seat.replica, 0
        while True:
            began = trio.current_time()
            try:
                loss = await self._serve(seat)
                has_worked, seat.capacity = seat.capacity is not None, None
                restarts = 1 if trio.current_time() - began > _RESTARTS_RENEWED_SECONDS else restarts + 1
                if not has_worked or restarts > replica.restarts:
                    self._hopeful.remove(seat)
                if not self._hopeful:
                    raise loss
                self._evacuate(seat, loss)
            finally:
                with trio.CancelScope(shield=True):
                    await replica.close()
            if seat not in self._hopeful:
                return

    async def _serve(self, seat: Seat) -> BaseException:
        """Returns why the replica was lost. Any other error is one that every replica would meet."""
        try:
            seat.capacity = await seat.replica.open()
        except (DeviceError, WorkerLost) as error:
            return error
        log.info(
            "capacity", of=seat.replica.name, frames_per_second=round(seat.capacity.frames_per_second, 1)
        )
        self.measured[seat.replica] = seat.capacity
        self._note_try(seat)
        self._place()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_send_orders, seat)
            ending = await self._gather(seat)
            nursery.cancel_scope.cancel()
        if not isinstance(ending, DeviceError | WorkerLost):
            raise ending
        return ending

    def _note_try(self, seat: Seat) -> None:
        self._untried.discard(seat)
        self._tried.notify()

    async def _gather(self, seat: Seat) -> BaseException:
        while True:
            with trio.move_on_after(REPORT_SECONDS) as waiting:
                await self.outbox.wait_for_room()
            try:
                report = await seat.replica.report(with_results=not waiting.cancelled_caught)
            except WorkerLost as error:
                return error
            self._file(seat, report)
            if report.error is not None:
                return report.error
            del report  # an idle pipeline holds no results
            await trio.lowlevel.checkpoint()

    def _file(self, seat: Seat, report: Report) -> None:
        streams = seat.streams
        seat.statistics = report.statistics or seat.statistics
        for event in report.events:
            if event.stream in streams and event.state not in ENDED:
                streams[event.stream].trouble = event.error or streams[event.stream].trouble
                streams[event.stream].enter(event.state)
        items = []
        for name, latency, result in report.results:
            item = streams[name].accept(result, latency)
            if item.stream.is_removed:
                item.stream.count_lost(item)
            else:
                items.append(item)
        for name, bookmark in report.bookmarks.items():
            streams[name].mark(bookmark)
        for progress in report.progress:
            streams[progress.name].update(progress)
        if items:
            self.outbox.put(items)
        for end in report.ends:
            self._end(streams.pop(end.statistics.name), end)

    def _end(self, account: Account, end: End) -> None:
        account.update(end.statistics)
        account.failure = end.failure
        if end.statistics.state == "finished" and account.relay is None:
            account.total = account.received
        self._conclude(account)
        self._place()

    def _evacuate(self, seat: Seat, loss: BaseException) -> None:
        accounts, seat.streams, seat.orders = list(seat.streams.values()), {}, []
        log.warning("lost", what=seat.replica.name, streams_moved=len(accounts), error=str(loss))
        for account in accounts:
            if account.is_removed:
                self._conclude(account)
            else:
                account.move(f"It was moved from {seat.replica.name}. {loss}")
                self._homeless[account] = None
        self._note_try(seat)
        self._place()


async def _pull(relay: Relay, scope: trio.CancelScope) -> None:
    with scope:
        await relay.pull()


async def _send_orders(seat: Seat) -> None:
    while True:
        await seat.has_orders.wait_until(lambda: seat.orders)
        orders, seat.orders = seat.orders, []
        await seat.replica.obey(orders)
