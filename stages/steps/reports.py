"""The actor that tracks what a model found in each frame, and makes a Result of it."""

import copy
import functools
from collections.abc import Sequence
from typing import NamedTuple

from headrace.pipeline.actor import Actor
from headrace.pipeline.batch import Batch
from headrace.pipeline.loops import Lane, Shortcut
from headrace.pipeline.stream import Stream
from headrace.stages.pictures.transform import Size
from headrace.stages.results.boxes import Boxes
from headrace.stages.results.findings import Findings
from headrace.stages.results.result import new_result
from headrace.stages.sources.capture import Capture
from headrace.stages.steps.frames import Frames, Seen
from headrace.stages.tracking.batch import BatchTracker
from headrace.stages.tracking.settings import Tracker, patience
from headrace.stages.tracking.stream import StreamTracks

Tracked = tuple[Seen, Sequence[tuple[int, ...]]]  # with the tracks that ended at each frame


class LostTracks(NamedTuple):
    """A stream carries this, under its class, from a pipeline that failed. Its first result ends them."""

    ids: Sequence[int]
    highest_id: int


class Reports(Actor[Batch[Capture]]):
    def __init__(self, name: str, frames: Frames, tracker: Tracker | None, images: bool) -> None:
        self.name, self._frames, self._images = name, frames, images
        self._tracker = (
            None if tracker is None else BatchTracker(tracker, functools.partial(self._recall, tracker))
        )
        self._lane = Lane(name)
        self._shortcut = Shortcut(self._lane.run)

    async def handle(self, batch: Batch[Capture]) -> None:
        runner = self._lane if self._may_block(batch) else self._shortcut
        await runner.run(functools.partial(self._report, batch))
        for stream in batch.ended:
            if (tracks := self._forget(stream)) is not None and stream.is_moving:
                stream.carried[self.name] = copy.deepcopy(tracks)  # they share arrays with other streams'

    def close(self) -> None:
        self._lane.close()

    def _recall(self, tracker: Tracker, stream: Stream) -> StreamTracks | None:
        tracks: StreamTracks | None = stream.carried.pop(self.name, None)
        if tracks is None and (lost := stream.carried.get(LostTracks)) is not None:
            tracks = StreamTracks(patience(tracker), lost.highest_id)
            tracks.ended += lost.ids
        return tracks

    def _forget(self, stream: Stream) -> StreamTracks | None:
        return None if self._tracker is None else self._tracker.forget(stream)

    def _may_block(self, batch: Batch[Capture]) -> bool:
        return self._images or self._frames.may_block(batch)  # a picture may have to come from the device

    def _report(self, batch: Batch[Capture]) -> None:
        if (tracked := self._tracked(batch)) is None:
            return
        (seen, ended_tracks), findings = tracked, tracked[0].findings
        rows = zip(
            seen.items,
            seen.sizes,
            findings.answers,
            findings.boxes_by_row(),
            ended_tracks,
            seen.is_still,
            strict=True,
        )
        for item, size, answer, boxes, ended, is_still in rows:
            if not isinstance(answer, Exception):
                item.value = new_result(
                    item.stream.name,
                    item.source,
                    item.index,
                    item.time,
                    item.timestamp,
                    size,
                    answer,
                    boxes,
                    ended,
                    item.original.picture.detached() if self._images else None,
                    is_still,
                )

    def _tracked(self, batch: Batch[Capture]) -> Tracked | None:
        if (seen := self._frames.read(batch)) is None:
            return None
        fail_rows(seen)
        return self._track(seen)

    def _track(self, seen: Seen) -> Tracked:
        if self._tracker is None:
            return seen, [()] * len(seen.items)
        boxes, ended = self._tracker.update(moments_of(seen), seen.findings.boxes)
        return with_boxes(seen, boxes), ended


def fail_rows(seen: Seen) -> None:
    for item, answer in zip(seen.items, seen.findings.answers, strict=True):
        if isinstance(answer, Exception) and item.is_wanted:
            item.fail(answer)


def moments_of(seen: Seen) -> list[tuple[Stream, float, Size, int, bool] | None]:
    rows = zip(seen.items, seen.sizes, seen.is_still, seen.findings.answers, strict=True)
    return [
        (item.stream, item.time, size, item.generation, is_still)
        if item.error is None and item.stream.policy.is_sequence and not isinstance(answer, Exception)
        else None
        for item, size, is_still, answer in rows
    ]


def with_boxes(seen: Seen, boxes: Boxes) -> Seen:
    return Seen(seen.items, seen.sizes, Findings(seen.findings.answers, boxes), seen.is_still)
