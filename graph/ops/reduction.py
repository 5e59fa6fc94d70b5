"""Ops that combine the elements along axes. Reduced axes stay, with size 1."""

from collections.abc import Sequence
from typing import Literal

import attrs
import numpy as np

from headrace.graph.op import Op, expect, expect_axes
from headrace.graph.ops.pooling import value_range
from headrace.graph.tensor import Array, Shape, TensorType, int_tuple

Reduction = Literal["sum", "mean", "prod", "max", "min"]


def _reduced(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _at_least_single(x: Array) -> Array:
    return x.astype(np.float32) if x.dtype == np.float16 else x


class _ReadsEveryInput(Op):
    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return inputs[0].size


@attrs.frozen
class Reduce(_ReadsEveryInput):
    reduction: Reduction
    axes: tuple[int, ...] = attrs.field(converter=int_tuple)

    @property
    def kind(self) -> str:
        return f"Reduce{self.reduction.title()}"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        expect_axes(self.axes, x)
        kinds = {"sum": "fiu", "prod": "fiu", "mean": "f", "max": "fiub", "min": "fiub"}
        expect(self.reduction in kinds, f"one of {', '.join(kinds)}", repr(self.reduction))
        expect(x.dtype.kind in kinds[self.reduction], f"a dtype that has a {self.reduction}", x)
        quantization = x.quantization if self.reduction in ("max", "min") else None
        return [TensorType(_reduced(x.shape, self.axes), x.dtype, quantization)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        x = _at_least_single(inputs[0])
        lowest, highest = value_range(x.dtype)
        if self.reduction == "max":
            return [x.max(self.axes, keepdims=True, initial=lowest)]
        if self.reduction == "min":
            return [x.min(self.axes, keepdims=True, initial=highest)]
        return [getattr(x, self.reduction)(self.axes, keepdims=True)]


@attrs.frozen
class ArgReduce(_ReadsEveryInput):
    """The int64 index of the first extreme along an axis."""

    reduction: Literal["max", "min"]
    axis: int

    @property
    def kind(self) -> str:
        return f"Arg{self.reduction.title()}"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        expect_axes([self.axis], x)
        expect(self.reduction in ("max", "min"), "max or min", repr(self.reduction))
        expect(x.shape[self.axis] > 0, f"elements along axis {self.axis}", x)
        return [TensorType(_reduced(x.shape, [self.axis]), np.int64)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        find = np.argmax if self.reduction == "max" else np.argmin
        return [find(inputs[0], self.axis, keepdims=True)]


@attrs.frozen
class Softmax(_ReadsEveryInput):
    axis: int
    log: bool = False

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        expect_axes([self.axis], x)
        expect(x.dtype.kind == "f", "floats", x)
        return [x]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        x = _at_least_single(inputs[0])
        shifted = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        if self.log:  # adding logarithms keeps the digits of a result near 0
            return [shifted - np.logaddexp.reduce(shifted, self.axis, np.float64, keepdims=True)]
        return [np.exp(shifted) / np.exp(shifted).sum(self.axis, np.float64, keepdims=True)]


@attrs.frozen
class Standardize(_ReadsEveryInput):
    """(x - mean) / sqrt(variance + epsilon) over `axes`: the core of layer, instance and group norm.

    Unless `centred`, the mean is taken to be 0, as in RMS norm.
    """

    axes: tuple[int, ...] = attrs.field(converter=int_tuple)
    epsilon: float
    centred: bool = True

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        expect_axes(self.axes, x)
        expect(x.dtype.kind == "f", "floats", x)
        return [x]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        x = _at_least_single(inputs[0])
        centred = x - x.mean(self.axes, keepdims=True) if self.centred else x
        return [centred / np.sqrt(np.square(centred).mean(self.axes, keepdims=True) + self.epsilon)]
