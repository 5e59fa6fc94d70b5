"""A model that looks at whole frames: one shot of each, and a Result from what it finds."""

import functools
from collections.abc import Sequence

import attrs

from headrace.pipeline.actor import Actor
from headrace.pipeline.batch import Batch, Send
from headrace.pipeline.item import Item
from headrace.pipeline.loops import Lane, Shortcut
from headrace.stages.models.heads.custom import UserHead
from headrace.stages.models.inference import Inference
from headrace.stages.pictures.transform import Transform
from headrace.stages.results.findings import Findings
from headrace.stages.results.result import new_result
from headrace.stages.sources.capture import Capture
from headrace.stages.steps.shots import Flight, Shot, completing, flights_of
from headrace.stages.tracking.batch import BatchTracker
from headrace.stages.tracking.settings import Tracker


class WholeFrames(Actor[Batch[Capture]]):
    """`split` stands before the model's actors, and the actor itself after them."""

    def __init__(self, name: str, model: Inference, tracker: Tracker | None, images: bool) -> None:
        self.name, self._model, self._images = name, model, images
        self._tracker = None if tracker is None else BatchTracker(tracker)
        self._flights: dict[Batch[Capture], Flight] = {}
        self._lane = Lane(name)
        may_block = images or isinstance(model.head, UserHead)  # a picture may have to come from the device
        self._run = self._lane.run if may_block else Shortcut(self._lane.run).run

    async def split(self, batch: Batch[Capture], send: Send[Flight]) -> None:
        shots = [Shot(item, item.original.source.roi) for item in batch.wanted()]
        (self._flights[batch],) = completing(batch, self._model, flights_of(batch, self._model, shots))
        await send(self._flights[batch])

    async def handle(self, batch: Batch[Capture]) -> None:
        flight = self._flights.pop(batch)
        if flight.outputs is not None:
            await self._run(functools.partial(self._make_results, flight))
        if self._tracker is not None:
            for stream in batch.ended:
                self._tracker.forget(stream)

    def close(self) -> None:
        self._lane.close()

    def _make_results(self, flight: Flight) -> None:
        findings = flight.read()
        assert findings is not None
        items = [shot.item for shot in flight.shots]
        for item, answer in zip(items, findings.answers, strict=True):
            if isinstance(answer, Exception) and item.is_wanted:
                item.fail(answer)
        findings, ended_tracks = self._tracked(items, flight.transforms, findings)
        rows = zip(
            items, flight.transforms, findings.answers, findings.boxes_by_row(), ended_tracks, strict=True
        )
        for item, transform, answer, boxes, ended in rows:
            if not isinstance(answer, Exception):
                item.value = new_result(
                    item.stream.name,
                    item.source,
                    item.index,
                    item.time,
                    item.timestamp,
                    transform.frame_size,
                    answer,
                    boxes,
                    ended,
                    item.original.picture.detached() if self._images else None,
                )

    def _tracked(
        self, items: Sequence[Item[Capture]], transforms: Sequence[Transform], findings: Findings
    ) -> tuple[Findings, Sequence[tuple[int, ...]]]:
        if self._tracker is None:
            return findings, [()] * len(items)
        moments = [
            (item.stream, item.time, transform.frame_size, item.generation) if item.error is None else None
            for item, transform in zip(items, transforms, strict=True)
        ]
        boxes, ended = self._tracker.update(moments, findings.boxes)
        return attrs.evolve(findings, boxes=boxes), ended
