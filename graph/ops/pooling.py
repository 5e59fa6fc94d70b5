"""Pooling."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import attrs
import numpy as np

from headrace.graph.op import Op, expect
from headrace.graph.ops.window import Window
from headrace.graph.tensor import Array, TensorType


def value_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The lowest and highest values of a dtype."""
    if dtype.kind == "f":
        return -math.inf, math.inf
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


@attrs.frozen
class Pool(Op):
    """The maximum or sum of each window of x [N, C, *spatial]. Padding takes no part.

    An average is a sum times a constant, and ceil mode is more padding after.
    """

    reduction: Literal["max", "sum"]
    window: Window

    @property
    def kind(self) -> str:
        return f"{self.reduction.title()}Pool"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        expect(self.reduction in ("max", "sum"), "max or sum", self.reduction)
        expect(x.rank >= 3 and x.dtype.kind != "b", "numbers with batch, channel and spatial axes", x)
        shape = (*x.shape[:2], *self.window.output_shape(x.shape[2:]))
        return [x.with_shape(shape) if self.reduction == "max" else TensorType(shape, x.dtype)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        (x,) = inputs
        if self.reduction == "max":
            taps = self.window.taps(x, value_range(x.dtype)[0])
            return [functools.reduce(np.maximum, (seen for _, seen in taps))]
        wide = x.astype(np.float32) if x.dtype == np.float16 else x
        return [functools.reduce(np.add, (seen for _, seen in self.window.taps(wide, 0)))]

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return outputs[0].size * math.prod(self.window.size)
