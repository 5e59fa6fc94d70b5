"""Quantised layers are written as dequantise, float layer, quantise; a pass makes them integer ops."""

import attrs
import numpy as np
from numpy.typing import DTypeLike

from headrace.graph.ops.quantization import Dequantize, Quantize
from headrace.graph.tensor import Quantization, Tensor
from headrace.graph.writer import GraphWriter


def quantize(writer: GraphWriter, x: Tensor, quantization: Quantization, dtype: DTypeLike) -> Tensor:
    """The 8- or 16-bit integers nearest to x. A quantised x is requantised."""
    real = writer.cast(dequantize(writer, x), np.float32)
    return writer.apply(Quantize(quantization, np.dtype(dtype)), real)


def dequantize(writer: GraphWriter, x: Tensor, quantization: Quantization | None = None) -> Tensor:
    """The float32 values that x stands for, by its own quantisation unless another is given.

    A tensor that is not quantised is returned as it is. A constant becomes a float constant that keeps
    the scales on its type, from which the quantisation pass recovers integer weights.
    """
    if quantization is None and x.dtype.kind != "f":
        quantization = x.type.quantization
    if quantization is None:
        return x
    real = writer.apply(Dequantize(quantization), x)
    if real.value is None:
        return real
    scales = attrs.evolve(quantization, zero_point=0)
    return attrs.evolve(real, type=attrs.evolve(real.type, quantization=scales))


def to_steps(writer: GraphWriter, x: Tensor, scale: Tensor, zero_point: Tensor, dtype: DTypeLike) -> Tensor:
    """Quantisation as float arithmetic, for parameters that are tensors. The result is still a float."""
    limits = np.iinfo(np.dtype(dtype).name)
    steps = writer.map("round", writer.map("div", x, scale))
    if not _is_zero(zero_point):
        steps = writer.map("add", steps, zero_point)
    return writer.map("min", writer.map("max", steps, limits.min), limits.max)


def from_steps(writer: GraphWriter, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """Dequantisation as float arithmetic, for parameters that are tensors."""
    steps = writer.cast(x, scale.dtype)
    if not _is_zero(zero_point):
        steps = writer.map("sub", steps, zero_point)
    return writer.map("mul", steps, scale)


def _is_zero(tensor: Tensor) -> bool:
    return tensor.value is not None and not tensor.value.any()
