"""The settings of a cascade: which boxes get a second model's opinion, and what becomes of it."""

import math
from collections.abc import Iterable

import attrs

from headrace.checks import check_number
from headrace.errors import UsageError
from headrace.stages.models.model import Model
from headrace.stages.pictures.transform import Rectangle, Size
from headrace.stages.results.boxes import Row
from headrace.stages.results.detection import Detection, detections_of
from headrace.stages.results.findings import Answer


def _names(classes: Iterable[str | int] | str | int | None) -> tuple[str | int, ...] | None:
    if classes is None:
        return None
    return tuple(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else (classes,)


@attrs.frozen(kw_only=True, eq=False)
class Crops:
    """Runs `model` on each detection's part of the full-resolution frame.

    `classes` names the detections to look at. `margin` widens a box on every side, as a share of its width
    and height. A box with a side under `min_size` pixels is passed over. With `refresh`, a track's answer
    is used again for so many seconds of presentation time.
    """

    model: Model = attrs.field(kw_only=False)
    classes: tuple[str | int, ...] | None = attrs.field(default=None, converter=_names)
    margin: float = 0.0
    min_size: float = 0.0
    refresh: float | None = None

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.model, Model):
            raise UsageError(
                f"Crops needs a model, not a {type(self.model).__name__}. Pass headrace.load(...)."
            )
        if self.model.graph.states:
            raise UsageError(
                f"{self.model.name} carries state from frame to frame, and crops have no such order. "
                "Use a model without state."
            )
        if self.classes == ():
            raise UsageError("classes is empty, so nothing would be cropped. Leave it out to crop all boxes.")
        check_number("margin", self.margin, zero=True, most=10, unit="box sizes")
        check_number("min_size", self.min_size, zero=True, most=math.inf, unit="pixels")
        if self.refresh is not None:
            check_number("refresh", self.refresh, zero=True, most=math.inf, unit="seconds")


def rectangle_of(detection: Detection, crops: Crops, frame_size: Size) -> Rectangle | None:
    """The whole pixels to cut, or None for a box that is too small or lies outside the frame."""
    (x1, y1, x2, y2), (width, height) = detection.box, frame_size
    across, down = x2 - x1, y2 - y1
    if not math.isfinite(across + down) or min(across, down) < crops.min_size:
        return None
    left, right = (
        round(x) for x in (max(x1 - crops.margin * across, 0), min(x2 + crops.margin * across, width))
    )
    top, bottom = (
        round(y) for y in (max(y1 - crops.margin * down, 0), min(y2 + crops.margin * down, height))
    )
    return (left, top, right, bottom) if left < right and top < bottom else None


def with_answer(detection: Detection, answer: Answer, rows: Iterable[Row]) -> Detection:
    """Adds to the answers of earlier cascades. Boxes or a segmentation, in frame pixels, become the value."""
    values = (answer.value, answer.segmentation, detections_of(rows) or None, detection.value)
    return attrs.evolve(
        detection,
        classifications=detection.classifications + answer.classifications,
        outputs={**detection.outputs, **(answer.outputs or {})},
        value=next((value for value in values if value is not None), None),
    )
