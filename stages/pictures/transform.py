"""The one mapping between a frame's pixels and a model's input, used in both directions."""

import functools
from collections.abc import Sequence
from typing import Literal

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from headrace.errors import UsageError
from headrace.stages.pictures.warp import Warp, box_around

Fit = Literal["stretch", "letterbox", "crop"]
Align = Literal["center", "top-left"]
Size = tuple[int, int]  # width, height
Rectangle = tuple[float, float, float, float]  # x1, y1, x2, y2
PixelRectangle = tuple[int, int, int, int]
View = Rectangle | Warp | None  # what a model sees of a picture; None for all of it


@attrs.frozen(cache_hash=True)
class Transform:
    """`region` of the upright frame is resized to `content`, in an input of `input_size`.

    Both lie on whole pixels, so nothing is rounded on the way back. Content may overhang the input.
    With a `warp`, the aligned crop stands for the frame in all but `to_frame`.
    """

    region: PixelRectangle
    content: PixelRectangle
    input_size: Size
    frame_size: Size
    warp: Warp | None = None

    @functools.cached_property
    def scale(self) -> tuple[float, float]:
        """Frame pixels for each input pixel, along x and y."""
        (x1, y1, x2, y2), (left, top, right, bottom) = self.region, self.content
        return (x2 - x1) / (right - left), (y2 - y1) / (bottom - top)

    @functools.cached_property
    def offset(self) -> tuple[float, float]:
        """Where the input's top left corner lies in the frame."""
        x, y = (self.region[axis] - self.content[axis] * self.scale[axis] for axis in (0, 1))
        return x, y

    @property
    def visible(self) -> PixelRectangle:
        """The part of the input that shows the picture. The rest is padding."""
        (left, top, right, bottom), (width, height) = self.content, self.input_size
        return max(left, 0), max(top, 0), min(right, width), min(bottom, height)

    def to_frame(self, coordinates: ArrayLike) -> NDArray[np.float64]:
        """Points or boxes in input pixels, with x and y alternating along the last axis, in frame pixels."""
        values = np.asarray(coordinates, np.float64)
        if values.ndim == 0 or values.shape[-1] % 2:
            raise UsageError(
                f"to_frame needs x and y in turn along the last axis, and got shape {list(values.shape)}. "
                "Pass points as (..., 2) or boxes as (..., 4)."
            )
        if self.warp is not None and values.shape[-1] == 4:
            return box_around(self.warp.corners(values))
        if self.warp is not None:
            return self.warp.to_frame(values.reshape(-1, 2)).reshape(values.shape)
        mapped: NDArray[np.float64] = values.reshape(-1, 2) * self.scale + self.offset
        return mapped.reshape(values.shape)


@functools.lru_cache(maxsize=1024)
def fit_into(
    frame_size: Size,
    rectangle: Rectangle | None,
    input_size: Size,
    fit: Fit,
    align: Align,
    pixel_aspect: float = 1.0,
) -> Transform:
    """The transform that brings a rectangle of a frame, or all of it, into a model's input.

    A letterbox or a crop keeps the scene's shape, which is the frame's only if its pixels are square.
    """
    region = (0, 0, *frame_size) if rectangle is None else pixels_inside(rectangle, frame_size)
    size: Sequence[int] = input_size
    if fit != "stretch":
        extent = (region[2] - region[0]) * pixel_aspect, region[3] - region[1]
        ratios = [target / source for target, source in zip(input_size, extent, strict=True)]
        ratio = min(ratios) if fit == "letterbox" else max(ratios)
        size = [max(1, round(side * ratio)) for side in extent]
    left, top = (int((input_size[axis] - size[axis]) / 2) if align == "center" else 0 for axis in (0, 1))
    return Transform(region, (left, top, left + size[0], top + size[1]), input_size, frame_size)


def pixels_inside(rectangle: Rectangle, frame_size: Size) -> PixelRectangle:
    """The nearest whole pixels, and at least one."""
    (x1, y1, x2, y2), (width, height) = rectangle, frame_size
    if not (x1 < x2 and y1 < y2 and x1 < width and y1 < height and x2 > 0 and y2 > 0):
        raise UsageError(
            f"The region {tuple(rectangle)} holds no part of the {width}x{height} picture. "
            "Give (x1, y1, x2, y2) in the upright picture's pixels."
        )
    left, top = min(round(max(x1, 0)), width - 1), min(round(max(y1, 0)), height - 1)
    return left, top, max(round(min(x2, width)), left + 1), max(round(min(y2, height)), top + 1)
