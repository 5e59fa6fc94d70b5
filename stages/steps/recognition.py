"""Tracking by appearance: shots of the boxes that leave the tracker in doubt."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from headrace.errors import UsageError
from headrace.pipeline.batch import Batch, Send
from headrace.pipeline.item import Item
from headrace.stages.models.inference import Inference
from headrace.stages.pictures.overlap import Floats
from headrace.stages.results.boxes import Boxes
from headrace.stages.results.findings import Answer
from headrace.stages.sources.capture import Capture
from headrace.stages.steps.frames import Frames
from headrace.stages.steps.reports import Reports, Tracked, fail_rows, moments_of, with_boxes
from headrace.stages.steps.shots import Flight, Shot, completing, flights_of
from headrace.stages.tracking.appearance import Doubts
from headrace.stages.tracking.settings import Tracker


class Recognition(Reports):
    """`split` stands before the actors of the appearance model, and the actor itself after them.

    What is in doubt at a frame depends on the answers for the one before. So each step waits for its own.
    """

    def __init__(self, name: str, frames: Frames, tracker: Tracker, images: bool, model: Inference) -> None:
        super().__init__(name, frames, tracker, images)
        self._model = model
        self._failures: dict[Batch[Capture], Exception] = {}
        self._answers: dict[Batch[Capture], Tracked] = {}

    async def split(self, batch: Batch[Capture], send: Send[Flight]) -> None:
        questions = self._questions(batch)
        while flights := await self._lane.run(functools.partial(next, questions, None)):
            for flight in flights:
                await send(flight)
            await flights[-1].collected.wait()
        await send(*completing(batch, self._model, ()))

    def _may_block(self, batch: Batch[Capture]) -> bool:
        return self._images

    def _tracked(self, batch: Batch[Capture]) -> Tracked | None:
        if batch in self._failures:
            raise self._failures.pop(batch)
        return self._answers.pop(batch, None)

    def _questions(self, batch: Batch[Capture]) -> Iterator[list[Flight]]:
        """It goes on once the flights are back. A failure is kept for the actor, which has a supervisor."""
        assert self._tracker is not None
        try:
            if (seen := self._frames.read(batch)) is None:
                return
            fail_rows(seen)
            boxes, ended, steps = self._tracker.begin(moments_of(seen), seen.findings.boxes)
            for step in steps:
                doubts, indices = Doubts(step), step.seen.indices
                crops = {each: _crop(seen.items, boxes, indices[each]) for each in doubts.wanted.tolist()}
                wholes = {each: _whole(crops[each].item) for each in doubts.backdrops}
                if flights := flights_of(batch, self._model, [*crops.values(), *wholes.values()]):
                    yield flights
                found = _embeddings(flights)
                doubts.settle(
                    *(
                        {each: found[shot] for each, shot in own.items() if shot in found}
                        for own in (crops, wholes)
                    )
                )
            self._answers[batch] = with_boxes(seen, boxes), ended
        except Exception as error:
            self._failures[batch] = error


def _crop(items: Sequence[Item[Capture]], boxes: Boxes, index: int) -> Shot:
    """A box lies in its frame, and has an area."""
    (left, top), (right, bottom) = np.floor(boxes.xyxy[index, :2]), np.ceil(boxes.xyxy[index, 2:])
    return Shot(items[boxes.owners[index]], (int(left), int(top), int(right), int(bottom)))


def _whole(item: Item[Capture]) -> Shot:
    return Shot(item, item.original.source.roi)


def _embeddings(flights: Sequence[Flight]) -> dict[Shot, Floats]:
    """Of length 1. One without a direction is left out."""
    found = {}
    for flight in flights:
        if (findings := flight.read()) is not None:
            for shot, answer in zip(flight.shots, findings.answers, strict=True):
                if isinstance(vector := _vector(answer), Exception):
                    if shot.item.is_wanted:
                        shot.item.fail(vector)
                elif 0 < (length := np.linalg.norm(vector)) < np.inf:
                    found[shot] = vector / length
    return found


def _vector(answer: Answer | Exception) -> Floats | Exception:
    if isinstance(answer, Exception):
        return answer
    given = next(iter(answer.outputs.values())) if answer.outputs else answer.value
    if not isinstance(given, np.ndarray) or given.size < 2 or given.dtype.kind not in "fiu":
        return UsageError(
            "The head of the appearance model must return a NumPy array of two numbers or more."
        )
    return given.astype(np.float64).ravel()
