"""Places streams on replicas, gathers their results, and moves the streams of one that is lost."""

import contextlib
import functools
import logging
from collections import Counter
from collections.abc import AsyncIterator, Collection, Sequence
from typing import TYPE_CHECKING

import attrs
import trio

from headrace.errors import DeviceError, HeadraceError, PipelineError, UsageError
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
from headrace.scaling.moves import Moves
from headrace.scaling.placement import LOOK_SECONDS, Balancer, best_seat, guess_speeds
from headrace.scaling.relay import Relay
from headrace.scaling.replica import Capacity, End, Fleet, Load, Remove, Replace, Replica, Report, WorkerLost
from headrace.scaling.seat import Seat
from headrace.scaling.shard import REPORT_SECONDS
from headrace.stages.models.model import Model
from headrace.stages.pictures.picture import Picture
from headrace.stages.sources.arrays import ArrayReader
from headrace.stages.sources.source import Source
from headrace.stages.sources.worker.messages import Allowance
from headrace.stages.steps.wiring import ModelStep, model_steps
from headrace.streaming.lineup import Lineup
from headrace.streaming.local import shares
from headrace.streaming.plan import Plan

if TYPE_CHECKING:
    from headrace.gpu.driver.devices import Device
    from headrace.streaming.snapshots import Drawn, Wish

log = get_logger(__name__)

_UNREAD_RESULTS = 64  # above this no more are fetched, so the replicas fill up and hold back their sources
_RESTARTS_RENEWED_SECONDS = 60.0
_SURVEY_SECONDS = 1.0
_SECONDS_WITHOUT_A_REPLICA = 300  # for a fleet to bring one


class Coordinator:
    """The runner of a pipeline whose streams are shared among replicas."""

    def __init__(
        self, replicas: Sequence[Replica], plan: Plan, host: Loop, max_open: int, fleet: Fleet | None
    ) -> None:
        self._seats = [Seat(replica) for replica in replicas]  # other threads read it, so it is only replaced
        self._plan, self._host, self._fleet = plan, host, fleet
        self._has_tracker = any(
            isinstance(each, ModelStep) and each.tracker for each in model_steps(plan.steps)
        )
        self._balancer = Balancer()
        self._moves = Moves(self._balancer)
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
                self._nursery.start_soon(self._balance)
                if self._fleet is not None:
                    self._nursery.start_soon(self._tend, self._fleet)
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
        room = MAX_STREAMS if self._fleet and self._fleet.may_grow else MAX_OPEN_STREAMS * len(self._hopeful)
        is_full = not policy.takes_turns and roster.always_open >= room
        if is_full or len(roster.open) + len(roster.queued) >= MAX_STREAMS:
            raise UsageError(
                f"Too many streams: these devices or workers take {room} open at once, and {MAX_STREAMS} "
                "with the files that wait their turn. Use more of them."
            )
        relay = None
        if source.kind == "iterable":
            relay = Relay(name, source.label, ArrayReader(source, self._host, self._shares))
        if not self._plan.gives_results:  # no later result would come to release the one that is kept
            policy = attrs.evolve(policy, keeps_last=False)
        account = Account(name, source, policy, relay, roster.publish, has_tracker=self._has_tracker)
        self.outbox.expect_stream(account)
        roster.enrol(account, functools.partial(self._start, account))

    def remove(self, name: str) -> None:
        account = self.roster.find(name)
        account.is_removed = True
        account.enter("removed")
        self.outbox.discard(account)
        self._moves.call_off(account)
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
                    nursery.start_soon(seat.compile, Load(model, score))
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
            seat = min(
                self._open_seats(), key=lambda each: (each.replica.is_leaving, each.wait_for_an_answer)
            )
            return await seat.answer(picture)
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
        self._seat(account)

    def _place(self) -> None:
        for account in list(self._homeless) if any(seat.takes_streams for seat in self._seats) else ():
            self._seat(account)

    def _seat(self, account: Account) -> None:
        if seat := self._moves.arrive(account) or best_seat(account, self._seats):
            del self._homeless[account]
            seat.streams[account.name] = account
            seat.book(account)
            seat.tell(account.order())
            log.debug("stream placed", stream=account.name, on=seat.replica.name)

    async def _balance(self) -> None:
        while True:
            await trio.sleep(LOOK_SECONDS)
            guess_speeds(self._seats)
            self._moves.look(self._seats)
            self._place()

    async def _tend(self, fleet: Fleet) -> None:
        """Take on the replicas that join, and ask for those that are missing."""
        assert self._nursery is not None
        asked_for = surveys_without = 0
        while True:
            await trio.sleep(_SURVEY_SECONDS)
            for replica in await fleet.survey(self._staying):
                self._seats = [*self._seats, seat := Seat(replica)]
                self._hopeful.add(seat)
                self._nursery.start_soon(self._mind, seat)
            self._seats = [seat for seat in self._seats if seat in self._hopeful]
            self.roster.allow(self._plan.max_open * max(self._staying, 1))
            surveys_without = 0 if self._open_seats() else surveys_without + 1
            if not self._hopeful and surveys_without * _SURVEY_SECONDS > _SECONDS_WITHOUT_A_REPLICA:
                raise PipelineError(
                    f"Every worker is gone, and no node has joined for {_SECONDS_WITHOUT_A_REPLICA} s. "
                    "Check the cluster with `ray status`."
                )
            missing = self._balancer.missing_replicas(self._seats, self._homeless)
            if any(seat.capacity is None for seat in self._hopeful):  # see first what it brings
                missing = 0
            elif missing > asked_for:
                log.warning("more workers needed", missing=missing, streams_waiting=len(self._homeless))
            await fleet.ask_for(asked_for := missing, self._staying)

    @property
    def _staying(self) -> int:
        return sum(not seat.replica.is_leaving for seat in self._hopeful)

    def _conclude(self, account: Account) -> None:
        self._moves.call_off(account)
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
                has_left = replica.is_leaving or (not has_worked and isinstance(loss, WorkerLost))
                if not has_worked or has_left or restarts > replica.restarts:
                    self._hopeful.remove(seat)
                if not (self._hopeful or (has_left and self._fleet and self._measured)):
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
        except HeadraceError as error:
            if seat in self._untried and not isinstance(error, DeviceError | WorkerLost):
                raise
            return error  # a node that joins with another version must not end the pipeline
        while (latest := self.lineup.replacement) and latest is not model:
            await seat.replica.obey([Replace(model := latest, None)])
        seat.capacity = capacity
        log.info(
            "capacity", of=seat.replica.name, frames_per_second=round(seat.capacity.frames_per_second, 1)
        )
        present = {each.replica for each in self._seats}
        self._measured = {each: was for each, was in self._measured.items() if each in present}
        self._measured[seat.replica] = seat.capacity
        guess_speeds(self._seats)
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
            if seat.replica.is_leaving and seat.is_idle:
                return WorkerLost(f"{seat.replica.name} has left.")
            del report  # an idle pipeline holds no results
            await trio.lowlevel.checkpoint()

    def _file(self, seat: Seat, report: Report) -> None:
        streams = seat.streams
        seat.statistics = report.statistics or seat.statistics
        for event in report.events:
            if event.stream in streams and event.state not in ENDED:
                streams[event.stream].trouble = event.error or streams[event.stream].trouble
                streams[event.stream].enter(event.state)
        for name, count in Counter(each[0] for each in report.frames).items():
            streams[name].admit(count)
        deliveries = [
            streams[name].accept(frame, time, latency, result)
            for (name, frame, time, latency), result in zip(report.frames, report.results, strict=True)
        ]
        for name, digest in report.digests.items():
            deliveries += (with_events := streams[name].accept_digest(digest))
            unsent = digest.frames - len(with_events)
            self.outbox.count_unsent(streams[name], unsent, digest.latency_seconds * unsent / digest.frames)
        for name, bookmark in report.bookmarks.items():
            streams[name].mark(bookmark)
        for progress in report.progress:
            streams[progress.name].update(progress)
        for delivery in deliveries:
            if delivery.stream.is_removed:
                delivery.throw_away()
        if deliveries:
            self.outbox.put([each for each in deliveries if not each.stream.is_removed])
        for end in report.ends:
            self._end(seat, streams.pop(end.statistics.name), end)
        if report.usage is not None:
            seat.observe(report.usage)
        self._moves.hear(seat, report)

    def _end(self, seat: Seat, account: Account, end: End) -> None:
        seat.unbook(account)
        if end.onward is not None:
            account.hand_over(end)
            return self._rehouse(account)
        account.update(end.statistics)
        account.ledger.close(end.statistics)
        account.failure = end.failure
        if end.statistics.state == "finished" and account.relay is None:
            account.total = account.received
        self._conclude(account)
        return self._place()

    def _rehouse(self, account: Account) -> None:
        if account.is_removed:
            self._conclude(account)
        else:
            self._homeless[account] = None
            self._seat(account)

    def _evacuate(self, seat: Seat, loss: BaseException) -> None:
        accounts = seat.clear()
        self._moves.forget(seat)
        level = logging.INFO if seat.replica.is_leaving and not accounts else logging.WARNING
        log.log(level, "lost", what=seat.replica.name, streams_moved=len(accounts), error=str(loss))
        for account in accounts:
            if not account.is_removed:
                account.evacuate(f"It was moved from {seat.replica.name}. {loss}")
            self._rehouse(account)
        self._note_try(seat)


@contextlib.asynccontextmanager
async def coordinating(
    replicas: Sequence[Replica], plan: Plan, host: Loop, max_open: int, fleet: Fleet | None = None
) -> AsyncIterator[Coordinator]:
    """`max_open` counts the files on all replicas together."""
    coordinator = Coordinator(replicas, plan, host, max_open, fleet)
    async with trio.open_nursery() as nursery:
        await nursery.start(coordinator.run)
        yield coordinator


async def _pull(relay: Relay, scope: trio.CancelScope) -> None:
    with scope:
        await relay.pull()
