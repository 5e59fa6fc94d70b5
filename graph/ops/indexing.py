"""Ops whose accesses depend on data, and running totals.

A negative index counts from the end. One that is still out of range reads 0 or writes nothing.
"""

from collections.abc import Sequence
from typing import Any, Literal

import attrs
import numpy as np

from headrace.graph.op import Op, expect, expect_axes
from headrace.graph.ops.elementwise import broadcast_shape
from headrace.graph.tensor import Array, Shape, TensorType

ScatterReduction = Literal["none", "add", "mul", "max", "min"]


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _expect_indices(indices: TensorType, x: TensorType, axis: int) -> None:
    expect_axes([axis], x)
    valid = indices.dtype.kind == "i" and indices.rank == x.rank
    expect(valid, f"signed integer indices with the axes of {x}", indices)


def _wrapped(indices: Array, size: int) -> tuple[Array, Array]:
    """The indices counted from the start, and which of them are in range."""
    wide = indices.astype(np.int64)
    inside = (wide >= -size) & (wide < size)
    return np.where(inside, np.where(wide < 0, wide + size, wide), 0), inside


@attrs.frozen
class GatherElements(Op):
    """NumPy's take_along_axis of x and indices, which broadcast together along the other axes."""

    axis: int

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, indices = inputs
        _expect_indices(indices, x, self.axis)
        expect(x.shape[self.axis] > 0, f"elements along axis {self.axis}", x)
        return [x.with_shape(broadcast_shape([_with_size(x.shape, self.axis, 1), indices.shape]))]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        x = inputs[0]
        indices, inside = _wrapped(inputs[1], x.shape[self.axis])
        return [np.where(inside, np.take_along_axis(x, indices, self.axis), x.dtype.type(0))]


@attrs.frozen
class ScatterElements(Op):
    """x with updates written, in order, at indices along `axis`. Along the other axes all three are alike."""

    axis: int
    reduction: ScatterReduction = "none"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, indices, updates = inputs
        _expect_indices(indices, x, self.axis)
        shape = _with_size(x.shape, self.axis, indices.shape[self.axis])
        fits = indices.shape == updates.shape == shape and updates.dtype == x.dtype
        expect(fits, f"indices and {x.dtype} updates of shape {list(shape)}", [indices, updates])
        expect(self.reduction in ("none", "add", "mul", "max", "min"), "a known reduction", self.reduction)
        expect(self.reduction == "none" or x.dtype.kind != "b", "numbers to combine", x)
        return [x]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        result, updates = inputs[0].copy(), inputs[2]
        indices, inside = _wrapped(inputs[1], result.shape[self.axis])
        places: list[Any] = list(np.nonzero(inside))
        places[self.axis] = indices[inside]
        if self.reduction == "none":
            result[tuple(places)] = updates[inside]
        else:
            combine = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
            combine[self.reduction].at(result, tuple(places), updates[inside])
        return [result]


@attrs.frozen
class TopK(Op):
    """The k largest or smallest elements along an axis, in order, and their int64 indices.

    Among equals the lower index comes first. NaN is larger than any number.
    """

    axis: int
    k: int
    largest: bool = True

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        expect_axes([self.axis], x)
        expect(x.dtype.kind != "b", "numbers", x)
        expect(0 <= self.k <= x.shape[self.axis], f"k from 0 to {x.shape[self.axis]}", self.k)
        shape = _with_size(x.shape, self.axis, self.k)
        return [x.with_shape(shape), TensorType(shape, np.int64)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        (x,) = inputs
        if self.largest:
            backwards = np.argsort(np.flip(x, self.axis), self.axis, stable=True)
            order = x.shape[self.axis] - 1 - np.flip(backwards, self.axis)
        else:
            order = np.argsort(x, self.axis, stable=True)
        indices = order.take(np.arange(self.k), self.axis)
        return [np.take_along_axis(x, indices, self.axis), indices]

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return inputs[0].size + outputs[0].size * self.k


@attrs.frozen
class Accumulate(Op):
    """The running sum or product along an axis, each element included in its own."""

    reduction: Literal["sum", "prod"]
    axis: int

    @property
    def kind(self) -> str:
        return f"Cum{self.reduction.title()}"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        expect_axes([self.axis], x)
        expect(self.reduction in ("sum", "prod"), "sum or prod", repr(self.reduction))
        expect(x.dtype.kind != "b", "numbers", x)
        return [TensorType(x.shape, x.dtype)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        x = inputs[0].astype(np.float32) if inputs[0].dtype == np.float16 else inputs[0]
        return [x.cumsum(self.axis) if self.reduction == "sum" else x.cumprod(self.axis)]
