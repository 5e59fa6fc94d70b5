"""The actor that tracks what a model found in each frame, and makes a Result of it."""

import functools
from collections.abc import Sequence

import attrs

from headrace.pipeline.actor import Actor
from headrace.pipeline.batch import Batch
from headrace.pipeline.loops import Lane, Shortcut
from headrace.stages.results.findings import Findings
from headrace.stages.results.result import new_result
from headrace.stages.sources.capture import Capture
from headrace.stages.steps.frames import Frames, Seen
from headrace.stages.tracking.batch import BatchTracker
from headrace.stages.tracking.settings import Tracker


class Reports(Actor[Batch[Capture]]):
    def __init__(self, name: str, frames: Frames, tracker: Tracker | None, images: bool) -> None:
        self.name, self._frames, self._images = name, frames, images
        self._tracker = None if tracker is None else BatchTracker(tracker)
        self._lane = Lane(name)
        self._shortcut = Shortcut(self._lane.run)

    async def handle(self, batch: Batch[Capture]) -> None:
        may_block = self._images or self._frames.may_block(
            batch
        )  # a picture may have to come from the device
        await (self._lane if may_block else self._shortcut).run(functools.partial(self._report, batch))
        if self._tracker is not None:
            for stream in batch.ended:
                self._tracker.forget(stream)

    def close(self) -> None:
        self._lane.close()

    def _report(self, batch: Batch[Capture]) -> None:
        if (seen := self._frames.read(batch)) is None:
            return
        for item, answer in zip(seen.items, seen.findings.answers, strict=True):
            if isinstance(answer, Exception) and item.is_wanted:
                item.fail(answer)
        findings, ended_tracks = self._tracked(seen)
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

    def _tracked(self, seen: Seen) -> tuple[Findings, Sequence[tuple[int, ...]]]:
        if self._tracker is None:
            return seen.findings, [()] * len(seen.items)
        moments = [
            (item.stream, item.time, size, item.generation, is_still)
            if item.error is None and item.stream.policy.is_sequence
            else None
            for item, size, is_still in zip(seen.items, seen.sizes, seen.is_still, strict=True)
        ]
        boxes, ended = self._tracker.update(moments, seen.findings.boxes)
        return attrs.evolve(seen.findings, boxes=boxes), ended
