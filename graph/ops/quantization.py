"""The borders between real values and the integers that stand for them.

No backend needs these ops: simplification turns them into integer products and plain arithmetic.
"""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from headrace.graph.op import Op, expect
from headrace.graph.tensor import Array, Quantization, TensorType


def parameters(quantization: Quantization, rank: int) -> tuple[Array, Array]:
    """The float32 scale and zero point, shaped to broadcast against a tensor of that rank."""
    trailing = () if quantization.axis is None else (1,) * (rank - quantization.axis - 1)

    def shaped(values: Sequence[float]) -> Array:
        if len(set(values)) == 1:
            return np.array(values[0], np.float32)
        return np.array(values, np.float32).reshape(-1, *trailing)

    return shaped(quantization.scale), shaped(quantization.zero_point)


def check_quantization(quantization: Quantization, stored: TensorType) -> None:
    """Raises ModelError unless `quantization` can describe a tensor of that type."""
    expect(stored.dtype.kind in "iu", "integers to hold quantised values", stored)
    axis = quantization.axis
    expect(axis is None or 0 <= axis < stored.rank, f"a quantisation axis of {stored}", axis)
    count = 1 if axis is None else stored.shape[axis]
    for name, values in (("scale", quantization.scale), ("zero point", quantization.zero_point)):
        wanted = f"one {name}" if axis is None else f"one {name}, or one per index of axis {axis} of {stored}"
        expect(len(values) in (1, count or 1), wanted, len(values))
    largest = float(np.finfo(np.float32).max)
    expect(all(abs(scale) <= largest for scale in quantization.scale), "finite scales", "others")
    limits = np.iinfo(stored.dtype)
    for point in (min(quantization.zero_point), max(quantization.zero_point)):
        expect(limits.min <= point <= limits.max, f"a zero point that fits {stored.dtype}", point)


@attrs.frozen
class Quantize(Op):
    """round(x / scale) + zero_point, with ties to even, clamped to the range of `dtype`."""

    quantization: Quantization
    dtype: np.dtype[Any]

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        expect(x.dtype == np.float32, "float32 values", x)
        stored = TensorType(x.shape, self.dtype, self.quantization)
        check_quantization(self.quantization, stored)
        expect(stored.dtype.itemsize <= 2, "a result of 8 or 16 bits", stored)
        expect(0 not in self.quantization.scale, "scales other than 0", 0)
        return [stored]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        scale, zero_point = parameters(self.quantization, inputs[0].ndim)
        limits = np.iinfo(self.dtype)
        return [np.clip(np.rint(inputs[0] / scale) + zero_point, limits.min, limits.max)]


@attrs.frozen
class Dequantize(Op):
    """scale * (x - zero_point), in float32."""

    quantization: Quantization

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        (x,) = inputs
        check_quantization(self.quantization, x)
        return [TensorType(x.shape)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        scale, zero_point = parameters(self.quantization, inputs[0].ndim)
        return [(inputs[0].astype(np.float32) - zero_point) * scale]
