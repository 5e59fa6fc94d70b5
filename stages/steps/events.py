"""Gives results their zones' events, gives events their clips, and sees that none is lost at an end."""

import math
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any

import attrs
import trio

from headrace.log import get_logger
from headrace.pipeline.actor import Actor
from headrace.pipeline.batch import Batch
from headrace.pipeline.events import Event, stamped
from headrace.pipeline.item import Item
from headrace.pipeline.loops import settled
from headrace.pipeline.stream import Stream
from headrace.stages.clips.recorder import Recorder
from headrace.stages.results.result import Result, rows_of, tally_of, with_events
from headrace.stages.sources.capture import Capture
from headrace.stages.sources.source import Source
from headrace.stages.zones.lookout import Lookout
from headrace.stages.zones.places import in_pixels
from headrace.stages.zones.tally import Tally

log = get_logger(__name__)

_CLOSING_SECONDS = 5.0  # for the last clips to reach the disk
_PATIENCE_WITHOUT_A_TRACKER = 5.0  # seconds. A user's own tracker need not say when its tracks end
_FRAMES_BEFORE_A_WARNING, _NO_TRACKS = 10, "no box has a track_id. Add track=True"


@attrs.define(eq=False)
class _Record:
    """Of one stream. Only `lookout` and `generation` run ahead of the frames that have been registered."""

    lookout: Lookout | None = None
    recorder: Recorder | None = None
    may_lack_tracks: bool = False
    generation: int | None = None
    tally: Tally | None = None
    time: float = 0.0
    timestamp: float | None = None
    owed: Sequence[Event] = ()  # by frames that failed


class Registrar:
    """It belongs to the pipeline's thread."""

    def __init__(self, *, has_tracker: bool, has_stages: bool) -> None:
        self._has_tracker, self._has_stages, self._looks_last = has_tracker, has_stages, True
        self._records: dict[Stream, _Record] = {}
        self._seen: dict[Item[Capture], tuple[Sequence[Event], Tally]] = {}
        self._closing: set[Future[None]] = set()

    def looking_after(self, actor: Actor[Batch[Capture]]) -> Actor[Batch[Capture]]:
        """Have the zones look at what this actor gives, and not at the end, so that later ones see events."""
        self._looks_last = False
        return _Followed(actor, self)

    def add(self, stream: Stream, source: Source) -> Recorder | None:
        if not (source.zones or source.clips or self._has_stages):
            return None
        self._records[stream] = record = _Record(may_lack_tracks=not self._has_tracker)
        if source.zones:
            record.lookout = Lookout(
                source.zones, math.inf if self._has_tracker else _PATIENCE_WITHOUT_A_TRACKER
            )
            stream.counts = record.lookout.tally.counts
        if source.clips:
            record.recorder = Recorder(stream, source.clips, self._closing)
        return record.recorder

    def look(self, batch: Batch[Capture]) -> None:
        for item in batch.wanted() if self._records else ():
            record, result = self._records.get(item.stream), item.value
            if record is None or (lookout := record.lookout) is None or not isinstance(result, Result):
                continue
            if record.generation is None:
                lookout = _recall(item.stream, record) or lookout
            size = item.original.picture.layout.upright_size
            events = [] if item.generation == record.generation else _begin(item, record, lookout, size)
            events += lookout.look(item.time, size, rows_of(result), result.ended_tracks)
            if (
                record.may_lack_tracks
                and _FRAMES_BEFORE_A_WARNING <= lookout.frames_without_tracks < math.inf
            ):
                record.may_lack_tracks = False
                log.warning("zones see no tracks", stream=item.stream.name, reason=_NO_TRACKS)
            if events:
                events = [stamped(each, item.stream.name, item.time, item.timestamp) for each in events]
            item.value = with_events(result, (*result.events, *events), lookout.tally)
            self._seen[item] = events, lookout.tally

    def register(self, batch: Batch[Capture]) -> None:
        """The batch has passed every step."""
        if not self._records:
            return
        if self._looks_last:
            self.look(batch)
        for item in batch.items:
            if (record := self._records.get(item.stream)) is None:
                continue
            stream, (own, tally) = item.stream, self._seen.pop(item, ((), record.tally))
            if item.index > stream.last_wanted:
                continue
            record.tally, record.time, record.timestamp = tally, item.time, item.timestamp
            if tally is not None:
                stream.counts = tally.counts
            if item.error is not None or not isinstance(result := item.value, Result):
                record.owed = [*record.owed, *self._finished(stream, record, own)]
            elif result.events or record.owed or stream.stage_events or tally_of(result) is not tally:
                item.value = with_events(result, self._events(item, result, record, own), tally)
            if record.recorder is not None:
                record.recorder.advance(item.time, tally.earliest_due(item.time) if tally else item.time)

    def end(self, stream: Stream) -> None:
        """No more of its frames will be registered."""
        if (record := self._records.pop(stream, None)) is None:
            return
        events: list[Event] = []
        _recall(stream, record)
        if record.tally is not None and stream.is_moving and self._has_tracker:
            stream.carried[Lookout] = attrs.evolve(record, recorder=None, owed=())
        elif record.tally is not None:
            tally, events = record.tally.ended(record.time)
            stream.counts = tally.counts
        events += stream.take_stage_events(math.inf)
        stream.closing_events = (*record.owed, *self._finished(stream, record, events))
        if record.recorder is not None:
            record.recorder.close()

    async def close(self) -> None:
        self._seen.clear()
        with trio.move_on_after(_CLOSING_SECONDS, shield=True):
            for closed in self._closing.copy():
                await settled(closed)

    def _events(
        self, item: Item[Capture], result: Result, record: _Record, own: Sequence[Event]
    ) -> tuple[Event, ...]:
        # A stage may take events out on purpose. One that has built a new Result has only overlooked them.
        overlooked = [each for each in own if each not in result.events] if tally_of(result) is None else []
        closing = item.stream.take_stage_events(item.index) if item.stream.stage_events else ()
        events = [*closing, *overlooked, *result.events]
        owed, record.owed = record.owed, ()
        return *owed, *self._finished(item.stream, record, events)

    def _finished(self, stream: Stream, record: _Record, events: Iterable[Event]) -> list[Event]:
        events = [stamped(each, stream.name, record.time, record.timestamp) for each in events]
        if (recorder := record.recorder) is None:
            return events
        paths = [recorder.record(each, record.time, record.timestamp) for each in events]
        return [attrs.evolve(each, clip=path or each.clip) for each, path in zip(events, paths, strict=True)]


def _recall(stream: Stream, record: _Record) -> Lookout | None:
    """Go on with the visits that a stream brings from another pipeline."""
    earlier: _Record | None = stream.carried.pop(Lookout, None)
    if earlier is None or earlier.tally is None:
        return None
    record.lookout, record.generation, record.tally = earlier.lookout, earlier.generation, earlier.tally
    record.time, record.timestamp, stream.counts = earlier.time, earlier.timestamp, earlier.tally.counts
    return record.lookout


def _begin(item: Item[Any], record: _Record, lookout: Lookout, size: tuple[int, int]) -> list[Event]:
    """A stream's first frame, or the first after a break."""
    for place in lookout.tally.places if record.generation is None else ():
        xs, ys = zip(*in_pixels(place, size), strict=True)
        if min(xs) >= size[0] or min(ys) >= size[1] or max(xs) <= 0 or max(ys) <= 0:
            reason = f"it lies outside the picture of {size[0]}x{size[1]}"
            log.warning("zone or line ignored", stream=item.stream.name, name=place.name, reason=reason)
    record.generation = item.generation
    return lookout.break_off()


class _Followed(Actor[Batch[Capture]]):
    """An actor of its own would cost every tracked pipeline a hop, with zones or without."""

    def __init__(self, actor: Actor[Batch[Capture]], registrar: Registrar) -> None:
        self.name, self._actor, self._registrar = actor.name, actor, registrar

    async def handle(self, batch: Batch[Capture]) -> None:
        await self._actor.handle(batch)
        self._registrar.look(batch)

    async def start(self) -> None:
        await self._actor.start()

    async def stop(self) -> None:
        await self._actor.stop()

    def close(self) -> None:
        self._actor.close()
