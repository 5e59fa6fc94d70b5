"""Merges chains of views, and sinks transposes towards the outputs until they meet their inverses."""

import math
from collections.abc import Sequence
from typing import TypeVar

import attrs

from headrace.graph.op import Op
from headrace.graph.ops.elementwise import Cast, Elementwise, broadcast_shape
from headrace.graph.ops.movement import Concat, Pad, Reshape, Slice, Transpose
from headrace.graph.ops.reduction import ArgReduce, Reduce, Softmax, Standardize
from headrace.graph.passes.rewriter import Rewriter, Rule
from headrace.graph.tensor import Tensor

T = TypeVar("T")


def _merge_transposes(writer: Rewriter, op: Transpose, x: Tensor) -> Tensor | None:
    if (found := writer.source(x, Transpose)) is None:
        return None
    first, (original,) = found
    return writer.transpose(original, [first.order[axis] for axis in op.order])


def _merge_reshapes(writer: Rewriter, op: Reshape, x: Tensor) -> Tensor | None:
    if reshape := writer.source(x, Reshape):
        return writer.reshape(reshape[1][0], op.shape)
    if transpose := writer.source(x, Transpose):
        moved = [axis for axis, size in zip(transpose[0].order, x.shape, strict=True) if size != 1]
        if moved == sorted(moved):
            return writer.reshape(transpose[1][0], op.shape)
    return None


def _merge_slices(writer: Rewriter, op: Slice, x: Tensor) -> Tensor | None:
    if (found := writer.source(x, Slice)) is None:
        return None
    first, (original,) = found
    starts = [at + by * start for at, by, start in zip(first.starts, first.steps, op.starts, strict=True)]
    steps = [a * b if count > 1 else 1 for a, b, count in zip(first.steps, op.steps, op.shape, strict=True)]
    return writer.apply(Slice(starts, steps, op.shape), original)


def _slice_one_part(writer: Rewriter, op: Slice, x: Tensor) -> Tensor | None:
    """A slice that lies within one input of a Concat is a slice of that input."""
    if (found := writer.source(x, Concat)) is None:
        return None
    axis, starts = found[0].axis, list(op.starts)
    span = op.steps[axis] * (op.shape[axis] - 1)
    for part in found[1]:
        if 0 <= starts[axis] < part.shape[axis] and 0 <= starts[axis] + span < part.shape[axis]:
            writer.share(part)
            return writer.apply(Slice(starts, op.steps, op.shape), part)
        starts[axis] -= part.shape[axis]
    return None


def _join_adjacent_slices(writer: Rewriter, op: Concat, *parts: Tensor) -> Tensor | None:
    joined = [parts[0]]
    for part in parts[1:]:
        both = _joined(writer, joined[-1], part, op.axis)
        joined[-1:] = [joined[-1], part] if both is None else [both]
    return writer.apply(op, *joined) if len(joined) < len(parts) else None


def _joined(writer: Rewriter, left: Tensor, right: Tensor, axis: int) -> Tensor | None:
    first, second = writer.source(left, Slice), writer.source(right, Slice)
    if first is None or second is None or first[1] != second[1] or first[0].steps != second[0].steps:
        return None
    starts, shape = list(first[0].starts), list(left.shape)
    starts[axis] += first[0].steps[axis] * shape[axis]
    shape[axis] += right.shape[axis]
    if tuple(starts) != second[0].starts:
        return None
    return writer.apply(attrs.evolve(first[0], shape=shape), *first[1])


def _unpermuted(values: Sequence[T], order: Sequence[int]) -> list[T]:
    """Values given per axis of a transpose's output, per axis of its input."""
    return [values[order.index(axis)] for axis in range(len(order))]


def _before_transpose(op: Op, order: Sequence[int]) -> Op:
    """The op that does the same to a tensor that has not yet been transposed."""
    match op:
        case Slice():
            return Slice(*(_unpermuted(each, order) for each in (op.starts, op.steps, op.shape)))
        case Pad():
            return attrs.evolve(op, before=_unpermuted(op.before, order), after=_unpermuted(op.after, order))
        case Reduce() | Standardize():
            return attrs.evolve(op, axes=sorted(order[axis] for axis in op.axes))
        case Concat() | Softmax() | ArgReduce():
            return attrs.evolve(op, axis=order[op.axis])
    return op


def _sink_transpose(writer: Rewriter, op: Op, *inputs: Tensor) -> Tensor | None:
    """Apply the op before the transpose, if that transposes no large tensor that was not transposed yet."""
    sources = [writer.source(each, Transpose) for each in inputs]
    order = next((found[0].order for found in sources if found), None)
    if order is None or any(each.rank > len(order) for each in inputs):
        return None
    if isinstance(op, Cast) and op.quantization and op.quantization.axis is not None:
        return None
    whole = broadcast_shape([each.shape for each in inputs]) if isinstance(op, Elementwise) else None
    for each, found in zip(inputs, sources, strict=True):
        small = each.value is not None or (whole is not None and each.type.size < math.prod(whole))
        if not (small or (found and found[0].order == order)):
            return None
    inverse = _unpermuted(range(len(order)), order)
    before = [
        each
        if whole is not None and each.type.size == 1 and each.value is not None
        else writer.transpose(writer.reshape(each, (1,) * (len(order) - each.rank) + each.shape), inverse)
        for each in inputs
    ]
    return writer.transpose(writer.apply(_before_transpose(op, order), *before), order)


_COMMUTING = (Elementwise, Cast, Slice, Pad, Concat, Reduce, ArgReduce, Softmax, Standardize)

RULES = (
    Rule(Transpose, _merge_transposes),
    Rule(Reshape, _merge_reshapes),
    Rule(Slice, _merge_slices),
    Rule(Slice, _slice_one_part),
    Rule(Concat, _join_adjacent_slices),
    *(Rule(op_type, _sink_transpose) for op_type in _COMMUTING),
)
