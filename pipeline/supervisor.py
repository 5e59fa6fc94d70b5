"""The supervisor owns every task of a pipeline, and sees each frame, slot and lease home."""

import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, Generic

import trio

from headrace.errors import HeadraceError, PipelineError, SourceError, UsageError
from headrace.pipeline.actor import Actor, OnBatch, SupervisedActor, describe, first_of
from headrace.pipeline.batch import AnyBatch, Batch, Send
from headrace.pipeline.batcher import Batcher
from headrace.pipeline.chain import Step, linked
from headrace.pipeline.intake import Intake
from headrace.pipeline.item import Item, Offered, release
from headrace.pipeline.loops import TrioLoop
from headrace.pipeline.outbox import Delivery, Outbox
from headrace.pipeline.readers import Reader, read_to_end
from headrace.pipeline.requests import Requests
from headrace.pipeline.roster import Roster
from headrace.pipeline.statistics import Statistics
from headrace.pipeline.stream import Policy, Stream

MAX_OPEN_STREAMS = 512
MAX_STREAMS = 100_000  # with those that wait their turn


def unique_name(wanted: str, taken: Collection[str], first_suffix: int = 2) -> str:
    name, suffix = wanted, first_suffix
    while name in taken:
        name, suffix = f"{wanted}-{suffix}", suffix + 1
    return name


def check_stream_counts(total: int, always_open: int, max_open: int) -> None:
    if total > MAX_STREAMS or always_open + min(max_open, total - always_open) > MAX_OPEN_STREAMS:
        raise UsageError(
            f"Too many streams: a pipeline takes {MAX_OPEN_STREAMS} open at once, and {MAX_STREAMS} with the "
            "files that wait their turn. Lower max_open, or share them among several pipelines."
        )


class Supervisor(Generic[Offered]):
    """Made and used on one trio thread. `outbox`, `roster.events` and `statistics` serve any thread."""

    def __init__(
        self,
        batcher: Batcher[Offered],
        steps: Sequence[Step[Offered]],
        *,
        max_open: int,
        failure_level: int = logging.WARNING,
        on_batch: OnBatch | None = None,
        on_ready: Callable[[Sequence[Item[Offered]]], None] = lambda items: None,
        on_done: Callable[[Batch[Offered]], None] = lambda batch: None,
        on_end: Callable[[Stream], None] = lambda stream: None,
    ) -> None:
        """`on_done` has the last word on a batch's values, and `on_end` on a stream however that ends.

        `on_ready` sees frames that are about to be delivered, while they still hold their leases.
        """
        self._batcher = batcher
        self._actors: dict[str, SupervisedActor[Any]] = {}
        self._on_batch, self._on_ready = on_batch, on_ready
        self._on_done, self._on_end = on_done, on_end
        self._chain = linked(steps, self._supervise)
        loop = TrioLoop()
        self.outbox = Outbox(max(2 * batcher.size, 16), lambda: loop.call_soon(batcher.wake))
        self.requests = Requests(batcher, self.outbox.wake)
        batcher.are_streams_held = lambda: self.outbox.is_overfull
        self.roster = Roster[Intake[Offered]](max_open, failure_level)
        self._intakes: dict[Stream, Intake[Offered]] = {}  # of the streams whose end has not passed
        self._batches: set[Batch[Offered]] = set()
        self._nursery: trio.Nursery | None = None

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Runs until it is cancelled, or raises the one error that ended the pipeline."""
        try:
            for actor in self._actors.values():
                await actor.start()
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._admit, self._chain.spawn(self._nursery, self._deliver))
                task_status.started()
        except* HeadraceError as errors:
            error = first_of(errors)
            raise error from error.__cause__
        finally:
            self._nursery = None
            with trio.CancelScope(shield=True):
                await self._wind_up()

    def add(
        self,
        name: str,
        source: str,
        reader: Reader[Offered],
        policy: Policy,
        get_ready: Callable[[Stream], Awaitable[None]] | None = None,
    ) -> Stream:
        """Reading waits for `get_ready`, and the stream fails if that does."""
        if self._nursery is None:
            raise PipelineError(f"Cannot add stream {name!r}: the pipeline has closed.")
        roster, nursery = self.roster, self._nursery
        roster.check_free(name)
        total = len(roster.open) + len(roster.queued) + 1
        check_stream_counts(total, roster.always_open + (not policy.takes_turns), roster.max_open)
        stream = Intake(name, source, policy, self._batcher.notice_offer, roster.publish)
        self._intakes[stream] = stream

        def start() -> None:
            self._batcher.open(stream)
            nursery.start_soon(self._read, stream, reader, get_ready)

        self.outbox.expect_stream(stream)
        roster.enrol(stream, start)
        return stream

    def remove(self, name: str) -> None:
        """No result of the stream is delivered after this. Its frames drain in the background."""
        stream = self.roster.find(name)
        stream.is_removed, stream.last_wanted = True, -1
        stream.enter("removed")
        self.outbox.discard(stream)
        self._stop_reading(stream)
        if self.roster.queued.pop(stream, None) is not None:
            self._batcher.close(stream)
        self._batcher.wake()

    def release(self, name: str) -> None:
        """Stop reading a stream that is to go on elsewhere. The frames that it has offered are delivered."""
        stream = self.roster.find(name)
        if stream in self.roster.open and not stream.is_exhausted:
            stream.is_released = True
            self.roster.open[stream].cancel()

    def statistics(self) -> Statistics:
        return Statistics(
            streams=self.roster.statistics(),
            stages={name: actor.statistics() for name, actor in self._actors.items()},
            slots=self._batcher.slots.count,
            free_slots=len(self._batcher.slots.free),
            unread_results=len(self.outbox),
            recent_latencies=self.outbox.recent_latencies(),
        )

    def _supervise(self, actor: Actor[AnyBatch]) -> SupervisedActor[AnyBatch]:
        name = unique_name(actor.name, self._actors)
        self._actors[name] = supervised = SupervisedActor(actor, name, self._fail, self._on_batch)
        return supervised

    async def _read(
        self,
        stream: Intake[Offered],
        reader: Reader[Offered],
        get_ready: Callable[[Stream], Awaitable[None]] | None,
    ) -> None:
        with self.roster.open[stream]:
            try:
                if get_ready is not None:
                    stream.enter("connecting")
                    await get_ready(stream)
                await read_to_end(stream, reader)
            except Exception as error:
                failure = SourceError(f"Cannot read {stream.source}: {describe(error)}.")
                failure.__cause__ = None if isinstance(error, SourceError) else error
                stream.failure = stream.failure or failure
                stream.enter("failed")
        if stream.last_wanted < stream.received:  # a cancelled reader may have offered more on its way out
            self._batcher.drop_waiting(stream)
        self._batcher.close(stream)

    def _fail(self, stream: Stream, failure: Exception) -> None:
        stream.failure = stream.failure or failure
        stream.enter("failed")
        self._stop_reading(self._intakes[stream])

    def _stop_reading(self, stream: Intake[Offered]) -> None:
        if stream in self.roster.open:
            self.roster.open[stream].cancel()
        self._batcher.drop_waiting(stream)

    async def _admit(self, send: Send[Batch[Offered]]) -> None:
        while True:
            batch = await self._batcher.next_batch()
            self._batches.add(batch)
            await send(batch)
            del batch

    async def _deliver(self, batch: Batch[Offered]) -> None:
        # Whoever waits for an answer may be the consumer, which will make no room meanwhile.
        await self.outbox.wait_for_room(unless=lambda: self.requests.unanswered)
        self._batches.remove(batch)
        self._on_done(batch)
        wanted, now = batch.wanted(), trio.current_time()
        if self.requests.unanswered:
            self.requests.answer(batch.items)
            wanted = [item for item in wanted if item.stream is not self.requests]
        self._on_ready(wanted)
        deliveries = [
            Delivery(each.stream, each.index, each.time, now - each.arrived, each.value) for each in wanted
        ]
        for item in wanted:
            item.is_delivered = True
        self._settle(batch)
        for stream in batch.ended:
            self._conclude(self._intakes.pop(stream))
        self.outbox.put([*deliveries, *batch.ended])

    def _settle(self, batch: Batch[Offered]) -> None:
        self._batcher.free_slot(batch)
        release(batch.items)
        for item in batch.items:
            if not item.is_delivered:
                item.stream.count_lost(has_failed=item.error is not None)
                self._batcher.wake()

    def _conclude(self, stream: Intake[Offered]) -> None:
        is_cut_short = stream.is_removed or stream.is_released
        if stream.failed and stream.admitted == stream.lost_after_admission and not is_cut_short:
            stream.failure = stream.failure or PipelineError(f"Every frame failed. {stream.trouble}")
        self._on_end(stream)
        stream.enter("failed" if stream.failure else "finished")
        self.roster.retire(stream)

    async def _wind_up(self) -> None:
        self.requests.close()
        async with trio.open_nursery() as nursery:
            for actor in self._actors.values():
                nursery.start_soon(actor.close)
        while self._batches:
            self._settle(self._batches.pop())
        for stream in self.roster.unfinished:
            stream.drop_waiting("ended")
            self._on_end(stream)
            stream.enter("stopped")
        self.roster.queued.clear()
