"""The settings of a cascade: which boxes get a further model's opinion, and how they are cut."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import attrs

from headrace.checks import check_number, is_number, refusal
from headrace.errors import UsageError
from headrace.stages.models.model import Model
from headrace.stages.pictures.picture import PictureLayout
from headrace.stages.pictures.transform import View
from headrace.stages.pictures.warp import Warp, warp_onto
from headrace.stages.results.detection import Detection
from headrace.stages.sources.source import class_names

Template = tuple[tuple[float, float] | None, ...]
_FARTHEST = 1e6  # pixels


def _template(points: Iterable[Any] | None) -> Template | None:
    if points is None:
        return None
    wanted = "a list with one (x, y) in the model's input, or None, for each keypoint"
    try:
        pairs = [None if each is None else tuple(each) for each in points]
    except TypeError:
        raise refusal("align", points, wanted) from None
    places = [each for each in pairs if each is not None]
    if not all(len(each) == 2 and all(is_number(x, -_FARTHEST, _FARTHEST) for x in each) for each in places):
        raise refusal("align", points, wanted)
    if len(set(places)) < 2:
        raise UsageError("align needs two different points or more, to fix a crop's angle and size.")
    return tuple((float(each[0]), float(each[1])) if each else None for each in pairs)


def _further(steps: "Crops | Sequence[Crops] | None") -> tuple["Crops", ...]:
    if steps is None:
        return ()
    return tuple(steps) if isinstance(steps, Sequence) and not isinstance(steps, str) else (steps,)


@attrs.frozen(kw_only=True, eq=False)
class Crops:
    """Runs `model` on each detection's part of the full-resolution frame.

    `classes` names the detections to look at. `margin` widens a box on every side, as a share of its width
    and height. A box with a side under `min_size` pixels is passed over. With `refresh`, a track's answer
    is used again for so many seconds of presentation time. `align` has a place in the model's input for each
    of a detection's keypoints, and the crop is turned and scaled to bring them there. `then` holds further
    `Crops`, for the boxes that `model` finds.
    """

    model: Model = attrs.field(kw_only=False)
    classes: tuple[str | int, ...] | None = attrs.field(default=None, converter=class_names)
    margin: float = 0.0
    min_size: float = 0.0
    refresh: float | None = None
    align: Template | None = attrs.field(default=None, converter=_template)
    then: tuple["Crops", ...] = attrs.field(default=(), converter=_further)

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
        if self.align is not None:
            self._check_alignment(self.align)
        for step in self.then:
            if not isinstance(step, Crops):
                raise UsageError(
                    f"The then of a Crops takes further Crops, not a {type(step).__name__}. Wrap a model as "
                    "Crops(model), and put other steps in the pipeline's own then."
                )

    def _check_alignment(self, template: Template) -> None:
        if self.margin:
            raise UsageError("margin has no effect with align, whose points say what is cut. Leave it out.")
        if all(0 <= x <= 1 for place in template for x in place or ()):
            width, height = self.model.input_size
            raise UsageError(
                f"The points of align all lie between 0 and 1. Give them in pixels of {self.model.name}'s "
                f"{width}x{height} input."
            )


def view_of(detection: Detection, crops: Crops, layout: PictureLayout) -> View:
    """What to cut. None for a box that is too small, lies outside the frame or cannot be aligned."""
    (x1, y1, x2, y2), (width, height) = detection.box, layout.upright_size
    across, down = x2 - x1, y2 - y1
    if not math.isfinite(across + down) or min(across, down) < crops.min_size:
        return None
    if crops.align is not None:
        return _aligned(detection, crops.align, layout.upright_aspect)
    left, right = (
        round(x) for x in (max(x1 - crops.margin * across, 0), min(x2 + crops.margin * across, width))
    )
    top, bottom = (
        round(y) for y in (max(y1 - crops.margin * down, 0), min(y2 + crops.margin * down, height))
    )
    return (left, top, right, bottom) if left < right and top < bottom else None


def _aligned(detection: Detection, template: Template, pixel_aspect: float) -> Warp | None:
    if len(detection.keypoints) != len(template):
        raise UsageError(
            f"align has {len(template)} points, and a {detection.label!r} has {len(detection.keypoints)} "
            "keypoints. Give one point or None for each keypoint, or leave such boxes out with classes."
        )
    pairs = [(place, point) for place, point in zip(template, detection.keypoints, strict=True) if place]
    places, landmarks = ([complex(*point[:2]) for point in side] for side in zip(*pairs, strict=True))
    return warp_onto(places, landmarks, pixel_aspect)
