"""Convolutions and matrix products."""

from collections.abc import Sequence
from typing import Literal, Unpack

import attrs
import numpy as np

from headrace.graph.builder.accessors import Accessor
from headrace.graph.builder.core import Structure
from headrace.graph.builder.layer import Layer, Options, is_quantized, margins, pair
from headrace.graph.layers import convolution, rearrange
from headrace.graph.layers.quantization import dequantize, quantize
from headrace.graph.op import expect
from headrace.graph.ops.products import ConvMethod
from headrace.graph.ops.window import Window
from headrace.graph.tensor import Quantization, Shape, Tensor

Size = int | Sequence[int]
Padding = Size | Literal["same"]


def window_over(
    layer: Layer, x: Tensor, kernel: Size, stride: Size, pad: Padding, dilation: Size = 1
) -> Window:
    sizes = pair(kernel, "a kernel size"), pair(stride, "a stride"), pair(dilation, "a dilation")
    window = convolution.make_window(layer.writer, *sizes)
    if pad == "same":
        return convolution.same_padding(layer.writer, x, window)
    before, after = margins(pad, 'pads as "same", or')
    expect(min(before + after) >= 0, "pads that are not negative", pad)
    return attrs.evolve(window, before=before, after=after)


class Products(Structure):
    def convolution(
        self,
        x: Tensor,
        features: int,
        kernel: Size,
        *,
        stride: Size = 1,
        pad: Padding = 0,
        dilation: Size = 1,
        groups: int = 1,
        weights: Accessor = None,
        bias: Accessor | bool = False,
        weights_quantization: Quantization | None = None,
        method: ConvMethod = "default",
        fast_math: bool = False,
        **options: Unpack[Options],
    ) -> Tensor:
        """Weights are [features, C / groups, kh, kw], or in NHWC [features, kh, kw, C / groups]."""
        with self._layer("convolution", options) as layer:
            x = layer.planar(x)
            window = window_over(layer, x, kernel, stride, pad, dilation)
            shape = (_positive(features), _per_group(x.shape[1], groups), *window.size)
            order = (0, 2, 3, 1) if layer.channels_last else (0, 1, 2, 3)
            operands = _operands(layer, x, _Weights(weights, shape, order, weights_quantization), bias)
            return _convolved(layer, x, operands, window, groups, method, fast_math)

    def depthwise_convolution(
        self,
        x: Tensor,
        kernel: Size,
        *,
        multiplier: int = 1,
        stride: Size = 1,
        pad: Padding = 0,
        dilation: Size = 1,
        weights: Accessor = None,
        bias: Accessor | bool = False,
        weights_quantization: Quantization | None = None,
        method: ConvMethod = "default",
        fast_math: bool = False,
        **options: Unpack[Options],
    ) -> Tensor:
        """Weights are [C * multiplier, 1, kh, kw], or in NHWC [1, kh, kw, C * multiplier]."""
        with self._layer("depthwise_convolution", options) as layer:
            x = layer.planar(x)
            window = window_over(layer, x, kernel, stride, pad, dilation)
            shape = (_positive(x.shape[1] * multiplier), 1, *window.size)
            order = (1, 2, 3, 0) if layer.channels_last else (0, 1, 2, 3)
            operands = _operands(layer, x, _Weights(weights, shape, order, weights_quantization), bias)
            return _convolved(layer, x, operands, window, x.shape[1], method, fast_math)

    def deconvolution(
        self,
        x: Tensor,
        features: int,
        kernel: Size,
        *,
        stride: Size = 1,
        pad: Size = 0,
        weights: Accessor = None,
        bias: Accessor | bool = False,
        weights_quantization: Quantization | None = None,
        **options: Unpack[Options],
    ) -> Tensor:
        """Weights are [C, features, kh, kw], or in NHWC [features, kh, kw, C]. Pads crop the result."""
        with self._layer("deconvolution", options) as layer:
            x = layer.planar(x)
            window = window_over(layer, x, kernel, stride, pad)
            shape = (_positive(features), x.shape[1], *window.size)
            order = (0, 2, 3, 1) if layer.channels_last else (1, 0, 2, 3)
            filters, offsets = _operands(
                layer, x, _Weights(weights, shape, order, weights_quantization), bias
            )
            filters = layer.writer.transpose(filters, (1, 0, 2, 3))
            return layer.output(convolution.transposed_convolution(layer.writer, x, filters, offsets, window))

    def fully_connected(
        self,
        x: Tensor,
        features: int,
        *,
        weights: Accessor = None,
        bias: Accessor | bool = False,
        weights_quantization: Quantization | None = None,
        transpose_weights: bool = True,
        flatten: bool = True,
        **options: Unpack[Options],
    ) -> Tensor:
        """x times the transpose of weights [features, inputs], or else times weights [inputs, features].

        The inputs are all axes of x but the first, in the order stored; without `flatten`, the last axis.
        """
        with self._layer("fully_connected", options) as layer:
            x = layer.real(x)
            expect(x.rank > 0, "an input with at least one axis", x.type)
            x = rearrange.flatten(layer.writer, x) if flatten and x.rank > 2 else x
            shape, order = (_positive(features), x.shape[-1]), (0, 1) if transpose_weights else (1, 0)
            operands = _operands(layer, x, _Weights(weights, shape, order, weights_quantization), bias)
            return layer.output(convolution.dense(layer.writer, x, *operands))

    def matmul(self, left: Tensor, right: Tensor, **options: Unpack[Options]) -> Tensor:
        """NumPy's matmul."""
        with self._layer("matmul", options) as layer:
            return layer.output(convolution.matmul(layer.writer, layer.real(left), layer.real(right)))


@attrs.frozen
class _Weights:
    accessor: Accessor
    shape: Shape  # with the features first
    stored_order: Shape  # the axes of `shape`, as the accessor has them
    quantization: Quantization | None


def _positive(features: int) -> int:
    expect(features > 0, "at least one output feature", features)
    return features


def _per_group(channels: int, groups: int) -> int:
    expect(groups > 0 and channels % groups == 0, f"groups that divide {channels} channels", groups)
    return channels // groups


def _convolved(
    layer: Layer,
    x: Tensor,
    operands: tuple[Tensor, Tensor | None],
    window: Window,
    groups: int,
    method: ConvMethod,
    fast_math: bool,
) -> Tensor:
    return layer.output(
        convolution.convolution(
            layer.writer, x, *operands, window, groups=groups, method=method, fast_math=fast_math
        )
    )


def _operands(
    layer: Layer, x: Tensor, weights: _Weights, bias: Accessor | bool
) -> tuple[Tensor, Tensor | None]:
    """The real weights, features first, and the real bias."""
    expect(x.dtype.kind == "f", "floats or quantised values", x.type)
    writer = layer.writer
    stored, quantization = _stored_weights(layer, weights)
    real_weights = writer.cast(dequantize(writer, stored, quantization), x.dtype)
    if bias is False or bias is None:
        return real_weights, None
    offsets = layer.constant("bias", None if bias is True else bias, weights.shape[:1])
    source = layer.quantized_input.type.quantization if layer.quantized_input else None
    if offsets.dtype.kind != "f" and not is_quantized(offsets) and quantization is not None:
        expect(source is not None and source.axis is None, "a float bias for this input", offsets.type)
        assert source is not None
        scales = np.float32(source.scale[0]) * np.array(quantization.scale, np.float32)
        offsets = dequantize(writer, offsets, Quantization(scales, 0, 0))
    return real_weights, writer.cast(dequantize(writer, offsets), x.dtype)


def _stored_weights(layer: Layer, weights: _Weights) -> tuple[Tensor, Quantization | None]:
    stored = layer.constant("weight", weights.accessor, tuple(weights.shape[i] for i in weights.stored_order))
    quantization = weights.quantization or (stored.type.quantization if is_quantized(stored) else None)
    if quantization is not None:
        axis = weights.stored_order.index(0)
        expect(
            quantization.axis in (None, axis), f"scales along axis {axis} of the weights", quantization.axis
        )
        per_feature = max(len(quantization.scale), len(quantization.zero_point)) > 1
        quantization = attrs.evolve(quantization, axis=0 if per_feature else None)
    stored = layer.writer.transpose(stored, np.argsort(weights.stored_order).tolist())
    if stored.dtype.kind != "f":
        plain = layer.quantized_input is None and stored.dtype.itemsize > 2
        expect(quantization is not None or plain, f"weights_quantization for weights {stored.type}", "none")
        return stored, quantization
    expect(quantization is None, "integer weights to go with weights_quantization", stored.type)
    if layer.quantized_input is None or stored.value is None:
        return stored, None
    largest = np.abs(stored.value).reshape(len(stored.value), -1).max(1).astype(np.float32)
    quantization = Quantization(np.where(largest > 0, largest / 127, 1), 0, 0)
    return quantize(layer.writer, stored, quantization, np.int8), quantization
