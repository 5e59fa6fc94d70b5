"""Rearranges work so that a device makes fewer passes over memory."""

import functools
import math

import numpy as np

from headrace.graph.op import Op
from headrace.graph.ops.elementwise import Elementwise, broadcast_shape
from headrace.graph.ops.indexing import GatherElements
from headrace.graph.ops.movement import Concat, Movement, Reshape, Slice, Transpose
from headrace.graph.ops.products import Conv, MatMul
from headrace.graph.ops.reduction import Standardize
from headrace.graph.passes.matching import behind_reshape, either_way, operands
from headrace.graph.passes.rewriter import Rewriter, Rule
from headrace.graph.tensor import Array, Tensor

_MOST_MOVES = 12  # in one shuffle
_LARGEST_SHUFFLE = 2**24  # elements, whose places are worked out one by one
_SHORTEST_ROW = 16


def _has_own_kernel(writer: Rewriter, tensor: Tensor) -> bool:
    """Whether a kernel makes the tensor for this reader alone, and so could go on with the reader's work."""
    node = writer.producer(tensor)
    return node is not None and not isinstance(node.op, Movement) and not writer.is_shared(tensor)


def _apply_before_views(writer: Rewriter, op: Elementwise, *inputs: Tensor) -> Tensor | None:
    """An elementwise op joins the kernel before it only if no reshape or transpose stands between them."""
    shape = broadcast_shape([each.shape for each in inputs])
    whole = [each for each in inputs if each.shape == shape]
    if any(_has_own_kernel(writer, each) for each in whole):
        return None
    for x in whole:
        views: list[tuple[Reshape | Transpose, Tensor]] = []
        while (node := writer.producer(x)) and isinstance(node.op, Reshape | Transpose):
            (x,) = node.inputs
            views.append((node.op, x))
        if not _has_own_kernel(writer, x):
            continue
        moved: list[Tensor | None] = list(inputs)
        for view, before in views:
            moved = [each and _unviewed(writer, each, view, before) for each in moved]
        if None not in moved:
            result = writer.apply(op, *filter(None, moved)) if x in moved else None
            return result and functools.reduce(lambda y, step: writer.apply(step[0], y), views[::-1], result)
    return None


def _unviewed(writer: Rewriter, operand: Tensor, view: Reshape | Transpose, before: Tensor) -> Tensor | None:
    """The operand as it must be beside `before`, to do what it did beside that view of it."""
    if isinstance(view, Transpose):
        padded = writer.reshape(operand, (1,) * (before.rank - operand.rank) + operand.shape)
        return writer.transpose(padded, np.argsort(view.order).tolist())
    if operand.shape == view.shape:
        return writer.reshape(operand, before.shape)
    if operand.type.size == 1:
        return writer.reshape(operand, ())
    is_per_column = operand.shape[-1:] == before.shape[-1:] == (operand.type.size,)
    return writer.reshape(operand, before.shape[-1:]) if is_per_column else None


def _origins(writer: Rewriter, op: Op, inputs: tuple[Tensor, ...], moves: int) -> tuple[Tensor, Array] | None:
    """The one tensor whose elements the op rearranges, and the place in it of each element of the result."""
    tables = [each.value for each in inputs[1:] if each.value is not None]
    is_fixed_gather = isinstance(op, GatherElements) and tables
    if not (is_fixed_gather or isinstance(op, Reshape | Transpose | Slice | Concat)) or moves <= 0:
        return None
    sources, places = set(), []
    for x in inputs[:1] if is_fixed_gather else inputs:
        node = writer.producer(x)
        if x.type.size > _LARGEST_SHUFFLE:
            return None
        traced = node and _origins(writer, node.op, node.inputs, moves - len(inputs))
        source, own = traced or (x, np.arange(1, x.type.size + 1, dtype=np.int32).reshape(x.shape))
        sources.add(source)
        places.append(own)
    if len(sources) > 1:
        return None
    return sources.pop(), op.evaluate(places + tables if is_fixed_gather else places)[0]


def _lies_in_rows(writer: Rewriter, tensor: Tensor) -> bool:
    """Whether the last axis is likely to be the innermost in memory, as it is among tokens."""
    for _ in range(_MOST_MOVES):
        tensor = behind_reshape(writer, tensor)
        if (found := writer.source(tensor, Elementwise)) is None:
            break
        tensor = max(found[1], key=lambda each: (each.value is None, each.type.size))
    norm = writer.source(tensor, Standardize)
    return norm[0].axes == (tensor.rank - 1,) if norm else writer.source(tensor, MatMul) is not None


def _gather_rows(writer: Rewriter, op: Reshape | Concat, *inputs: Tensor) -> Tensor | None:
    """Rolling tokens and cutting them into windows takes several copies, which one gather can replace."""
    if isinstance(op, Reshape) and not writer.source(inputs[0], Transpose):
        return None
    if (found := _origins(writer, op, inputs, _MOST_MOVES)) is None:
        return None
    x, places = found
    length = x.shape[-1] if x.rank else 0
    if length < _SHORTEST_ROW or not places.size or places.size % length or not _lies_in_rows(writer, x):
        return None
    rows, columns = np.divmod(places.reshape(-1, length) - 1, length)  # places count from 1; 0 is outside
    is_a_view = all(np.ptp(np.diff(places, axis=a)) == 0 for a, size in enumerate(places.shape) if size > 1)
    if is_a_view or (columns != np.arange(length)).any() or (rows != rows[:, :1]).any():
        return None
    table = writer.reshape(x, (x.type.size // length, length))
    return writer.reshape(writer.apply(GatherElements(0), table, writer.constant(rows[:, :1])), places.shape)


def _gate_the_weights(writer: Rewriter, op: Conv, x: Tensor, weights: Tensor, *bias: Tensor) -> Tensor | None:
    """Squeeze-and-excite scales each channel. The next layer's weights may be far fewer to scale."""
    is_pointwise = op.groups == 1 and math.prod(op.window.size) == 1 and x.dtype == np.float32
    if not is_pointwise or weights.value is None or 2 * weights.type.size > x.type.size:
        return None
    for features, gate in either_way(() if writer.is_shared(x) else operands(writer, x, "mul")):
        is_gate = gate.value is None and gate.shape == (1, *weights.shape[1:]) and features.shape == x.shape
        if is_gate and 2**-6 <= np.abs(weights.value).max(initial=0) <= 2**6:  # the product may be a half
            return writer.apply(op, features, writer.map("mul", gate, weights), *bias)
    return None


RULES = (
    Rule(Reshape, _gather_rows),
    Rule(Concat, _gather_rows),
    Rule(Elementwise, _apply_before_views),
    Rule(Conv, _gate_the_weights),
)
