"""Folds padding, and constant scales and offsets such as a batch norm's, into products."""

import attrs
import numpy as np

from headrace.graph.ops.elementwise import Elementwise
from headrace.graph.ops.movement import Pad
from headrace.graph.ops.pooling import Pool, value_range
from headrace.graph.ops.products import Conv, MatMul
from headrace.graph.passes.rewriter import Rewriter, Rule
from headrace.graph.tensor import Array, Tensor


def _fold_pad(writer: Rewriter, op: Conv | Pool, x: Tensor, *constants: Tensor) -> Tensor | None:
    if (found := writer.source(x, Pad)) is None:
        return None
    pad, (unpadded,) = found
    if isinstance(op, Conv):
        neutral: float = op.zero_point
    else:
        neutral = value_range(x.dtype)[0] if op.reduction == "max" else 0
    if pad.mode != "constant" or pad.value != neutral or any(pad.before[:2] + pad.after[:2]):
        return None
    if unpadded.type.size == 0:
        return None
    before, after = np.add(op.window.before, pad.before[2:]), np.add(op.window.after, pad.after[2:])
    window = attrs.evolve(op.window, before=before, after=after)
    return writer.apply(attrs.evolve(op, window=window), unpadded, *constants)


def _fold_constant(writer: Rewriter, op: Elementwise, *operands: Tensor) -> Tensor | None:
    if op.function not in ("add", "sub", "mul", "div") or operands[0].dtype.kind != "f":
        return None
    x, constant = operands[::-1] if op.function in ("add", "mul") and operands[1].value is None else operands
    if constant.value is None or writer.is_shared(x):
        return None
    if conv := writer.source(x, Conv):
        return _fold_into_conv(writer, op, x, _per_index(constant.value, x, 1), *conv)
    if (product := writer.source(x, MatMul)) and op.function in ("mul", "div"):
        (left, right), values = product[1], _per_index(constant.value, x, x.rank - 1)
        if values is not None and (weights := _combined(writer, op, right, values)):
            return writer.replace(x, product[0], left, weights)
    return None


def _fold_into_conv(
    writer: Rewriter, op: Elementwise, y: Tensor, values: Array | None, conv: Conv, inputs: tuple[Tensor, ...]
) -> Tensor | None:
    if values is None:
        return None
    x, weights, *given = inputs
    bias = _combined(
        writer, op, given[0] if given else writer.constant(np.zeros(y.shape[1], y.dtype)), values
    )
    if op.function in ("add", "sub"):
        return writer.replace(y, conv, x, weights, bias) if bias else None
    scaled = _combined(writer, op, weights, values.reshape(-1, *[1] * (weights.rank - 1)))
    return writer.replace(y, conv, x, scaled, *[bias] * len(given)) if scaled and bias else None


def _per_index(values: Array, x: Tensor, axis: int) -> Array | None:
    """The values as a vector, if against x they vary along that axis only."""
    shape = (1,) * (x.rank - values.ndim) + values.shape
    fits = len(shape) == x.rank and values.size == shape[axis] and values.size in (1, x.shape[axis])
    return values.ravel() if fits else None


def _combined(writer: Rewriter, op: Elementwise, tensor: Tensor, values: Array) -> Tensor | None:
    """The new constant, unless it is not finite: infinite weights would turn sums into NaN."""
    if tensor.value is None:
        return None
    result = writer.apply(op, tensor, writer.constant(values))
    return result if result.value is not None and np.isfinite(result.value).all() else None


RULES = (Rule(Conv, _fold_pad), Rule(Pool, _fold_pad), Rule(Elementwise, _fold_constant))
