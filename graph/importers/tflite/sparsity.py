"""Expands TFLite's sparse constants, which pruned models feed to DENSIFY."""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from headrace.graph.op import expect
from headrace.graph.tensor import Array, Shape
from headrace.graph.writer import MAX_FOLDED_BYTES


@attrs.frozen(eq=False)
class Level:
    """One level of the tree of coordinates: dense with a size, or compressed as in a CSR matrix."""

    dense_size: int
    segments: Array | None = None
    indices: Array | None = None


def densify(
    values: Array, shape: Shape, order: Sequence[int], block_map: Sequence[int], levels: Sequence[Level]
) -> Array:
    """`order` gives each level's axis. Axis len(shape) + i runs within the blocks of axis block_map[i]."""
    rank, size = len(shape), math.prod(shape)
    whole = sorted(order) == list(range(rank + len(block_map))) and len(levels) == len(order)
    expect(whole and rank > 0, "a level for each axis of a sparse tensor", list(order))
    expect(0 < size * values.itemsize <= MAX_FOLDED_BYTES, f"at most {MAX_FOLDED_BYTES} dense bytes", shape)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for block, axis in enumerate(block_map):
        strides.append(strides[axis])
        strides[axis] *= levels[order.index(rank + block)].dense_size
    places = np.zeros(1, np.int64)
    for axis, level in zip(order, levels, strict=True):
        if level.segments is None or level.indices is None:
            expect(0 < level.dense_size * max(len(places), 1) <= size, "a size that fits", level.dense_size)
            places = np.add.outer(places, np.arange(level.dense_size) * strides[axis]).ravel()
        else:
            counts = np.diff(level.segments)
            expect(np.abs(counts).sum() == len(level.indices), "segments that cover the indices", "others")
            places = np.repeat(places, counts) + level.indices * strides[axis]
    expect(len(places) == len(values), f"{len(places)} sparse values", len(values))
    dense = np.zeros(size, values.dtype)
    dense[places] = values
    return dense.reshape(shape)
