"""Converters, checks and equality for the frozen types that users handle."""

from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import numpy as np

from headrace.errors import UsageError
from headrace.stages.pictures.picture import Picture

Box = tuple[float, float, float, float]
Points = tuple[tuple[float, ...], ...]


def as_box(values: Iterable[float]) -> Box:
    x1, y1, x2, y2 = values
    return float(x1), float(y1), float(x2), float(y2)


def as_points(points: Iterable[Iterable[float]]) -> Points:
    return tuple([tuple(map(float, point)) for point in points])


def picture_of_array(rgb: Any, taker: str, alternative: str = "") -> Picture:
    array = np.asarray(rgb) if hasattr(rgb, "__array_interface__") else None
    if array is None or array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or not array.size:
        found = type(rgb).__name__ if array is None else f"{array.dtype}{list(array.shape)}"
        raise UsageError(
            f"{taker} got {found}. Pass an RGB uint8 array of shape (height, width, 3){alternative}."
        )
    return Picture.from_rgb(array)


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        both_float = all(np.asarray(each).dtype.kind == "f" for each in (a, b))
        return np.array_equal(a, b, equal_nan=both_float)
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b)


BY_CONTENT = attrs.cmp_using(eq=_same, require_same_type=False)
