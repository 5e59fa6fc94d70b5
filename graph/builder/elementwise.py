"""Layers that compute each element from the elements at the same place."""

from typing import Literal, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from headrace.graph.builder.accessors import Accessor
from headrace.graph.builder.core import Structure
from headrace.graph.builder.layer import Activation, Layer, Options, activate, is_quantized
from headrace.graph.layers import activations, normalization, rearrange
from headrace.graph.op import expect
from headrace.graph.tensor import Quantization, Tensor

Operand = Tensor | ArrayLike
Overflow = Literal["wrap", "saturate"]
UnaryFunction = Literal["exp", "log", "abs", "neg", "sqrt", "rsqrt", "floor"]
Comparison = Literal["==", "!=", "<", "<=", ">", ">="]

_RANGES: dict[Activation, tuple[int, int]] = {"sigmoid": (0, 1), "tanh": (-1, 1)}


class Elementwise(Structure):
    def activation(self, x: Tensor, function: str, *parameters: float, **options: Unpack[Options]) -> Tensor:
        """One of the activations. `parameters` are Arm's a and b."""
        with self._layer("activation", options) as layer:
            y = activate(layer.writer, layer.real(x), (function, *parameters))
            return layer.output(y, within=None if parameters else _RANGES.get(function))

    def prelu(self, x: Tensor, slope: Accessor = None, **options: Unpack[Options]) -> Tensor:
        """x where it is positive, else slope * x. A vector has one slope per channel; others broadcast."""
        with self._layer("prelu", options) as layer:
            x = layer.real(x)
            slopes = layer.parameter("weight", slope, layer.channels(x) if callable(slope) else None, x)
            if slopes.rank == 1:
                slopes = rearrange.along_axis(layer.writer, slopes, x, layer.channel_axis)
            y = activations.leaky_relu(layer.writer, x, slopes)
            expect(y.shape == x.shape, f"slopes that broadcast to {list(x.shape)}", slopes.type)
            return layer.output(y)

    def add(
        self, a: Operand, b: Operand, *, overflow: Overflow = "wrap", **options: Unpack[Options]
    ) -> Tensor:
        return self._binary("add", "add", a, b, options, overflow)

    def subtract(
        self, a: Operand, b: Operand, *, overflow: Overflow = "wrap", **options: Unpack[Options]
    ) -> Tensor:
        return self._binary("subtract", "sub", a, b, options, overflow)

    def multiply(
        self, a: Operand, b: Operand, *, overflow: Overflow = "wrap", **options: Unpack[Options]
    ) -> Tensor:
        return self._binary("multiply", "mul", a, b, options, overflow)

    def divide(self, a: Operand, b: Operand, **options: Unpack[Options]) -> Tensor:
        return self._binary("divide", "div", a, b, options)

    def maximum(self, a: Operand, b: Operand, **options: Unpack[Options]) -> Tensor:
        return self._binary("maximum", "max", a, b, options)

    def minimum(self, a: Operand, b: Operand, **options: Unpack[Options]) -> Tensor:
        return self._binary("minimum", "min", a, b, options)

    def unary(self, x: Tensor, function: UnaryFunction, **options: Unpack[Options]) -> Tensor:
        with self._layer("unary", options) as layer:
            return layer.output(layer.writer.map(function, layer.real(x)))

    def compare(self, a: Operand, comparison: Comparison, b: Operand, **options: Unpack[Options]) -> Tensor:
        """Booleans."""
        with self._layer("compare", options) as layer:
            operands = _operands(layer, a, b)[:: -1 if ">" in comparison else 1]
            function = {"<": "less", ">": "less", "<=": "less_equal", ">=": "less_equal"}.get(
                comparison, "equal"
            )
            y = layer.writer.map(function, *operands)
            return layer.output(layer.writer.map("not", y) if comparison == "!=" else y, quantized=False)

    def scale(
        self, x: Tensor, *, weights: Accessor = None, bias: Accessor | bool = True, **options: Unpack[Options]
    ) -> Tensor:
        """x * weights + bias, each with one value per channel."""
        with self._layer("scale", options) as layer:
            x = layer.real(x)
            shape = layer.channels(x)
            operands = layer.parameter("weight", weights, shape, x), layer.optional("bias", bias, shape, x)
            return layer.output(normalization.scale_channels(layer.writer, x, *operands, layer.channel_axis))

    def normalize_planar_yuv(
        self, x: Tensor, *, mean: Accessor = None, std: Accessor = None, **options: Unpack[Options]
    ) -> Tensor:
        """(x - mean) / std, each with one value per channel."""
        with self._layer("normalize_planar_yuv", options) as layer:
            writer, x = layer.writer, layer.real(x)
            for function, suffix, accessor in (("sub", "mean", mean), ("div", "std", std)):
                values = layer.parameter(suffix, accessor, layer.channels(x), x)
                x = writer.map(function, x, rearrange.along_axis(writer, values, x, layer.channel_axis))
            return layer.output(x)

    def yolo(self, x: Tensor, function: Activation = "sigmoid", **options: Unpack[Options]) -> Tensor:
        """An activation on every channel but 3 and 4, which hold a box's width and height."""
        with self._layer("yolo", options) as layer:
            writer, x = layer.writer, layer.real(x)
            (count,) = layer.channels(x)
            expect(count >= 5, "the channels objectness, x, y, w and h, then any classes", x.type)
            is_size = writer.constant(np.isin(np.arange(count), (3, 4)))
            is_size = rearrange.along_axis(writer, is_size, x, layer.channel_axis)
            return layer.output(writer.map("where", is_size, x, activate(writer, x, function)))

    def quantize(self, x: Tensor, to: Quantization, **options: Unpack[Options]) -> Tensor:
        """The integers nearest to x, as `dtype`: by default that of a quantised x, else uint8."""
        defaults: Options = {} if is_quantized(x) else {"dtype": np.uint8}
        with self._layer("quantize", {**defaults, **options, "quantization": to}) as layer:
            return layer.output(layer.real(x))

    def dequantize(self, x: Tensor, **options: Unpack[Options]) -> Tensor:
        """The float32 values that a quantised x stands for."""
        with self._layer("dequantize", options) as layer:
            expect(is_quantized(x), "a quantised tensor", x.type)
            return layer.output(layer.real(x), quantized=False)

    def cast(self, x: Tensor, to: DTypeLike, **options: Unpack[Options]) -> Tensor:
        """The real values of x in another dtype, converted as C does."""
        with self._layer("cast", options) as layer:
            return layer.output(layer.writer.cast(layer.real(x), np.dtype(to)), quantized=False)

    def _binary(
        self, kind: str, function: str, a: Operand, b: Operand, options: Options, overflow: Overflow = "wrap"
    ) -> Tensor:
        with self._layer(kind, options) as layer:
            writer, operands = layer.writer, _operands(layer, a, b)
            y = writer.map(function, *operands)
            if overflow == "saturate" and y.dtype.kind in "iu":
                expect(y.dtype.itemsize <= 2 or y.dtype == np.int32, "at most int32 to saturate", y.type)
                limits = np.iinfo(y.dtype)
                exact = writer.map(function, *(writer.cast(each, np.int64) for each in operands))
                y = writer.cast(activations.clip(writer, exact, limits.min, limits.max), y.dtype)
            return layer.output(y)


def _operands(layer: Layer, *operands: Operand) -> list[Tensor]:
    """Real tensors. Numbers and arrays take the dtype of the tensor beside them."""
    tensors = {index: layer.real(each) for index, each in enumerate(operands) if isinstance(each, Tensor)}
    expect(bool(tensors), "at least one tensor", "only plain values")
    dtype = next(iter(tensors.values())).dtype
    for index in {0, 1} - tensors.keys():
        given = layer.constant("operand", operands[index], None)
        tensors[index] = layer.writer.cast(given, dtype)
        exact = dtype.kind == "f" or np.array_equal(np.asarray(given.value), np.asarray(tensors[index].value))
        expect(exact, f"values that {dtype} can hold", operands[index])
    return [tensors[0], tensors[1]]
