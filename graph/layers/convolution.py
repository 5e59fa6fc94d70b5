"""Convolutions and matrix products. Integer inputs give int32 sums, as the core ops do."""

import math
from collections.abc import Sequence

import attrs

from headrace.graph.layers import rearrange
from headrace.graph.layers.rearrange import interleave, require, require_spatial
from headrace.graph.ops.products import Conv, ConvMethod, MatMul
from headrace.graph.ops.window import Window
from headrace.graph.tensor import Tensor
from headrace.graph.writer import MAX_ELEMENTS, GraphWriter

MAX_TAPS = 2**20


def make_window(
    writer: GraphWriter,
    size: Sequence[int],
    strides: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    before: Sequence[int] | None = None,
    after: Sequence[int] | None = None,
) -> Window:
    """A checked window. Strides and dilations default to 1, pads to 0."""
    ones, zeros = [1] * len(size), [0] * len(size)
    window = Window(size, strides or ones, dilations or ones, before or zeros, after or zeros)
    valid = {len(field) for field in attrs.astuple(window)} == {len(size)} != {0}
    positive = valid and min(window.size + window.strides + window.dilations) > 0
    require(writer, positive, "a positive size, stride and dilation, and two pads, per spatial axis", window)
    return window


def require_window(writer: GraphWriter, x: Tensor, window: Window) -> None:
    make_window(writer, *attrs.astuple(window))
    require(writer, x.rank == window.rank + 2, f"an input with {window.rank} spatial axes", x)


def require_reach(writer: GraphWriter, x: Tensor, window: Window) -> None:
    """Padding lets a small file ask for a window that would run for hours, or fill the memory."""
    require(writer, math.prod(window.size) <= MAX_TAPS, f"a window of at most {MAX_TAPS} taps", window)
    padded = [*x.shape[:2], *map(sum, zip(x.shape[2:], window.before, window.after, strict=False))]
    require(writer, math.prod(padded) <= MAX_ELEMENTS, f"at most {MAX_ELEMENTS} padded elements", padded)


def same_padding(writer: GraphWriter, x: Tensor, window: Window, *, extra_before: bool = False) -> Window:
    """`window`, padded so that it gives ceil(size / stride) positions. An odd element goes after."""
    require_window(writer, x, window)
    totals = [
        max((size - 1) // stride * stride + extent - size, 0)
        for size, stride, extent in zip(x.shape[2:], window.strides, window.extent, strict=True)
    ]
    return with_total_padding(window, totals, extra_before=extra_before)


def with_total_padding(window: Window, totals: Sequence[int], *, extra_before: bool = False) -> Window:
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return attrs.evolve(window, before=more if extra_before else less, after=less if extra_before else more)


def convolution(
    writer: GraphWriter,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    window: Window,
    *,
    groups: int = 1,
    zero_point: int = 0,
    method: ConvMethod = "default",
    fast_math: bool = False,
) -> Tensor:
    """Weights are [O, C / groups, *window]. A depthwise convolution has a group per channel."""
    require_reach(writer, x, window)
    op = Conv(window, groups, zero_point, method, fast_math)
    return writer.apply(op, x, weights, *([] if bias is None else [bias]))


def transposed_size(x: Tensor, window: Window) -> list[int]:
    """The spatial size that a transposed convolution writes to, before its pads crop it."""
    spans = zip(x.shape[2:], window.strides, window.extent, strict=True)
    return [(size - 1) * stride + extent for size, stride, extent in spans]


def transposed_convolution(
    writer: GraphWriter,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    window: Window,
    *,
    groups: int = 1,
    zero_point: int = 0,
) -> Tensor:
    """Weights are [C, O / groups, *window]. The window's pads crop the result; negative ones extend it.

    Outputs whose places are equal modulo the stride use the same weights. So one ordinary convolution
    computes each such phase as channels of its own, and no product with an inserted zero is made.
    """
    require_spatial(writer, x)
    require_window(writer, x, window)
    fits = weights.shape[:1] == x.shape[1:2] and weights.shape[2:] == window.size
    require(writer, fits, f"weights [{x.shape[1]}, outputs per group, {str(window.size)[1:-1]}]", weights)
    require(writer, groups > 0 and x.shape[1] % groups == 0, f"groups that divide {x.shape[1]}", groups)
    features, strides = weights.shape[1], window.strides
    if bias is not None:
        require(writer, bias.shape == (groups * features,), f"{groups * features} biases", bias)
        by_group = writer.reshape(bias, (groups, features))
        bias = rearrange.reshape(writer, rearrange.tile(writer, by_group, (1, math.prod(strides))), [-1])
    weights = _phase_weights(writer, weights, window, groups)
    phase_window, kept = _phase_window(writer, x, window, weights.shape[2:])
    phases = convolution(writer, x, weights, bias, phase_window, groups=groups, zero_point=zero_point)
    rank, counts = window.rank, phases.shape[2:]
    factors = (x.shape[0] * groups, *strides, features, *counts)
    order = (0, rank + 1, *interleave(range(rank + 2, 2 * rank + 2), range(1, rank + 1)))
    spatial = [count * stride for count, stride in zip(counts, strides, strict=True)]
    whole = rearrange.regroup(writer, phases, factors, order, (x.shape[0], groups * features, *spatial))
    return rearrange.sliced(writer, whole, kept)


def _phase_weights(writer: GraphWriter, weights: Tensor, window: Window, groups: int) -> Tensor:
    """[groups * phases * O / groups, C / groups, *taps], with the taps in a convolution's order."""
    taps = [-(-extent // stride) for extent, stride in zip(window.extent, window.strides, strict=True)]
    for axis, (dilation, stride, count) in enumerate(
        zip(window.dilations, window.strides, taps, strict=True), start=2
    ):
        spread = _resized(writer, rearrange.unsqueeze(writer, weights, [axis + 1]), axis + 1, dilation)
        shape = (*weights.shape[:axis], weights.shape[axis] * dilation, *weights.shape[axis + 1 :])
        weights = _resized(writer, writer.reshape(spread, shape), axis, count * stride)
    depth, features = weights.shape[0] // groups, weights.shape[1]
    swapped = rearrange.move_axis(writer, writer.reshape(weights, (groups, depth, *weights.shape[1:])), 1, 2)
    factors = (groups, features * depth, *interleave(taps, window.strides))
    order = (0, *range(3, len(factors), 2), 1, *range(2, len(factors), 2))
    shape = (groups * math.prod(window.strides) * features, depth, *taps)
    by_phase = rearrange.regroup(writer, swapped, factors, order, shape)
    return rearrange.sliced(writer, by_phase, dict.fromkeys(range(2, by_phase.rank), slice(None, None, -1)))


def _resized(writer: GraphWriter, x: Tensor, axis: int, size: int) -> Tensor:
    after = [size - x.shape[axis] if each == axis else 0 for each in range(x.rank)]
    return rearrange.pad(writer, x, [0] * x.rank, after, value=0)


def _phase_window(
    writer: GraphWriter, x: Tensor, window: Window, taps: Sequence[int]
) -> tuple[Window, dict[int, slice]]:
    """The window of the phase convolution, and the part of its interleaved result that is wanted."""
    before, after, kept = [], [], {}
    for axis, size in enumerate(transposed_size(x, window)):
        start, stop, stride = window.before[axis], size - window.after[axis], window.strides[axis]
        require(writer, start < stop, f"pads that leave some of {size} outputs", window)
        first = min(start // stride, taps[axis] - 1)
        before.append(taps[axis] - 1 - first)
        after.append(max((stop - 1) // stride + 1 - x.shape[axis + 2], 0))
        kept[axis + 2] = slice(start - first * stride, stop - first * stride)
    return make_window(writer, taps, before=before, after=after), kept


def matmul(writer: GraphWriter, left: Tensor, right: Tensor, *, zero_point: int = 0) -> Tensor:
    """NumPy's matmul, where either operand may be a vector."""
    rows = rearrange.unsqueeze(writer, left, [0]) if left.rank == 1 else left
    columns = rearrange.unsqueeze(writer, right, [1]) if right.rank == 1 else right
    product = writer.apply(MatMul(zero_point), rows, columns)
    return rearrange.squeeze(writer, product, [-2] * (left.rank == 1) + [-1] * (right.rank == 1))


def dense(
    writer: GraphWriter, x: Tensor, weights: Tensor, bias: Tensor | None, *, zero_point: int = 0
) -> Tensor:
    """x [..., K] times the transpose of weights [O, K], plus any bias [O]."""
    require(writer, weights.rank == 2, "weights [outputs, inputs]", weights)
    product = matmul(writer, x, writer.transpose(weights, (1, 0)), zero_point=zero_point)
    if bias is None:
        return product
    return writer.map("add", product, rearrange.along_axis(writer, bias, product, -1))
