"""Gathering, scattering and ranking. Indices may be negative."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from headrace.graph.layers import rearrange
from headrace.graph.layers.rearrange import positive_axis, require
from headrace.graph.ops.indexing import Accumulate, GatherElements, ScatterElements, ScatterReduction, TopK
from headrace.graph.tensor import Tensor
from headrace.graph.writer import MAX_FOLDED_BYTES, GraphWriter


def positions(writer: GraphWriter, count: int, trailing_axes: int = 0) -> Tensor:
    """The int64 constant 0, 1, ..., count - 1, with that many axes of size 1 after it."""
    small = 8 * count <= MAX_FOLDED_BYTES
    require(writer, small, f"a computed constant of at most {MAX_FOLDED_BYTES} bytes", f"{8 * count} bytes")
    return writer.constant(np.arange(count).reshape(-1, *[1] * trailing_axes), np.int64)


def gather(writer: GraphWriter, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """NumPy's take: the axes of `indices` replace `axis`."""
    axis = positive_axis(writer, axis, x.rank)
    _require_inside(writer, indices, x.shape[axis])
    if (evenly := _as_slice(indices, x.shape[axis])) is not None:
        taken = rearrange.sliced(writer, x, {axis: evenly})
    else:
        line = [indices.type.size if each == axis else 1 for each in range(x.rank)]
        taken = writer.apply(GatherElements(axis), x, writer.reshape(indices, line))
    return writer.reshape(taken, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def gather_elements(writer: GraphWriter, x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """The result has the shape of `indices`, which may be smaller than x along the other axes."""
    axis = positive_axis(writer, axis, x.rank)
    return writer.apply(GatherElements(axis), _corner(writer, x, indices, axis), indices)


def gather_nd(writer: GraphWriter, x: Tensor, indices: Tensor, batch_axes: int = 0) -> Tensor:
    """The last axis of `indices` addresses the axes of x that follow `batch_axes` shared ones."""
    batch = x.shape[:batch_axes]
    fits = 0 <= batch_axes < indices.rank and batch_axes + indices.shape[-1] <= x.rank
    require(writer, fits, f"index tuples for {x.type}, after {batch_axes} shared axes", indices)
    stop = batch_axes + indices.shape[-1]
    addressed, rest = x.shape[batch_axes:stop], x.shape[stop:]
    rows = _flat_index(writer, indices, addressed)
    rows = writer.reshape(rows, (*rows.shape[:batch_axes], math.prod(rows.shape[batch_axes:]), 1))
    table = writer.reshape(x, (*batch, math.prod(addressed), math.prod(rest)))
    taken = writer.apply(GatherElements(batch_axes), table, rows)
    return writer.reshape(taken, (*taken.shape[:batch_axes], *indices.shape[batch_axes:-1], *rest))


def scatter_elements(
    writer: GraphWriter,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int = 0,
    reduction: ScatterReduction = "none",
) -> Tensor:
    axis = positive_axis(writer, axis, x.rank)
    corner = _corner(writer, x, indices, axis)
    require(writer, updates.shape == indices.shape, f"updates of shape {list(indices.shape)}", updates)
    # Lines that the indices do not reach get an index that is out of range.
    zeros, missing = [0] * x.rank, np.subtract(x.shape, corner.shape).tolist()
    indices = rearrange.pad(writer, indices, zeros, missing, value=x.shape[axis])
    updates = rearrange.pad(writer, updates, zeros, missing)
    return writer.apply(ScatterElements(axis, reduction), x, indices, updates)


def scatter_nd(
    writer: GraphWriter, x: Tensor, indices: Tensor, updates: Tensor, reduction: ScatterReduction = "none"
) -> Tensor:
    require(writer, indices.rank > 0 and indices.shape[-1] <= x.rank, f"index tuples for {x.type}", indices)
    addressed, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    shape = (*indices.shape[:-1], *rest)
    require(writer, updates.shape == shape, f"updates of shape {list(shape)}", updates)
    count, size, width = math.prod(indices.shape[:-1]), math.prod(addressed), math.prod(rest)
    rows = writer.reshape(_flat_index(writer, indices, addressed), (count,))
    table, updates = writer.reshape(x, (size, width)), writer.reshape(updates, (count, width))
    if rows.value is not None and reduction == "none":
        # Known places turn into a gather, which unlike a scatter is parallel.
        numbers = writer.map("add", positions(writer, count), size)
        sources = writer.apply(ScatterElements(0), positions(writer, size), rows, numbers)
        return writer.reshape(gather(writer, rearrange.concat(writer, [table, updates], 0), sources), x.shape)
    rows = rearrange.broadcast(writer, writer.reshape(rows, (count, 1)), updates.shape)
    return writer.reshape(writer.apply(ScatterElements(0, reduction), table, rows, updates), x.shape)


def top_k(
    writer: GraphWriter, x: Tensor, k: int, axis: int = -1, *, largest: bool = True
) -> tuple[Tensor, Tensor]:
    """Values and int64 indices, best first."""
    values, indices = writer.apply_many(TopK(positive_axis(writer, axis, x.rank), k, largest), x)
    return values, indices


def accumulate(
    writer: GraphWriter,
    x: Tensor,
    reduction: Literal["sum", "prod"],
    axis: int,
    *,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    axis = positive_axis(writer, axis, x.rank)
    direction = {axis: slice(None, None, -1 if reverse else 1)}
    x = rearrange.sliced(writer, x, direction)
    if exclusive and x.shape[axis]:
        shift = [int(each == axis) for each in range(x.rank)]
        x = rearrange.pad(writer, x, shift, [-n for n in shift], value=int(reduction == "prod"))
    return rearrange.sliced(writer, writer.apply(Accumulate(reduction, axis), x), direction)


def reverse_prefixes(writer: GraphWriter, x: Tensor, lengths: Tensor, time_axis: int) -> Tensor:
    """Reverse the first `lengths` steps of each sequence. Time and batch are the first two axes of x."""
    lengths = rearrange.along_axis(writer, writer.cast(lengths, np.int64), x, 1 - time_axis)
    times = positions(writer, x.shape[time_axis], x.rank - time_axis - 1)
    mirrored = writer.map("sub", writer.map("sub", lengths, 1), times)
    sources = writer.map("where", writer.map("less", times, lengths), mirrored, times)
    return gather_elements(writer, x, rearrange.broadcast(writer, sources, x.shape), time_axis)


def _require_inside(writer: GraphWriter, indices: Tensor, size: int) -> None:
    require(writer, indices.dtype.kind == "i", "signed integer indices", indices)
    if indices.value is not None and indices.value.size:
        low, high = int(indices.value.min()), int(indices.value.max())
        require(writer, -size <= low and high < size, f"indices from {-size} to {size - 1}", [low, high])


def _as_slice(indices: Tensor, size: int) -> slice | None:
    """The slice that takes the same elements as constant indices, if there is one."""
    if indices.value is None:
        return None
    if indices.value.size == 0:
        return slice(0, 0)
    places = indices.value.ravel().astype(np.int64) % size
    step = int(places[1] - places[0]) if len(places) > 1 else 1
    if step == 0 or np.any(np.diff(places) != step):
        return None
    stop = int(places[-1]) + step
    return slice(int(places[0]), stop if stop >= 0 else None, step)


def _corner(writer: GraphWriter, x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The part of x that `indices` covers along the other axes."""
    _require_inside(writer, indices, x.shape[axis])
    others = {each: size for each, size in enumerate(indices.shape) if each != axis}
    fits = indices.rank == x.rank and all(size <= x.shape[each] for each, size in others.items())
    require(writer, fits, f"indices no larger than {x.type} except along axis {axis}", indices)
    return rearrange.sliced(writer, x, {each: slice(size) for each, size in others.items()})


def _flat_index(writer: GraphWriter, indices: Tensor, sizes: Sequence[int]) -> Tensor:
    """Row-major places of the tuples along the last axis. A tuple out of range gives a place out of range."""
    flat = rearrange.broadcast(writer, writer.constant(0, np.int64), indices.shape[:-1])
    valid = writer.constant(True)
    for axis, size in enumerate(sizes):
        part = gather(writer, indices, writer.constant(axis), -1)
        _require_inside(writer, part, size)
        part = writer.cast(part, np.int64)
        part = writer.map("where", writer.map("less", part, 0), writer.map("add", part, size), part)
        inside = writer.map("and", writer.map("less_equal", 0, part), writer.map("less", part, size))
        valid = writer.map("and", valid, inside)
        flat = writer.map("add", writer.map("mul", flat, size), part)
    return writer.map("where", valid, flat, math.prod(sizes))
