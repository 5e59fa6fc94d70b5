"""Tracks all the streams of a batch at once. A stream's tracks do not depend on its neighbours."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from headrace.stages.pictures.overlap import has_area
from headrace.stages.pictures.transform import Size
from headrace.stages.results.boxes import NO_BOXES, NO_TRACK, Boxes
from headrace.stages.tracking.ledger import Ledger
from headrace.stages.tracking.settings import Tracker, patience
from headrace.stages.tracking.sightings import Sightings
from headrace.stages.tracking.step import Step
from headrace.stages.tracking.stream import StreamTracks
from headrace.stages.tracking.tracks import Tracks

Moment = tuple[Hashable, float, Size, int, bool]  # stream, time, size, generation and stillness
_Turn = tuple[int, StreamTracks, Moment]  # and the frame's row in its batch


class BatchTracker:
    def __init__(
        self, settings: Tracker, recall: Callable[[Any], StreamTracks | None] = lambda _: None
    ) -> None:
        """`recall` gives the tracks that a stream brings with it."""
        self._settings, self._recall = settings, recall
        self.streams: dict[Hashable, StreamTracks] = {}
        self._ledger = Ledger()

    def update(
        self, moments: Sequence[Moment | None], boxes: Boxes | None
    ) -> tuple[Boxes, list[tuple[int, ...]]]:
        """The boxes with their ids, and the tracks that ended at each frame. None is a frame to pass over."""
        boxes, ended, steps = self.begin(moments, boxes)
        for step in steps:
            step.finish(step.best)
        return boxes, ended

    def begin(
        self, moments: Sequence[Moment | None], boxes: Boxes | None
    ) -> tuple[Boxes, list[tuple[int, ...]], Iterator[Step]]:
        """What `update` returns, which is filled in as each of the steps is finished in its turn."""
        boxes = boxes or NO_BOXES
        boxes = attrs.evolve(boxes, track_ids=np.full(len(boxes.owners), NO_TRACK))
        ended: list[tuple[int, ...]] = [()] * len(moments)
        given, start_score = boxes, self._settings.start_score
        if start_score is not None:  # fainter boxes are reported, but to the tracker they are weak
            given = attrs.evolve(boxes, is_weak=boxes.is_weak | (boxes.scores < start_score))
        return boxes, ended, self._steps(moments, given, ended)

    def forget(self, stream: Hashable) -> StreamTracks | None:
        return self.streams.pop(stream, None)

    def _first_tracks(self, stream: Hashable) -> StreamTracks:
        return self._recall(stream) or StreamTracks(patience(self._settings))

    def _steps(
        self, moments: Sequence[Moment | None], boxes: Boxes, ended: list[tuple[int, ...]]
    ) -> Iterator[Step]:
        """A stream's frames are in order. Its first is tracked with every other stream's first, and so on."""
        ids = boxes.track_ids
        assert ids is not None
        rounds = self._rounds(moments)
        order = [row for rows in rounds for row, _, _ in rows]
        turns = np.full(len(moments), len(order))
        turns[order] = np.arange(len(order))
        bounds = boxes.owners.searchsorted(np.arange(len(moments) + 1)).tolist()
        has_strong = np.bincount(boxes.owners[~boxes.is_weak], minlength=len(moments)).tolist()
        seen, turn = None, 0
        for rows in rounds:
            busy: list[StreamTracks] = []
            frames: list[int] = []
            for row, stream, (_, time, size, generation, is_still) in rows:
                stream.turn_to(time, size, generation)
                if not (is_still and _repeat(stream, boxes, slice(bounds[row], bounds[row + 1]))):
                    stream.last_ids = ids[bounds[row] : bounds[row + 1]]
                    if has_strong[row] or stream.table.size:  # most frames of most cameras have neither
                        busy.append(stream)
                        frames.append(turn)
                turn += 1
            if busy:
                seen = seen or Sightings.of(boxes, turns)
                yield Step(busy, frames, seen.in_frames(frames), ids, self._settings, self._ledger)
            for row, stream, _ in rows:
                if stream.ended:
                    ended[row] = stream.take_ended()

    def _rounds(self, moments: Sequence[Moment | None]) -> list[list[_Turn]]:
        """Streams always come in the same order, so that the ledger can keep its table."""
        turns: dict[StreamTracks, list[_Turn]] = {}
        for row, moment in enumerate(moments):
            if moment is not None:
                if (stream := self.streams.get(moment[0])) is None:
                    stream = self.streams[moment[0]] = self._first_tracks(moment[0])
                turns.setdefault(stream, []).append((row, stream, moment))
        by_stream = [turns[each] for each in sorted(turns, key=id)]
        return [list(filter(None, each)) for each in itertools.zip_longest(*by_stream)]


def _repeat(stream: StreamTracks, boxes: Boxes, own: slice) -> bool:
    """Gives a still frame the ids of the frame that it repeats, unless that one was never tracked."""
    assert boxes.track_ids is not None
    if stream.last_ids is None or len(stream.last_ids) != own.stop - own.start:
        return False
    ids = boxes.track_ids[own]
    ids[:] = stream.last_ids
    if not Tracks(stream.table).ids.all():
        stream.confirm(ids, has_area(boxes.xyxy[own]) & ~boxes.is_weak[own])
        stream.last_ids = ids
    return True
