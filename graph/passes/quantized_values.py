"""Finds the integers that real constants stand for."""

import attrs
import numpy as np

from headrace.graph.ops.quantization import parameters
from headrace.graph.tensor import Array, Quantization, Tensor

MAX_WEIGHT_STEPS = np.iinfo(np.int16).max


@attrs.frozen
class Grid:
    """The values that a tensor of 8 or 16 bits with one positive scale can take."""

    dtype: np.dtype[np.integer]
    scale: float
    zero_point: int

    @classmethod
    def of(cls, quantization: Quantization, dtype: np.dtype[np.integer]) -> "Grid | None":
        scale, zero_point = parameters(attrs.evolve(quantization, axis=0), 1)
        if scale.ndim or zero_point.ndim or scale <= 0 or dtype.itemsize > 2:
            return None
        return cls(dtype, float(scale), int(zero_point))

    @property
    def quantization(self) -> Quantization:
        return Quantization(self.scale, self.zero_point)

    @property
    def reach(self) -> int:
        """The most steps that a value can be from zero."""
        limits = np.iinfo(self.dtype)
        return max(limits.max - self.zero_point, self.zero_point - limits.min)

    def nearest(self, value: float) -> int:
        limits = np.iinfo(self.dtype)
        with np.errstate(over="ignore"):
            steps = np.rint(np.float32(value) / np.float32(self.scale))
        return int(np.clip(steps + self.zero_point, limits.min, limits.max))

    def exact(self, value: float) -> int | None:
        """The integer that stands for exactly that value, if there is one."""
        if np.isnan(value):
            return None
        stored = self.nearest(value)
        with np.errstate(over="ignore"):
            real = np.float32(stored - self.zero_point) * np.float32(self.scale)
            return stored if real == np.float32(value) else None


def weight_steps(weights: Tensor, feature_axis: int) -> tuple[Array, Array] | None:
    """The int16 steps and the scales that give exactly the values of a dequantised constant.

    Transposes and reshapes since dequantisation may have moved its axis, so the scales are only a candidate.
    """
    values, label = weights.value, weights.type.quantization
    if values is None or label is None or weights.shape[feature_axis] % len(label.scale):
        return None
    scale = np.array(label.scale, np.float32)
    if scale.size > 1:  # a transposed convolution repeats its features, once for each phase
        scale = np.resize(scale, weights.shape[feature_axis])
    scale[scale == 0] = 1  # a feature whose weights are all zero
    spread = scale.reshape(-1, *[1] * (weights.rank - feature_axis - 1))
    with np.errstate(all="ignore"):
        steps = np.rint(values / spread)
        exact = np.array_equal(steps * spread, values) and np.abs(steps).max(initial=0) <= MAX_WEIGHT_STEPS
    return (steps.astype(np.int16), scale) if exact else None


def bias_steps(bias: Tensor, scale: Array, headroom: int) -> Array | None:
    """The bias as int32 at the scale of the sums, if that loses nothing but float32's own rounding."""
    if bias.value is None:
        return None
    with np.errstate(all="ignore"):
        steps = bias.value.astype(np.float64) / scale
        whole = np.rint(steps)
        fits = np.all(np.abs(whole) <= headroom) and np.allclose(steps, whole, rtol=1e-6, atol=0)
    return np.asarray(whole, np.int32) if fits else None
