"""The boxes of a frame on their way through a cascade, and what is asked and known about each."""

from collections import Counter
from collections.abc import Iterable

import attrs

from headrace.stages.pictures.transform import Size, View
from headrace.stages.pictures.warp import Warp
from headrace.stages.results.boxes import Row
from headrace.stages.results.detection import Detection, detections_of
from headrace.stages.results.findings import Answer
from headrace.stages.results.result import Result
from headrace.stages.results.unwarp import carried, detection_in_frame, segmentation_in_frame
from headrace.stages.results.values import Box
from headrace.stages.steps.wiring import CropsStep

Track = tuple[int, *tuple[str, ...]]  # an id, and the labels that lead from its box to one inside it
Known = dict[CropsStep, "Question"]  # shared by the frames that repeat a box


@attrs.define(eq=False)
class Question:
    """One crop. Later frames may count on the same answer."""

    time: float
    box: Box
    answer: Answer | None = None
    has_failed: bool = False
    found: tuple[Detection, ...] = ()
    known: tuple[Known, ...] = ()  # of each box found

    def settle(self, answer: Answer, rows: Iterable[Row], view: View, input_size: Size, size: Size) -> None:
        found = detections_of(rows)
        if isinstance(view, Warp):
            found = tuple(filter(None, (detection_in_frame(each, view, size) for each in found)))
            if answer.segmentation is not None:
                grid = segmentation_in_frame(answer.segmentation, view, input_size)
                answer = attrs.evolve(answer, segmentation=grid)
        self.found, self.known, self.answer = found, tuple({} for _ in found), answer


@attrs.define(eq=False)
class Subject:
    detection: Detection
    track: Track | None
    known: Known
    inner: list["Subject"] = attrs.field(factory=list)

    def learn(self, question: Question, step: CropsStep, frame_size: Size) -> list["Subject"]:
        """Adds an answer to those of earlier steps, and returns the boxes in it."""
        detection, answer = self.detection, question.answer
        assert answer is not None
        boxes = None if step.then else question.found or None
        values = (answer.value, answer.segmentation, boxes, detection.value)
        self.detection = attrs.evolve(
            detection,
            classifications=detection.classifications + answer.classifications,
            outputs={**detection.outputs, **(answer.outputs or {})},
            value=next((value for value in values if value is not None), None),
        )
        if not question.found:
            return []
        counts = Counter(each.label for each in question.found)  # two of a kind could be mixed up
        inner = [
            Subject(now, (*self.track, now.label) if self.track and counts[now.label] == 1 else None, known)
            for each, known in zip(question.found, question.known, strict=True)
            if (now := carried(each, question.box, detection.box, frame_size))
        ]
        self.inner += inner
        return inner

    def finished(self) -> Detection:
        if not self.inner:
            return self.detection
        inner = (each.finished() for each in self.inner)
        return attrs.evolve(self.detection, detections=(*self.detection.detections, *inner))


@attrs.frozen(eq=False)
class Tree:
    """A frame's value between the first and the last step of a cascade."""

    result: Result
    found_by: dict[CropsStep | None, list[Subject]]  # the result's own boxes are under None

    def finished(self) -> Result:
        subjects = self.found_by[None]
        if all(each.detection is old for each, old in zip(subjects, self.result.detections, strict=True)):
            return self.result
        return attrs.evolve(self.result, detections=[each.finished() for each in subjects])
