"""Resizing by tables, so that one op serves every interpolation and coordinate convention."""

import math
from collections.abc import Sequence

import attrs
import numpy as np

from headrace.graph.op import Op, expect, expect_axes
from headrace.graph.tensor import Array, TensorType


@attrs.frozen(eq=False)
class Taps:
    """Along `axis`, output i is the sum over t of weights[i, t] * input[indices[i, t]].

    Without weights there is one tap, which is copied: that works for any dtype.
    """

    axis: int
    indices: Array = attrs.field(repr=False)
    weights: Array | None = attrs.field(default=None, repr=False)


@attrs.frozen
class Resample(Op):
    taps: tuple[Taps, ...]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        expect_axes([taps.axis for taps in self.taps], x)
        shape = list(x.shape)
        for taps in self.taps:
            indices, size = taps.indices, x.shape[taps.axis]
            table = (len(indices), 1) if taps.weights is None else taps.weights.shape
            expect(indices.shape == table, f"indices of shape {list(table)}", list(indices.shape))
            expect(bool(np.all((indices >= 0) & (indices < size))), f"indices below {size}", "others")
            expect(taps.weights is None or x.dtype.kind == "f", "floats to interpolate", x)
            shape[taps.axis] = len(indices)
        return [x.with_shape(shape)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        (x,) = inputs
        for taps in self.taps:
            x = x.take(taps.indices, taps.axis)
            if taps.weights is None:
                x = x.squeeze(taps.axis + 1)
            else:
                weights = taps.weights.reshape(taps.weights.shape + (1,) * (x.ndim - taps.axis - 2))
                x = (x * weights).sum(taps.axis + 1)
        return [x]

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return outputs[0].size * math.prod(taps.indices.shape[1] for taps in self.taps)
