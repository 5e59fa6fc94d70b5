"""What a head read from a batch, before it is joined to frames or, for crops, to detections."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, TypeVarTuple

import attrs

from headrace.stages.results.boxes import Boxes, Row
from headrace.stages.results.detection import Classification, Outputs
from headrace.stages.results.masks import Segmentation

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


@attrs.define(eq=False)
class Answer:
    """All but the boxes, for one row of the batch."""

    classifications: tuple[Classification, ...] = ()
    segmentation: Segmentation | None = None
    outputs: Outputs | None = None
    value: Any = None


BLANK = Answer()


@attrs.frozen(eq=False)
class Findings:
    answers: Sequence[Answer | Exception]  # an error fails only its own row
    boxes: Boxes | None = None

    def boxes_by_row(self) -> Sequence[Iterable[Row]]:
        return [()] * len(self.answers) if self.boxes is None else self.boxes.spans(len(self.answers))


def answer_or_error(read: Callable[[*Arguments], T], *arguments: *Arguments) -> T | Exception:
    try:
        return read(*arguments)
    except Exception as error:
        return error
