"""Ops that only rearrange elements."""

import math
from collections.abc import Sequence
from typing import Literal

import attrs
import numpy as np

from headrace.graph.op import Op, expect, expect_axes
from headrace.graph.ops.elementwise import broadcast_shape
from headrace.graph.tensor import Array, Shape, TensorType, int_tuple


class Movement(Op):
    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return 0


@attrs.frozen
class Reshape(Movement):
    shape: Shape = attrs.field(converter=int_tuple)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        expect(
            math.prod(self.shape) == x.size, f"a shape with the {x.size} elements of {x}", list(self.shape)
        )
        return [x.with_shape(self.shape)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return [inputs[0].reshape(self.shape)]


@attrs.frozen
class Transpose(Movement):
    """Output axis i is input axis order[i]."""

    order: tuple[int, ...] = attrs.field(converter=int_tuple)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        expect(sorted(self.order) == list(range(x.rank)), f"an order of the axes of {x}", list(self.order))
        return [x.with_shape(x.shape[axis] for axis in self.order)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return [inputs[0].transpose(self.order)]


@attrs.frozen
class Slice(Movement):
    """Along each axis, the elements at start, start + step, ...: `shape` of them. Steps may be negative."""

    starts: tuple[int, ...] = attrs.field(converter=int_tuple)
    steps: tuple[int, ...] = attrs.field(converter=int_tuple)
    shape: Shape = attrs.field(converter=int_tuple)

    @classmethod
    def of(cls, shape: Shape, slices: dict[int, slice]) -> "Slice":
        """Python's slices, by axis, of a tensor of that shape."""
        ranges = [range(size)[slices.get(axis, slice(None))] for axis, size in enumerate(shape)]
        starts = [each.start if each else 0 for each in ranges]
        return cls(starts, [each.step if len(each) > 1 else 1 for each in ranges], map(len, ranges))

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        expect(
            len(self.starts) == len(self.steps) == len(self.shape) == x.rank, f"a range per axis of {x}", self
        )
        for start, step, count, size in zip(self.starts, self.steps, self.shape, x.shape, strict=True):
            inside = count == 0 or (0 <= start < size and 0 <= start + step * (count - 1) < size)
            expect(step != 0 and inside, f"ranges inside {x}", self)
        return [x.with_shape(self.shape)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        from_start = inputs[0][tuple(map(slice, self.starts, [None] * len(self.starts), self.steps))]
        return [from_start[tuple(map(slice, self.shape))]]


@attrs.frozen
class Broadcast(Movement):
    shape: Shape = attrs.field(converter=int_tuple)

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        expect(broadcast_shape([x.shape, self.shape]) == self.shape, f"a shape that {x} fills", self.shape)
        return [x.with_shape(self.shape)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return [np.broadcast_to(inputs[0], self.shape)]


@attrs.frozen
class Concat(Movement):
    axis: int

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        expect(len(inputs) > 0, "at least one input", "none")
        for each in inputs:
            expect_axes([self.axis], each)
        total = sum(each.shape[self.axis] for each in inputs)
        plain = [TensorType(x.shape, x.dtype) if x.dtype.kind == "f" else x for x in inputs]
        joined = {x.with_shape((*x.shape[: self.axis], total, *x.shape[self.axis + 1 :])) for x in plain}
        expect(len(joined) == 1, f"inputs of one type that differ only along axis {self.axis}", inputs)
        return list(joined)

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return [np.concatenate(inputs, self.axis)]


@attrs.frozen
class Pad(Movement):
    """Adds elements before and after each axis. The modes are NumPy's; `value` is as stored."""

    before: tuple[int, ...] = attrs.field(converter=int_tuple)
    after: tuple[int, ...] = attrs.field(converter=int_tuple)
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant"
    value: float = 0

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        expect(len(self.before) == len(self.after) == x.rank, f"two pads for each axis of {x}", self)
        expect(all(pad >= 0 for pad in self.before + self.after), "pads that are not negative", self)
        expect(self.mode in ("constant", "edge", "reflect", "symmetric", "wrap"), "a known mode", self.mode)
        expect(self.mode == "constant" or x.size > 0, "elements to repeat", x)
        return [x.with_shape(map(sum, zip(x.shape, self.before, self.after, strict=True)))]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        if not self.before:
            return inputs
        widths = list(zip(self.before, self.after, strict=True))
        if self.mode == "constant":
            return [np.pad(inputs[0], widths, constant_values=self.value)]
        return [np.pad(inputs[0], widths, self.mode)]
