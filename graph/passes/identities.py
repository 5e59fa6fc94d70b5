"""Drops ops that change nothing."""

from headrace.graph.op import Op
from headrace.graph.ops.elementwise import Cast, Elementwise, broadcast_shape
from headrace.graph.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose
from headrace.graph.passes.rewriter import Rewriter, Rule
from headrace.graph.tensor import Tensor

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}


def _drop_same_type(writer: Rewriter, op: Op, x: Tensor, *others: Tensor) -> Tensor | None:
    """For ops that can only keep the type of their input by keeping the input."""
    return x if op.infer([each.type for each in (x, *others)])[0] == x.type else None


def _drop_whole_slice(writer: Rewriter, op: Slice, x: Tensor) -> Tensor | None:
    return x if op == Slice.of(x.shape, {}) else None


def _drop_same_order(writer: Rewriter, op: Transpose, x: Tensor) -> Tensor | None:
    return x if op.order == tuple(range(x.rank)) else None


def _drop_empty_parts(writer: Rewriter, op: Concat, *parts: Tensor) -> Tensor | None:
    filled = [each for each in parts if each.type.size]
    return writer.apply(op, *filled) if 0 < len(filled) < len(parts) else None


def _drop_neutral(writer: Rewriter, op: Elementwise, *operands: Tensor) -> Tensor | None:
    if op.function not in _NEUTRAL:
        return None
    x, other = operands[::-1] if op.function in ("add", "mul") and operands[1].value is None else operands
    if other.value is None or x.type.quantization or not (other.value == _NEUTRAL[op.function]).all():
        return None
    return x if broadcast_shape([x.shape, other.shape]) == x.shape else None


def _drop_lossless_cast(writer: Rewriter, op: Cast, x: Tensor) -> Tensor | None:
    """A cast to a wider type, followed by another, is the second alone."""
    if (found := writer.source(x, Cast)) is None:
        return None
    (original,) = found[1]
    wider = original.dtype.kind == x.dtype.kind and original.dtype.itemsize <= x.dtype.itemsize
    return writer.apply(op, original) if wider else None


RULES = (
    *(Rule(op_type, _drop_same_type) for op_type in (Reshape, Broadcast, Pad, Cast, Concat)),
    Rule(Slice, _drop_whole_slice),
    Rule(Transpose, _drop_same_order),
    Rule(Concat, _drop_empty_parts),
    Rule(Elementwise, _drop_neutral),
    Rule(Cast, _drop_lossless_cast),
)
