"""Resizing: turns an interpolation and a coordinate convention into the tables of a Resample op."""

import functools
import math
import typing
from collections.abc import Mapping
from typing import Literal

import attrs
import numpy as np

from headrace.graph.layers.rearrange import positive_axes, require
from headrace.graph.ops.elementwise import Cast
from headrace.graph.ops.resample import Resample, Taps
from headrace.graph.tensor import Array, Tensor
from headrace.graph.writer import GraphWriter

MAX_TABLE_ENTRIES = 2**22
_TIE_TOLERANCE = 1e-6  # a place this close to halfway is a tie, as in ONNX Runtime

Mode = Literal["nearest", "linear", "cubic"]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Border = Literal["edge", "zero", "exclude"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]


@attrs.frozen
class Interpolation:
    """The names are ONNX's. Beyond the border, taps repeat the edge, read zero, or are left out."""

    mode: Mode = "nearest"
    coordinates: Coordinates = "half_pixel"
    rounding: Rounding = "round_prefer_floor"
    border: Border = "edge"
    cubic_a: float = -0.75
    antialias: bool = False


def resize(
    writer: GraphWriter,
    x: Tensor,
    sizes: Mapping[int, int],
    interpolation: Interpolation,
    *,
    scales: Mapping[int, float] | None = None,
    regions: Mapping[int, tuple[float, float]] | None = None,
    outside: float = 0,
) -> Tensor:
    """Give the axes in `sizes` those sizes.

    `scales` replaces new size / old size in the coordinate formulas. With tf_crop_and_resize, `regions` holds
    each axis's start and end as fractions, and places beyond the input get the value `outside`.
    Integers are interpolated as stored, and rounded.
    """
    _require_known(writer, interpolation)
    tables, masks = [], []
    for axis, (key, count) in zip(positive_axes(writer, list(sizes), x.rank), sizes.items(), strict=True):
        size = x.shape[axis]
        require(writer, min(size, count) > 0, "positive sizes", f"{size} resized to {count}")
        scale = (scales or {}).get(key, count / size)
        taps = 4 * math.ceil(1 / scale) if interpolation.antialias else 4
        require(writer, count * taps <= MAX_TABLE_ENTRIES, f"at most {MAX_TABLE_ENTRIES} taps", count * taps)
        region = (regions or {}).get(key, (0, 1))
        if (count, scale, region) == (size, 1, (0, 1)):
            continue
        places = _places(interpolation, size, count, scale, region)
        require(writer, bool(np.isfinite(places).all()), "a finite region", region)
        if interpolation.coordinates == "tf_crop_and_resize":
            masks.append(((places < 0) | (places > size - 1)).reshape(count, *[1] * (x.rank - axis - 1)))
            places = places.clip(0, size - 1)
        tables.append(_taps(interpolation, axis, places, size, scale))
        finite = tables[-1].weights is None or bool(np.isfinite(np.asarray(tables[-1].weights)).all())
        require(writer, finite, "an interpolation with finite weights", interpolation)
    y = _resample(writer, x, Resample(tuple(tables))) if tables else x
    masks = [mask for mask in masks if mask.any()]
    return functools.reduce(lambda y, mask: writer.map("where", writer.constant(mask), outside, y), masks, y)


def _require_known(writer: GraphWriter, how: Interpolation) -> None:
    chosen = (
        (how.mode, Mode),
        (how.coordinates, Coordinates),
        (how.rounding, Rounding),
        (how.border, Border),
    )
    for value, choices in chosen:
        names = typing.get_args(choices)
        require(writer, value in names, f"one of {', '.join(names)}", repr(value))


def _resample(writer: GraphWriter, x: Tensor, op: Resample) -> Tensor:
    if x.dtype.kind == "f" or all(taps.weights is None for taps in op.taps):
        return writer.apply(op, x)
    require(writer, x.dtype.kind != "b", "numbers to interpolate", x)
    limits = np.iinfo(x.dtype)
    rounded = writer.map("round", writer.apply(op, writer.cast(x, np.float32)))
    inside = writer.map("min", writer.map("max", rounded, limits.min), limits.max)
    return writer.apply(Cast(x.dtype, x.type.quantization), inside)


def _places(how: Interpolation, size: int, count: int, scale: float, region: tuple[float, float]) -> Array:
    """Where each output lies in the input."""
    # Frameworks choose the nearest pixel in single precision, and that decides the ties.
    index: Array = np.arange(count, dtype=np.float32 if how.mode == "nearest" else np.float64)
    match how.coordinates:
        case "asymmetric":
            return index / scale
        case "tf_half_pixel_for_nn":
            return (index + 0.5) / scale
        case "align_corners":
            return np.asarray(index * (size - 1) / max(count - 1, 1))
        case "tf_crop_and_resize":
            start, end = region
            span = (end - start) * (size - 1)
            steps = index * span / (count - 1) if count > 1 else index + span / 2
            return np.asarray(start * (size - 1) + steps)
        case "pytorch_half_pixel" if count == 1:
            return index
        case "half_pixel_symmetric":
            stored = index.dtype.type(scale)
            offset = size / 2 * (1 - count / (stored * size))
            return np.asarray(offset + (index.astype(np.float64) + 0.5) / stored - 0.5, index.dtype)
    return (index + 0.5) / scale - 0.5


def _taps(how: Interpolation, axis: int, places: Array, size: int, scale: float) -> Taps:
    if how.mode == "nearest":
        return Taps(axis, _nearest(places, how.rounding).clip(0, size - 1).astype(np.int32)[:, None])
    squeeze = min(scale, 1) if how.antialias else 1
    reach = math.ceil((1 if how.mode == "linear" else 2) / squeeze)
    indices = np.floor(places)[:, None] + np.arange(1 - reach, reach + 1)
    distances = np.abs(indices - places[:, None]) * squeeze
    weights = np.maximum(1 - distances, 0) if how.mode == "linear" else _cubic_weights(distances, how.cubic_a)
    inside = (indices >= 0) & (indices < size)
    counted = weights * inside if how.border == "exclude" else weights
    weights = (weights if how.border == "edge" else weights * inside) / counted.sum(1, keepdims=True)
    return Taps(axis, indices.clip(0, size - 1).astype(np.int32), weights.astype(np.float32))


def _nearest(places: Array, rounding: Rounding) -> Array:
    if rounding in ("floor", "ceil"):
        return np.floor(places) if rounding == "floor" else np.ceil(places)
    places = places.astype(np.float64)
    if rounding == "round_prefer_ceil":
        return np.floor(places + 0.5 + _TIE_TOLERANCE)
    return np.ceil(places - 0.5 - _TIE_TOLERANCE)


def _cubic_weights(distances: Array, a: float) -> Array:
    near = ((a + 2) * distances - (a + 3)) * distances**2 + 1
    far = ((distances - 5) * distances + 8) * distances * a - 4 * a
    return np.where(distances <= 1, near, np.where(distances < 2, far, 0))
