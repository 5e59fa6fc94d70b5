"""Pooling layers and reductions."""

import functools
import math
from collections.abc import Sequence

import attrs
import numpy as np

from headrace.graph.layers import activations, rearrange
from headrace.graph.layers.convolution import require_reach, require_window
from headrace.graph.layers.rearrange import require, require_spatial
from headrace.graph.ops.pooling import Pool
from headrace.graph.ops.reduction import Reduce, Reduction
from headrace.graph.ops.window import Window
from headrace.graph.tensor import Array, Shape, Tensor
from headrace.graph.writer import MAX_FOLDED_BYTES, GraphWriter


def reduce(
    writer: GraphWriter,
    x: Tensor,
    reduction: Reduction,
    axes: Sequence[int] | None = None,
    *,
    keep_dims: bool = False,
) -> Tensor:
    """Reduce over those axes, or over all."""
    reduced = sorted(rearrange.positive_axes(writer, range(x.rank) if axes is None else axes, x.rank))
    if any(x.shape[axis] != 1 for axis in reduced):
        x = writer.apply(Reduce(reduction, reduced), x)
    return x if keep_dims else rearrange.squeeze(writer, x, reduced)


def global_pool(writer: GraphWriter, x: Tensor, reduction: Reduction) -> Tensor:
    """[N, C, 1, ...]"""
    require_spatial(writer, x)
    return reduce(writer, x, reduction, range(2, x.rank), keep_dims=True)


def max_pool(writer: GraphWriter, x: Tensor, window: Window, *, ceil: bool = False) -> Tensor:
    return _pool(writer, x, Pool("max", _fitted(writer, x, window, ceil)))


def sum_pool(writer: GraphWriter, x: Tensor, window: Window, *, ceil: bool = False) -> Tensor:
    return _pool(writer, x, Pool("sum", _fitted(writer, x, window, ceil)))


def average_pool(
    writer: GraphWriter, x: Tensor, window: Window, *, ceil: bool = False, count_padding: bool = False
) -> Tensor:
    require(writer, x.dtype.kind == "f", "floats to average", x)
    if _is_global(x, window):
        return global_pool(writer, x, "mean")
    sums = sum_pool(writer, x, window, ceil=ceil)
    counts = window_counts(writer, x, window, sums.shape[2:], count_padding=count_padding)
    return writer.map("mul", sums, writer.constant(1 / np.maximum(counts, 1), x.dtype))


def l2_pool(
    writer: GraphWriter, x: Tensor, window: Window, *, ceil: bool = False, count_padding: bool = False
) -> Tensor:
    """The root of the mean of squares."""
    squares = activations.square(writer, x)
    return writer.map("sqrt", average_pool(writer, squares, window, ceil=ceil, count_padding=count_padding))


def window_counts(
    writer: GraphWriter, x: Tensor, window: Window, positions: Shape, *, count_padding: bool = False
) -> Array:
    """How many elements the window covers at each position; a scalar if that is the same everywhere.

    What ceil mode adds beyond the padding never counts.
    """
    small = 8 * math.prod(positions) <= MAX_FOLDED_BYTES
    require(writer, small, f"a table of at most {MAX_FOLDED_BYTES} bytes", f"{list(positions)} positions")
    counts = []
    for axis, size in enumerate(x.shape[2:]):
        before, dilation = window.before[axis], window.dilations[axis]
        low, high = (-before, size + window.after[axis]) if count_padding else (0, size)
        starts = np.arange(positions[axis]) * window.strides[axis] - before
        first, stop = (np.clip(-((starts - edge) // dilation), 0, window.size[axis]) for edge in (low, high))
        counts.append(stop - first)
    table: Array = functools.reduce(np.multiply.outer, counts)
    return np.asarray(table.flat[0]) if table.min() == table.max() else table


def overhangs(writer: GraphWriter, x: Tensor, window: Window) -> bool:
    """Whether in ceil mode the last position reaches beyond the padding."""
    return bool(np.greater(_fitted(writer, x, window, True).after, window.after).any())


def _pool(writer: GraphWriter, x: Tensor, op: Pool) -> Tensor:
    if _is_global(x, op.window):
        return global_pool(writer, x, op.reduction)
    require_reach(writer, x, op.window)
    return writer.apply(op, x)


def _is_global(x: Tensor, window: Window) -> bool:
    return window.size == window.extent == x.shape[2:] and not any(window.before + window.after)


def _fitted(writer: GraphWriter, x: Tensor, window: Window, ceil: bool) -> Window:
    """In ceil mode, pad for one more position, unless it would start beyond the input."""
    require_window(writer, x, window)
    if not ceil:
        return window
    after = []
    for size, extent, stride, before, pad in zip(
        x.shape[2:], window.extent, window.strides, window.before, window.after, strict=True
    ):
        last_start = -((extent - size - before - pad) // stride) * stride
        after.append(last_start + extent - size - before if last_start < size + before else pad)
    return attrs.evolve(window, after=after)
