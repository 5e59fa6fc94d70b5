"""The supervisor owns every task of a pipeline, and sees each frame, slot and lease home."""

import logging
from collections.abc import Callable, Collection, Sequence

import trio

from headrace.errors import HeadraceError, PipelineError, SourceError, UsageError
from headrace.pipeline.actor import Actor, OnBatch, SupervisedActor, describe, first_of
from headrace.pipeline.batcher import Batch, Batcher
from headrace.pipeline.fork import Branches, links_of, start_chain
from headrace.pipeline.loops import TrioLoop
from headrace.pipeline.outbox import Outbox
from headrace.pipeline.readers import Reader, read_to_end
from headrace.pipeline.roster import Roster
from headrace.pipeline.statistics import Statistics
from headrace.pipeline.stream import Item, Policy, Stream, release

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


class Supervisor:
    """Made and used on one trio thread. `outbox`, `events` and `statistics` serve any thread."""

    def __init__(
        self,
        batcher: Batcher,
        actors: Sequence[Actor | Branches],
        *,
        max_open: int,
        failure_level: int = logging.WARNING,
        on_batch: OnBatch | None = None,
        on_ready: Callable[[Sequence[Item]], None] = lambda items: None,
    ) -> None:
        """`on_ready` sees frames that are about to be delivered, while they still hold their leases."""
        self._batcher, self._max_open = batcher, max_open
        self._actors: dict[str, SupervisedActor] = {}
        self._on_batch, self._on_ready = on_batch, on_ready
        self._links = links_of(actors, self._supervise)
        loop = TrioLoop()
        self.outbox = Outbox(max(2 * batcher.size, 16), lambda: loop.call_soon(batcher.wake))
        self.roster = Roster[Stream](failure_level)
        self.events = self.roster.events
        self._queued: dict[Stream, Reader] = {}
        self._open: dict[Stream, trio.CancelScope] = {}
        self._taking_turns = 0
        self._batches: set[Batch] = set()
        self._nursery: trio.Nursery | None = None

    async def run(self, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Runs until it is cancelled, or raises the one error that ended the pipeline."""
        to_sink, sink_inbox = trio.open_memory_channel[Batch](0)
        try:
            for actor in self._actors.values():
                await actor.start()
            async with trio.open_nursery() as self._nursery:
                self._nursery.start_soon(self._admit, start_chain(self._nursery, self._links, to_sink))
                self._nursery.start_soon(self._deliver, sink_inbox)
                task_status.started()
        except* HeadraceError as errors:
            error = first_of(errors)
            raise error from error.__cause__
        finally:
            self._nursery = None
            with trio.CancelScope(shield=True):
                await self._wind_up()

    @property
    def open_streams(self) -> int:
        """With those that are about to open."""
        return len(self._open) + min(len(self._queued), self._max_open - self._taking_turns)

    def add(self, name: str, source: str, reader: Reader, policy: Policy) -> None:
        if self._nursery is None:
            raise PipelineError(f"Cannot add stream {name!r}: the pipeline has closed.")
        self.roster.check_free(name)
        always_open = len(self._open) - self._taking_turns + (not policy.takes_turns)
        check_stream_counts(len(self._open) + len(self._queued) + 1, always_open, self._max_open)
        stream = Stream(name, source, policy, self._batcher.notice_offer, self.roster.publish)
        self.roster.enrol(stream)
        self.outbox.expect_stream()
        if policy.takes_turns and self._taking_turns >= self._max_open:
            self._queued[stream] = reader
        else:
            self._start(stream, reader)

    def remove(self, name: str) -> None:
        """No result of the stream is delivered after this. Its frames drain in the background."""
        stream = self.roster.find(name)
        stream.is_removed, stream.last_wanted = True, -1
        stream.enter("removed")
        self.outbox.discard(stream)
        self._stop_reading(stream)
        if self._queued.pop(stream, None) is not None:
            self._batcher.close(stream)
        self._batcher.wake()

    def statistics(self) -> Statistics:
        return Statistics(
            streams=self.roster.statistics(),
            stages={name: actor.statistics() for name, actor in self._actors.items()},
            slots=self._batcher.slots,
            free_slots=len(self._batcher.free_slots),
            unread_results=len(self.outbox),
            recent_latencies=self.outbox.recent_latencies(),
        )

    def _supervise(self, actor: Actor) -> SupervisedActor:
        name = unique_name(actor.name, self._actors)
        self._actors[name] = SupervisedActor(actor, name, self._fail, self._on_batch)
        return self._actors[name]

    def _start(self, stream: Stream, reader: Reader) -> None:
        assert self._nursery is not None
        self._open[stream] = trio.CancelScope()
        self._taking_turns += stream.policy.takes_turns
        self._batcher.open(stream)
        self._nursery.start_soon(self._read, stream, reader)

    async def _read(self, stream: Stream, reader: Reader) -> None:
        with self._open[stream]:
            try:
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
        self._stop_reading(stream)

    def _stop_reading(self, stream: Stream) -> None:
        if stream in self._open:
            self._open[stream].cancel()
        self._batcher.drop_waiting(stream)

    async def _admit(self, first_stage: trio.MemorySendChannel[Batch]) -> None:
        while True:
            batch = await self._batcher.next_batch()
            self._batches.add(batch)
            await first_stage.send(batch)
            del batch

    async def _deliver(self, inbox: trio.MemoryReceiveChannel[Batch]) -> None:
        async for batch in inbox:
            await self.outbox.wait_for_room()
            self._batches.remove(batch)
            wanted, now = batch.wanted(), trio.current_time()
            for item in wanted:
                item.latency = now - item.arrived
            self._on_ready(wanted)
            self._settle(batch, wanted)
            for stream in batch.ended:
                self._conclude(stream)
            self.outbox.put([*wanted, *batch.ended])
            del batch, wanted

    def _settle(self, batch: Batch, delivered: Sequence[Item]) -> None:
        self._batcher.free_slot(batch)
        release(batch.items)
        if len(delivered) < len(batch.items):
            for item in set(batch.items).difference(delivered):
                item.stream.count_lost(item)
            self._batcher.wake()

    def _conclude(self, stream: Stream) -> None:
        if stream.failed and stream.admitted == stream.lost_after_admission and not stream.is_removed:
            stream.failure = stream.failure or PipelineError(f"Every frame failed. {stream.trouble}")
        stream.enter("failed" if stream.failure else "finished")
        if self._open.pop(stream, None) is not None:
            self._taking_turns -= stream.policy.takes_turns
        if self._queued and self._taking_turns < self._max_open:
            following = next(iter(self._queued))
            self._start(following, self._queued.pop(following))
        self.roster.retire(stream)

    async def _wind_up(self) -> None:
        async with trio.open_nursery() as nursery:
            for actor in self._actors.values():
                nursery.start_soon(actor.close)
        while self._batches:
            self._settle(batch := self._batches.pop(), [])
            for item in batch.items:  # a channel may still hold the batch, and a value its frame's memory
                item.value = None
        for stream in (*self._open, *self._queued):
            stream.drop_waiting("ended")
            stream.enter("stopped")
        self._queued.clear()
