"""Interpolation at places that come from data.

The common cases are a core op. The others are one gather of all the taps, and their weighted sum.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from headrace.graph.layers import activations, pooling, rearrange
from headrace.graph.layers.rearrange import require
from headrace.graph.layers.resize import Mode
from headrace.graph.ops.indexing import GatherElements
from headrace.graph.ops.sampling import GridSample
from headrace.graph.tensor import Tensor
from headrace.graph.writer import GraphWriter

Padding = Literal["zeros", "border", "reflection"]

_CUBIC_A = -0.75
_OFFSETS = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}


def grid_sample(
    writer: GraphWriter,
    x: Tensor,
    grid: Tensor,
    mode: Mode = "linear",
    padding: Padding = "zeros",
    *,
    align_corners: bool = False,
) -> Tensor:
    """x [N, C, *spatial] at grid [N, *size, spatial axes]: places from -1 to 1, innermost axis first."""
    fits = x.rank == grid.rank >= 3 and (grid.shape[0], grid.shape[-1]) == (x.shape[0], x.rank - 2)
    require(writer, fits, f"a grid [N, *size, {x.rank - 2}] for {x.type}", grid)
    if x.rank == 4 and mode != "cubic" and padding != "reflection":
        return writer.apply(GridSample(mode, padding, align_corners), x, writer.cast(grid, np.float32))
    points = writer.reshape(
        writer.cast(grid, np.float32), (x.shape[0], math.prod(grid.shape[1:-1]), x.rank - 2)
    )
    places = [
        activations.linear(writer, each, (size - align_corners) / 2, (size - 1) / 2)
        for each, size in zip(rearrange.unstack(writer, points, -1)[::-1], x.shape[2:], strict=True)
    ]
    sampled = sample(writer, x, places, mode, padding, align_corners=align_corners)
    return writer.reshape(sampled, (*x.shape[:2], *grid.shape[1:-1]))


def sample(
    writer: GraphWriter,
    x: Tensor,
    places: Sequence[Tensor],
    mode: Mode = "linear",
    padding: Padding = "zeros",
    *,
    align_corners: bool = False,
) -> Tensor:
    """x [N, C, *spatial] at P points, given in pixels by one [N, P] tensor per spatial axis: [N, C, P]."""
    require(writer, x.dtype.kind == "f" and x.type.size > 0, "floats to sample", x)
    batch, points = places[0].shape
    flat, weights = writer.constant(0, np.int32), writer.constant(1, np.float32)
    for axis, (place, size) in enumerate(zip(places, x.shape[2:], strict=True)):
        # Each spatial axis has its taps along an axis of its own, so that their products broadcast.
        place = writer.reshape(writer.cast(place, np.float32), (batch, *[1] * len(places), points))
        offsets = np.reshape(_OFFSETS[mode], (-1, *[1] * (len(places) - axis)))
        if mode != "cubic":
            place = _brought_inside(writer, place, size, padding, align_corners)
        taps = writer.map("round" if mode == "nearest" else "floor", place)
        taps = writer.map("add", taps, writer.constant(offsets, np.float32))
        weight = _weight(writer, writer.map("abs", writer.map("sub", taps, place)), mode)
        taps = _brought_inside(writer, taps, size, padding, align_corners)
        clamped = activations.clip(writer, taps, 0, size - 1)
        if padding == "zeros":
            weight = writer.map("where", writer.map("equal", taps, clamped), weight, 0)
        flat = writer.map("add", writer.map("mul", flat, size), writer.cast(clamped, np.int32))
        weights = writer.map("mul", weights, weight)
    shape = (batch, 1, len(_OFFSETS[mode]) ** len(places), points)
    pixels = writer.reshape(x, (*x.shape[:2], math.prod(x.shape[2:]), 1))
    seen = writer.apply(GatherElements(2), pixels, writer.reshape(flat, shape))
    weights = writer.reshape(rearrange.broadcast(writer, weights, flat.shape), shape)
    return pooling.reduce(writer, writer.map("mul", seen, writer.cast(weights, x.dtype)), "sum", [2])


def _weight(writer: GraphWriter, distance: Tensor, mode: Mode) -> Tensor:
    if mode == "nearest":
        return writer.constant(1, np.float32)
    if mode == "linear":
        return writer.map("sub", 1, distance)
    near = _polynomial(writer, distance, [_CUBIC_A + 2, -_CUBIC_A - 3, 0, 1])
    far = _polynomial(writer, distance, [_CUBIC_A, -5 * _CUBIC_A, 8 * _CUBIC_A, -4 * _CUBIC_A])
    return writer.map("where", writer.map("less_equal", distance, 1), near, far)


def _polynomial(writer: GraphWriter, x: Tensor, coefficients: Sequence[float]) -> Tensor:
    total = writer.constant(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        total = writer.map("add", writer.map("mul", total, x), coefficient)
    return total


def _brought_inside(writer: GraphWriter, place: Tensor, size: int, padding: Padding, corners: bool) -> Tensor:
    if padding == "zeros":
        return place
    low, span = (0, size - 1) if corners else (-0.5, size)
    if padding == "reflection" and span > 0:
        phase = writer.map("mod", writer.map("sub", place, low), 2 * span)
        place = writer.map("sub", low + span, writer.map("abs", writer.map("sub", phase, span)))
    return activations.clip(writer, place, 0, size - 1)
