"""Convolution and matrix product, in floats or as integers with 32-bit sums."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import attrs
import numpy as np

from headrace.graph.op import Op, expect
from headrace.graph.ops.elementwise import broadcast_shape
from headrace.graph.ops.window import Window
from headrace.graph.tensor import Array, TensorType

ConvMethod = Literal["default", "gemm", "direct", "winograd"]


def _sum_dtype(x: TensorType, weights: TensorType, zero_point: int) -> np.dtype[Any]:
    if x.dtype.kind == "f":
        expect(weights.dtype == x.dtype and zero_point == 0, "operands of one float dtype", [x, weights])
        return x.dtype
    narrow = all(each.dtype.kind in "iu" and each.dtype.itemsize <= 2 for each in (x, weights))
    expect(narrow, "floats, or integers of 8 or 16 bits", [x, weights])
    return np.dtype(np.int32)


def _widened(x: Array) -> Array:
    # float64 holds integer sums exactly, and unlike int32 it has a fast matrix product.
    return x.astype(np.promote_types(x.dtype, np.float32) if x.dtype.kind == "f" else np.float64, copy=False)


def _narrowed(sums: Array, like: Array) -> Array:
    return sums if like.dtype.kind == "f" else sums.astype(np.int64)


@attrs.frozen
class Conv(Op):
    """Cross-correlation of x [N, C, *spatial] with weights [O, C / groups, *window], plus any bias [O].

    An integer x counts from `zero_point`, padding included. `method` and `fast_math` are hints.
    """

    window: Window
    groups: int = 1
    zero_point: int = 0
    method: ConvMethod = "default"
    fast_math: bool = False

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, weights, *bias = inputs
        expect(x.rank == weights.rank >= 3, "an input and weights with the same spatial axes", [x, weights])
        features = weights.shape[0]
        expect(self.groups > 0 and features % self.groups == 0, f"groups that divide {features}", self.groups)
        channels = weights.shape[1] * self.groups
        expect(x.shape[1] == channels > 0, f"an input of {channels} channels for weights {weights}", x)
        expect(weights.shape[2:] == self.window.size, f"weights of size {list(self.window.size)}", weights)
        dtype = _sum_dtype(x, weights, self.zero_point)
        if bias:
            expected = TensorType((features,), dtype)
            expect((bias[0].shape, bias[0].dtype) == (expected.shape, dtype), f"a bias {expected}", bias)
        return [TensorType((x.shape[0], features, *self.window.output_shape(x.shape[2:])), dtype)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        x, weights = _widened(inputs[0]) - self.zero_point, _widened(inputs[1])
        batch, features, depth = len(x), len(weights), weights.shape[1]
        spatial = self.window.output_shape(x.shape[2:])
        sums = np.zeros((batch, self.groups, features // self.groups, math.prod(spatial)), x.dtype)
        by_tap = np.moveaxis(weights, (0, 1), (-2, -1))
        for tap, seen in self.window.taps(x, 0):
            tap_weights = np.ascontiguousarray(by_tap[tap]).reshape(self.groups, -1, depth)
            columns = seen.reshape(batch, self.groups, depth, sums.shape[-1])
            sums += tap_weights * columns if depth == 1 else tap_weights @ columns
        for bias in inputs[2:]:
            sums += bias.reshape(self.groups, -1, 1)
        return [_narrowed(sums.reshape(batch, features, *spatial), inputs[0])]

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return 2 * outputs[0].size * math.prod(inputs[1].shape[1:])


@attrs.frozen
class MatMul(Op):
    """[..., M, K] times [..., K, N], with broadcasting. Integers on the left count from `zero_point`."""

    zero_point: int = 0

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        left, right = inputs
        expect(min(left.rank, right.rank) >= 2, "operands with at least two axes", inputs)
        expect(left.shape[-1] == right.shape[-2], "as many columns on the left as rows on the right", inputs)
        leading = broadcast_shape([left.shape[:-2], right.shape[:-2]])
        dtype = _sum_dtype(left, right, self.zero_point)
        return [TensorType((*leading, left.shape[-2], right.shape[-1]), dtype)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        left, right = inputs
        return [_narrowed((_widened(left) - self.zero_point) @ _widened(right), left)]

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return 2 * outputs[0].size * inputs[0].shape[-1]
