"""Places streams on replicas, gathers their results, and moves the streams of one that is lost."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Collection, Sequence
from typing import TYPE_CHECKING

import attrs
import trio

from headrace.errors import DeviceError, PipelineError, UsageError
from headrace.log import get_logger
from headrace.pipeline.actor import first_of
from headrace.pipeline.loops import Call, Loop, Signal, TrioLoop
from headrace.pipeline.outbox import Outbox
from headrace.pipeline.requests import CLOSED, check_room
from headrace.pipeline.roster import Roster
from headrace.pipeline.statistics import Statistics
from headrace.pipeline.stream import ENDED
from headrace.pipeline.supervisor import MAX_OPEN_STREAMS, MAX_STREAMS
from headrace.scaling.account import Account
from headrace.scaling.relay import Relay
from headrace.scaling.replica import Capacity, End, Load, Remove, Replace, Replica, Report, WorkerLost
from headrace.scaling.seat import Seat
from headrace.scaling.shard import REPORT_SECONDS
from headrace.stages.models.model import Model
from headrace.stages.pictures.picture import Picture
from headrace.stages.sources.arrays import ArrayReader
from headrace.stages.sources.source import Source
from headrace.stages.sources.worker.messages import Allowance
from headrace.streaming.lineup import Lineup
from headrace.streaming.local import shares
from headrace.streaming.plan import Plan

if TYPE_CHECKING:
    from headrace.gpu.driver.devices import Device
    from headrace.streaming.snapshots import Drawn, Wish

log = get_logger(__name__)

_UNREAD_RESULTS = 64  # above this no more are fetched, so the replicas fill up and hold back their sources
_RESTARTS_RENEWED_SECONDS = 60.0


class Coordinator:
    """The runner of a pipeline whose streams are shared among replicas."""

    def __init__(self, replicas: Sequence[Replica], plan: Plan, host: Loop, max_open: int) -> None:
        self._seats = [Seat(replica) for replica in replicas]
        self._plan, self._host = plan, host
        self.roster = Roster[Account](max_open, logging.WARNING if plan.logs_failures else logging.INFO)
        self.outbox = Outbox(_UNREAD_RESULTS, lambda: None)
        self._measured: dict[Replica, Capacity] = {}
        self._untried, self._hopeful, self._tried = set(self._seats), set(self._seats), Signal()
        self._homeless: dict[Account, None] = {}
        self._nursery: trio.Nursery | None = None
        self.lineup, self._loop, self._unanswered = Lineup(plan, self), TrioLoop(), 0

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
            for account in self.roster.unfinished:
                account.write_off()
                account.ledger.break_off()
                account.enter("stopped")

    @property
    def device(self) -> "Device | None":
        return self._fastest.device

    @property
    def batch(self) -> int:
        return self._measured[self._fastest].batch

    @property
    def is_remote(self) -> bool:
        return self._fastest.is_remote

    def draw(self, wish: "Wish") -> "Drawn | None":
        """A picture of a stream in another process. Blocks, on any thread."""
        seats = (seat for seat in self._seats if wish.stream in seat.streams)
        return next((seat.replica.draw(wish) for seat in seats), None)

    @property
    def _fastest(self) -> Replica:
        measured = self._measured.copy()
        return max(measured, key=measured.__getitem__)

    def add(self, name: str, source: Source) -> None:
        if self._nursery is None:
            raise PipelineError(f"Cannot add stream {name!r}: the pipeline has closed.")
        roster, policy = self.roster, self._plan.policy(source)
        roster.check_free(name)
        self.lineup.check(source)
        room = MAX_OPEN_STREAMS * len(self._hopeful)
        is_full = not policy.takes_turns and roster.always_open >= room
        if is_full or len(roster.open) + len(roster.queued) >= MAX_STREAMS:
            raise UsageError(
                f"Too many streams: these devices or workers take {room} open at once, and {MAX_STREAMS} "
                "with the files that wait their turn. Use more of them."
            )
        relay = None
        if source.kind == "iterable":
            relay = Relay(name, source.label, ArrayReader(source, self._host, self._shares))
        account = Account(name, source, policy, relay, roster.publish)
        self.outbox.expect_stream(account)
        roster.enrol(account, functools.partial(self._start, account))

    def remove(self, name: str) -> None:
        account = self.roster.find(name)
        account.is_removed = True
        account.enter("removed")
        self.outbox.discard(account)
        if account in self.roster.queued or account in self._homeless:
            self._conclude(account)
        for seat in self._seats:
            if seat.streams.get(name) is account:
                seat.tell(Remove(name))

    def predict(self, picture: Picture) -> Call[object]:
        return self._loop.start(functools.partial(self._predict, picture), CLOSED)

    @property
    def sources(self) -> dict[str, Source]:
        return {each.name: each.settings for each in self.roster.unfinished if each.state not in ENDED}

    async def load(self, model: Model, score: float) -> None:
        try:
            async with trio.open_nursery() as nursery:
                for seat in self._open_seats():
                    nursery.start_soon(seat.load, Load(model, score))
        except* Exception as errors:
            raise first_of(errors) from None

    async def switch(self, model: Model, names: Collection[str] | None) -> None:
        for account in self.roster.unfinished:
            if names and account.name in names and account.state not in ENDED:
                account.settings = attrs.evolve(account.settings, model=model)
        order, seats = Replace(model, names), self._open_seats()
        for seat in seats:
            seat.tell(order)
        for seat in seats:
            await seat.wait_until_obeyed(order)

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

    def _open_seats(self) -> list[Seat]:
        return [seat for seat in self._seats if seat.capacity is not None]

    async def _predict(self, picture: Picture) -> object:
        check_room(self._unanswered)
        self._unanswered += 1
        try:
            await self._tried.wait_until(self._open_seats)
            return await min(self._open_seats(), key=lambda each: each.wait_for_an_answer).answer(picture)
        finally:
            self._unanswered -= 1

    def _shares(self, source: Source) -> tuple[Allowance, int]:
        capacity = self._measured[self._fastest]
        return shares(source, self.roster.open_streams, capacity.slots, capacity.batch)

    def _start(self, account: Account) -> None:
        assert self._nursery is not None
        self._homeless[account] = None
        if account.relay is not None:
            self._nursery.start_soon(_pull, account.relay, self.roster.open[account])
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
        account.ledger.break_off()
        account.enter("failed" if account.failure else "finished")
        self._homeless.pop(account, None)
        self.outbox.put([account])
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
            capacity, model = await seat.replica.open(), None
        except (DeviceError, WorkerLost) as error:
            return error
        while (latest := self.lineup.replacement) and latest is not model:
            await seat.replica.obey([Replace(model := latest, None)])
        seat.capacity = capacity
        log.info(
            "capacity", of=seat.replica.name, frames_per_second=round(seat.capacity.frames_per_second, 1)
        )
        self._measured[seat.replica] = seat.capacity
        self._note_try(seat)
        self._place()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(seat.send_orders)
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
        deliveries = []
        for (name, frame, time, latency), result in zip(report.frames, report.results, strict=True):
            delivery = streams[name].accept(frame, time, latency, result)
            if delivery.stream.is_removed:
                delivery.throw_away()
            else:
                deliveries.append(delivery)
        for name, bookmark in report.bookmarks.items():
            streams[name].mark(bookmark)
        for progress in report.progress:
            streams[progress.name].update(progress)
        if deliveries:
            self.outbox.put(deliveries)
        for end in report.ends:
            self._end(streams.pop(end.statistics.name), end)

    def _end(self, account: Account, end: End) -> None:
        account.update(end.statistics)
        account.ledger.close(end.statistics)
        account.failure = end.failure
        if end.statistics.state == "finished" and account.relay is None:
            account.total = account.received
        self._conclude(account)
        self._place()

    def _evacuate(self, seat: Seat, loss: BaseException) -> None:
        accounts = seat.clear()
        log.warning("lost", what=seat.replica.name, streams_moved=len(accounts), error=str(loss))
        for account in accounts:
            if account.is_removed:
                self._conclude(account)
            else:
                account.move(f"It was moved from {seat.replica.name}. {loss}")
                self._homeless[account] = None
        self._note_try(seat)
        self._place()


@contextlib.asynccontextmanager
async def coordinating(
    replicas: Sequence[Replica], plan: Plan, host: Loop, max_open: int
) -> AsyncIterator[Coordinator]:
    """`max_open` counts the files on all replicas together."""
    coordinator = Coordinator(replicas, plan, host, max_open)
    async with trio.open_nursery() as nursery:
        await nursery.start(coordinator.run)
        yield coordinator


async def _pull(relay: Relay, scope: trio.CancelScope) -> None:
    with scope:
        await relay.pull()
