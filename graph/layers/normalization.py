"""Normalisation layers. A missing scale is 1, and a missing offset 0."""

import math
from collections.abc import Sequence

from headrace.graph.layers import activations, pooling, rearrange
from headrace.graph.layers.convolution import make_window
from headrace.graph.layers.rearrange import along_axis, positive_axes, require, require_spatial
from headrace.graph.ops.reduction import Standardize
from headrace.graph.tensor import Tensor
from headrace.graph.writer import GraphWriter


def widened(writer: GraphWriter, x: Tensor) -> Tensor:
    """Halves as singles, since the square of a half overflows from 256 on."""
    return writer.cast(x, "f4") if x.dtype == "f2" else x


def affine(writer: GraphWriter, x: Tensor, scale: Tensor | None, offset: Tensor | None) -> Tensor:
    """x * scale + offset, where both broadcast to x."""
    shape = x.shape
    for function, operand in (("mul", scale), ("add", offset)):
        if operand is not None:
            x = writer.map(function, x, writer.cast(operand, x.dtype))
            require(writer, x.shape == shape, f"values that broadcast to {list(shape)}", operand)
    return x


def scale_channels(
    writer: GraphWriter, x: Tensor, scale: Tensor | None, offset: Tensor | None, axis: int = 1
) -> Tensor:
    """x * scale + offset, where each has one value, or one per channel."""
    scale, offset = (None if each is None else along_axis(writer, each, x, axis) for each in (scale, offset))
    return affine(writer, x, scale, offset)


def batch_norm(
    writer: GraphWriter,
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    axis: int = 1,
) -> Tensor:
    def fitted(values: Tensor) -> Tensor:
        return writer.cast(along_axis(writer, values, x, axis), "f8" if x.dtype == "f8" else "f4")

    gain = writer.map("rsqrt", writer.map("add", fitted(variance), epsilon))
    gain = gain if scale is None else writer.map("mul", gain, fitted(scale))
    shift = writer.map("sub", 0 if offset is None else fitted(offset), writer.map("mul", fitted(mean), gain))
    return affine(writer, x, gain, shift)


def standardize(writer: GraphWriter, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return writer.apply(Standardize(sorted(positive_axes(writer, axes, x.rank)), epsilon), x)


def instance_norm(
    writer: GraphWriter,
    x: Tensor,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    require_spatial(writer, x)
    return scale_channels(writer, standardize(writer, x, range(2, x.rank), epsilon), scale, offset)


def group_norm(
    writer: GraphWriter,
    x: Tensor,
    groups: int,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    fits = x.rank >= 2 and groups > 0 and x.shape[1] % groups == 0
    require(writer, fits, f"channels that make {groups} equal groups", x)
    grouped = writer.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    standard = standardize(writer, grouped, range(2, grouped.rank), epsilon)
    return scale_channels(writer, writer.reshape(standard, x.shape), scale, offset)


def layer_norm(
    writer: GraphWriter,
    x: Tensor,
    scale: Tensor | None = None,
    offset: Tensor | None = None,
    *,
    axes: Sequence[int] = (-1,),
    epsilon: float = 1e-5,
) -> Tensor:
    return affine(writer, standardize(writer, x, axes, epsilon), scale, offset)


def l2_normalize(writer: GraphWriter, x: Tensor, axes: Sequence[int], *, epsilon: float = 1e-12) -> Tensor:
    """x / sqrt(max(sum of squares, epsilon))"""
    wide = widened(writer, x)
    total = pooling.reduce(writer, activations.square(writer, wide), "sum", axes, keep_dims=True)
    return writer.cast(
        writer.map("mul", wide, writer.map("rsqrt", writer.map("max", total, epsilon))), x.dtype
    )


def local_response_norm(
    writer: GraphWriter,
    x: Tensor,
    size: int,
    *,
    alpha: float,
    beta: float,
    bias: float = 1,
    axes: Sequence[int] = (1,),
    scaled: bool = True,
) -> Tensor:
    """x / (bias + c * sum of squares) ** beta, over a centred window of `size` along each of `axes`.

    The axes are adjacent. c is alpha, divided if `scaled` by the number of elements in a whole window.
    """
    axes = sorted(positive_axes(writer, axes, x.rank))
    require(writer, bool(axes) and axes[-1] - axes[0] == len(axes) - 1, "adjacent axes", axes)
    outer, inner = math.prod(x.shape[: axes[0]]), math.prod(x.shape[axes[-1] + 1 :])
    rank = len(axes)
    window = make_window(writer, [size] * rank, before=[(size - 1) // 2] * rank, after=[size // 2] * rank)
    wide = widened(writer, x)
    squares = activations.square(writer, wide)
    squares = writer.reshape(squares, (outer, *x.shape[axes[0] : axes[-1] + 1], inner))
    sums = pooling.sum_pool(writer, rearrange.channels_first(writer, squares), window)
    sums = writer.reshape(rearrange.channels_last(writer, sums), x.shape)
    base = activations.linear(writer, sums, alpha / size**rank if scaled else alpha, bias)
    return writer.cast(writer.map("mul", wide, writer.map("pow", base, -beta)), x.dtype)
