"""Handlers of ops that choose elements by index."""

import typing
from collections.abc import Sequence

import numpy as np

from headrace.graph.importers.onnx.registry import Call, Unsupported, handles
from headrace.graph.layers import indexing, rearrange
from headrace.graph.layers.indexing import positions
from headrace.graph.ops.indexing import ScatterReduction
from headrace.graph.tensor import Tensor


@handles("Gather", "GatherElements")
def gather(call: Call) -> Tensor:
    take = indexing.gather if call.op_type == "Gather" else indexing.gather_elements
    return take(call.writer, call.input(0), call.input(1), call.integer("axis", 0))


@handles("GatherND")
def gather_nd(call: Call) -> Tensor:
    return indexing.gather_nd(call.writer, call.input(0), call.input(1), call.integer("batch_dims", 0))


@handles("Scatter", "ScatterElements", "ScatterND")
def scatter(call: Call) -> Tensor:
    writer, (x, indices, updates) = call.writer, map(call.input, range(3))

    def scattered(x: Tensor, updates: Tensor, reduction: ScatterReduction) -> Tensor:
        if call.op_type == "ScatterND":
            return indexing.scatter_nd(writer, x, indices, updates, reduction)
        return indexing.scatter_elements(writer, x, indices, updates, call.integer("axis", 0), reduction)

    reduction = call.choice("reduction", "none", (*typing.get_args(ScatterReduction), "mean"))
    if reduction != "mean":
        return scattered(x, updates, reduction)
    wide = np.promote_types(x.dtype, np.float32) if x.dtype.kind == "f" else np.dtype(f"{x.dtype.kind}8")
    sums = scattered(writer.cast(x, wide), writer.cast(updates, wide), "add")
    ones, more = (rearrange.broadcast(writer, writer.constant(1, wide), each.shape) for each in (x, updates))
    counts = scattered(ones, more, "add")
    if x.dtype.kind != "f":  # the mean of integers is rounded down
        sums = writer.map("sub", sums, writer.map("mod", sums, counts))
    return writer.cast(writer.map("div", sums, counts), x.dtype)


@handles("TopK")
def top_k(call: Call) -> Sequence[Tensor]:
    call.ignore("sorted")  # an unsorted result may have any order
    k = call.integer("k") if call.opset < 10 else call.scalar(1)
    largest = call.flag("largest", True)
    return indexing.top_k(call.writer, call.input(), k, call.integer("axis", -1), largest=largest)


@handles("Compress")
def compress(call: Call) -> Tensor:
    writer, condition = call.writer, call.input(1).value
    if condition is None:
        raise Unsupported("the size of its output depends on data")
    x = call.input() if "axis" in call.attributes else rearrange.reshape(writer, call.input(), [-1])
    return indexing.gather(writer, x, writer.constant(np.flatnonzero(condition)), call.integer("axis", 0))


@handles("OneHot")
def one_hot(call: Call) -> Tensor:
    writer, depth = call.writer, int(call.scalar(1))
    axis = call.axis(call.input().rank + 1, -1)
    indices = rearrange.unsqueeze(writer, writer.cast(call.input(), np.int64), [axis])
    indices = writer.map("where", writer.map("less", indices, 0), writer.map("add", indices, depth), indices)
    off, on = rearrange.split(writer, rearrange.reshape(writer, call.input(2), [-1]), [1, 1], 0)
    hit = writer.map("equal", indices, positions(writer, depth, indices.rank - axis - 1))
    return writer.map("where", hit, on, off)


@handles("Trilu")
def triangle(call: Call) -> Tensor:
    writer, x = call.writer, call.input()
    call.require(x.rank >= 2, "matrices", x)
    shift = writer.reshape(call.optional(1) or writer.constant(0, np.int64), ())
    diagonal = writer.map("sub", positions(writer, x.shape[-1]), positions(writer, x.shape[-2], 1))
    low, high = (shift, diagonal) if call.flag("upper", True) else (diagonal, shift)
    return writer.map("where", writer.map("less_equal", low, high), x, 0)


@handles("ReverseSequence")
def reverse_sequence(call: Call) -> Tensor:
    time_axis, batch_axis = call.integer("time_axis", 0), call.integer("batch_axis", 1)
    call.require({time_axis, batch_axis} == {0, 1}, "time and batch as axes 0 and 1", [time_axis, batch_axis])
    return indexing.reverse_prefixes(call.writer, call.input(0), call.input(1), time_axis)
