"""The step behind `Crops`: a shot of each detection, batched over many frames and streams."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set

import attrs

from headrace.pipeline.actor import Actor
from headrace.pipeline.batch import Batch, Send
from headrace.pipeline.item import Item
from headrace.pipeline.loops import Lane
from headrace.pipeline.stream import Stream
from headrace.stages.models.inference import Inference
from headrace.stages.results.boxes import Row
from headrace.stages.results.detection import Detection
from headrace.stages.results.findings import Answer
from headrace.stages.results.result import Result
from headrace.stages.sources.capture import Capture
from headrace.stages.steps.crops import Crops, rectangle_of, with_answer
from headrace.stages.steps.shots import Flight, Shot, completing, flights_of

_ROUNDING = 1e-6  # of presentation times


@attrs.define(eq=False)
class _Question:
    """One crop. With `refresh`, later frames of its track count on the same answer."""

    time: float
    answer: Answer | None = None
    boxes: Iterable[Row] = ()


@attrs.define(eq=False)
class _Inquiry:
    """All that is asked about one batch."""

    asked: dict[Item[Capture], list[_Question | None]] = attrs.field(factory=dict)  # for each detection
    unanswered: dict[Shot, _Question] = attrs.field(factory=dict)
    unread: list[Flight] = attrs.field(factory=list)
    errors: dict[Item[Capture], Exception] = attrs.field(factory=dict)


class Cascade(Actor[Batch[Capture]]):
    """`split` stands before the model's actors, and the actor itself after them.

    Both work off the pipeline's thread, as a batch may hold thousands of boxes.
    """

    def __init__(self, name: str, model: Inference, crops: Crops, labels: Set[str] | None) -> None:
        self.name, self._model, self._crops, self._labels = name, model, crops, labels
        self._inquiries: dict[Batch[Capture], _Inquiry] = {}
        self._remembered: defaultdict[Stream, dict[int, _Question]] = defaultdict(dict)
        self._lane = Lane(name)

    async def split(self, batch: Batch[Capture], send: Send[Flight]) -> None:
        inquiry = self._inquiries[batch] = _Inquiry()
        items = batch.wanted()
        while items:
            shots = await self._lane.run(functools.partial(self._ask, items, inquiry))
            flights = flights_of(batch, self._model, shots)
            inquiry.unread += flights
            for flight in flights:
                await send(flight)
            if not (flights and self._crops.refresh):
                break
            await flights[-1].collected.wait()
            items = await self._lane.run(functools.partial(_let_down, inquiry))
        for stream in batch.ended:
            self._remembered.pop(stream, None)
        await send(*completing(batch, self._model, ()))

    async def handle(self, batch: Batch[Capture]) -> None:
        inquiry = self._inquiries.pop(batch)
        if inquiry.asked or inquiry.errors:
            await self._lane.run(functools.partial(_apply, inquiry))

    def close(self) -> None:
        self._lane.close()

    def _ask(self, items: Sequence[Item[Capture]], inquiry: _Inquiry) -> list[Shot]:
        shots: list[Shot] = []
        for item in items:
            try:
                if not isinstance(result := item.value, Result):
                    raise TypeError(f"it takes a Result, and was given {type(result).__name__}")
                remembered = self._recall(item, result)
                inquiry.asked[item] = [
                    self._question(item, each, remembered, inquiry, shots) for each in result.detections
                ]
            except Exception as error:  # a user's stage may have made anything of the frame
                inquiry.errors[item] = error
        return shots

    def _recall(self, item: Item[Capture], result: Result) -> dict[int, _Question]:
        if not self._crops.refresh:
            return {}
        oldest = item.time - self._crops.refresh + _ROUNDING
        self._remembered[item.stream] = remembered = {
            track: question
            for track, question in self._remembered[item.stream].items()
            if oldest < question.time <= item.time and track not in result.ended_tracks
        }
        return remembered

    def _question(
        self,
        item: Item[Capture],
        detection: Detection,
        remembered: dict[int, _Question],
        inquiry: _Inquiry,
        shots: list[Shot],
    ) -> _Question | None:
        if self._labels is not None and detection.label not in self._labels:
            return None
        if detection.track_id in remembered:
            return remembered[detection.track_id]
        rectangle = rectangle_of(detection, self._crops, item.original.picture.layout.upright_size)
        if rectangle is None:
            return None
        shots.append(Shot(item, rectangle))
        question = inquiry.unanswered[shots[-1]] = _Question(item.time)
        if detection.track_id is not None and self._crops.refresh:
            remembered[detection.track_id] = question
        return question


def _read(inquiry: _Inquiry) -> None:
    for flight in inquiry.unread:
        if (findings := flight.read()) is not None:
            for shot, answer, boxes in zip(
                flight.shots, findings.answers, findings.boxes_by_row(), strict=True
            ):
                if isinstance(answer, Exception):
                    inquiry.errors.setdefault(shot.item, answer)
                else:
                    question = inquiry.unanswered.pop(shot)
                    question.answer, question.boxes = answer, boxes
    for question in inquiry.unanswered.values():
        question.time = -math.inf  # too old to be remembered
    inquiry.unread, inquiry.unanswered = [], {}


def _let_down(inquiry: _Inquiry) -> list[Item[Capture]]:
    """The frames that must ask again, as they counted on another frame's crop and it failed."""
    _read(inquiry)
    return [
        item
        for item, questions in inquiry.asked.items()
        if item.is_wanted
        and item not in inquiry.errors
        and any(each and not each.answer for each in questions)
    ]


def _apply(inquiry: _Inquiry) -> None:
    _read(inquiry)
    for item, error in inquiry.errors.items():
        if item.is_wanted:
            item.fail(error)
    for item, questions in inquiry.asked.items():
        if item.is_wanted and any(questions) and isinstance(result := item.value, Result):
            detections = [
                with_answer(detection, each.answer, each.boxes) if each and each.answer else detection
                for detection, each in zip(result.detections, questions, strict=True)
            ]
            item.value = attrs.evolve(result, detections=detections)
