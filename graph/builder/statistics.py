"""Layers that combine many elements: normalisation, pooling and reduction."""

from collections.abc import Sequence
from typing import Literal, Unpack

import numpy as np

from headrace.graph.builder.accessors import Accessor
from headrace.graph.builder.arguments import Epsilon
from headrace.graph.builder.core import Structure
from headrace.graph.builder.layer import Options
from headrace.graph.builder.products import Padding, Size, window_over
from headrace.graph.layers import activations, normalization, pooling, rearrange
from headrace.graph.op import expect
from headrace.graph.ops.reduction import ArgReduce
from headrace.graph.tensor import Tensor

Region = Literal["channels", "row", "square"]
Pooling = Literal["max", "average", "l2"]
Reduction = Literal["sum", "mean", "prod", "sum_square", "min", "max"]


class Statistics(Structure):
    def batch_normalization(
        self,
        x: Tensor,
        *,
        mean: Accessor = None,
        variance: Accessor = None,
        weights: Accessor | bool = True,
        bias: Accessor | bool = True,
        epsilon: Epsilon = 1e-5,
        **options: Unpack[Options],
    ) -> Tensor:
        """weights * (x - mean) / sqrt(variance + epsilon) + bias, each with one value per channel."""
        with self._layer("batch_normalization", options) as layer:
            x = layer.real(x)
            shape = layer.channels(x)
            y = normalization.batch_norm(
                layer.writer,
                x,
                layer.parameter("running_mean", mean, shape, x),
                layer.parameter("running_var", variance, shape, x),
                layer.optional("weight", weights, shape, x),
                layer.optional("bias", bias, shape, x),
                epsilon=epsilon,
                axis=layer.channel_axis,
            )
            return layer.output(y)

    def instance_normalization(
        self,
        x: Tensor,
        *,
        weights: Accessor | bool = False,
        bias: Accessor | bool = False,
        epsilon: Epsilon = 1e-5,
        **options: Unpack[Options],
    ) -> Tensor:
        """Standardise each channel of each image. Weights and bias are a number, or one per channel."""
        with self._layer("instance_normalization", options) as layer:
            x = layer.planar(x)
            shape = x.shape[1:2]
            affine = layer.optional("weight", weights, shape, x), layer.optional("bias", bias, shape, x)
            return layer.output(normalization.instance_norm(layer.writer, x, *affine, epsilon=epsilon))

    def layer_normalization(
        self,
        x: Tensor,
        *,
        weights: Accessor | bool = True,
        bias: Accessor | bool = True,
        epsilon: Epsilon = 1e-5,
        **options: Unpack[Options],
    ) -> Tensor:
        """Standardise along the last axis."""
        with self._layer("layer_normalization", options) as layer:
            x = layer.real(x)
            shape = x.shape[-1:]
            affine = layer.optional("weight", weights, shape, x), layer.optional("bias", bias, shape, x)
            return layer.output(normalization.layer_norm(layer.writer, x, *affine, epsilon=epsilon))

    def l2_normalize(
        self, x: Tensor, axis: int | None = None, *, epsilon: Epsilon = 1e-12, **options: Unpack[Options]
    ) -> Tensor:
        """x / sqrt(max(sum of squares, epsilon)) along an axis: by default the channels."""
        with self._layer("l2_normalize", options) as layer:
            axes = [layer.channel_axis if axis is None else axis]
            y = normalization.l2_normalize(layer.writer, layer.real(x), axes, epsilon=epsilon)
            return layer.output(y, within=(-1, 1))

    def local_response_normalization(
        self,
        x: Tensor,
        size: int,
        *,
        region: Region = "channels",
        alpha: float = 1e-4,
        beta: float = 0.75,
        kappa: float = 1,
        scaled: bool = True,
        **options: Unpack[Options],
    ) -> Tensor:
        """x / (kappa + alpha * sum of squares) ** beta over a centred window; if `scaled`, their mean."""
        with self._layer("local_response_normalization", options) as layer:
            expect(size > 0 and size % 2 == 1, "an odd window size", size)
            axes = {"channels": (1,), "row": (3,), "square": (2, 3)}[region]
            y = normalization.local_response_norm(
                layer.writer,
                layer.planar(x),
                size,
                alpha=alpha,
                beta=beta,
                bias=kappa,
                axes=axes,
                scaled=scaled,
            )
            return layer.output(y)

    def pooling(
        self,
        x: Tensor,
        function: Pooling,
        kernel: Size | None = None,
        *,
        stride: Size = 1,
        pad: Padding = 0,
        ceil: bool = False,
        count_padding: bool = False,
        **options: Unpack[Options],
    ) -> Tensor:
        """Pool each window, or without a `kernel` the whole map. "l2" is the root of the mean of squares."""
        with self._layer("pooling", options) as layer:
            x = layer.planar(x)
            window = window_over(layer, x, x.shape[2:] if kernel is None else kernel, stride, pad)
            inside = all(
                max(pads) < size for size, *pads in zip(window.size, window.before, window.after, strict=True)
            )
            expect(inside, f"pads smaller than the kernel {list(window.size)}", pad)
            if function == "max":
                return layer.output(pooling.max_pool(layer.writer, x, window, ceil=ceil))
            pool = pooling.average_pool if function == "average" else pooling.l2_pool
            return layer.output(pool(layer.writer, x, window, ceil=ceil, count_padding=count_padding))

    def softmax(self, x: Tensor, axis: int = -1, *, beta: float = 1, **options: Unpack[Options]) -> Tensor:
        """The softmax of beta * x."""
        with self._layer("softmax", options) as layer:
            return layer.output(
                activations.softmax(layer.writer, layer.real(x), axis, beta=beta), within=(0, 1)
            )

    def reduce(
        self,
        x: Tensor,
        function: Reduction,
        axes: int | Sequence[int] | None = None,
        *,
        keep_dims: bool = False,
        **options: Unpack[Options],
    ) -> Tensor:
        """Reduce over those axes, or over all if there are none. The mean of integers rounds towards 0."""
        with self._layer("reduce", options) as layer:
            writer, x = layer.writer, layer.real(x)
            chosen = None if axes is None else np.ravel(axes).tolist() or None
            if function == "sum_square":
                x, function = activations.square(writer, x), "sum"
            if function == "mean" and x.dtype.kind in "iu":
                total = pooling.reduce(writer, writer.cast(x, np.int64), "sum", chosen, keep_dims=keep_dims)
                mean = writer.map("div", total, x.type.size // total.type.size)
                return layer.output(writer.cast(mean, x.dtype))
            return layer.output(pooling.reduce(writer, x, function, chosen, keep_dims=keep_dims))

    def argmax(self, x: Tensor, axis: int, *, keep_dims: bool = False, **options: Unpack[Options]) -> Tensor:
        """The int64 index of the first largest element along an axis."""
        return self._index_of("max", x, axis, keep_dims, options)

    def argmin(self, x: Tensor, axis: int, *, keep_dims: bool = False, **options: Unpack[Options]) -> Tensor:
        """The int64 index of the first smallest element along an axis."""
        return self._index_of("min", x, axis, keep_dims, options)

    def _index_of(
        self, extreme: Literal["max", "min"], x: Tensor, axis: int, keep_dims: bool, options: Options
    ) -> Tensor:
        with self._layer(f"arg{extreme}", options) as layer:
            writer, x = layer.writer, layer.real(x)
            y = writer.apply(ArgReduce(extreme, rearrange.positive_axis(writer, axis, x.rank)), x)
            return layer.output(y if keep_dims else rearrange.squeeze(writer, y, [axis]), quantized=False)
