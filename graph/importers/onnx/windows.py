"""Handlers of convolutions and pools."""

import itertools
import math
from collections.abc import Sequence

import attrs
import numpy as np

from headrace.graph.importers.onnx.registry import Call, Unsupported, handles
from headrace.graph.layers import convolution, indexing, normalization, pooling, rearrange, sampling
from headrace.graph.ops.pooling import value_range
from headrace.graph.ops.reduction import ArgReduce
from headrace.graph.ops.window import Window
from headrace.graph.tensor import Shape, Tensor

_MAX_LISTED_TAPS = 1024


def read_window(call: Call, x: Tensor, size: Sequence[int]) -> Window:
    """The window of a convolution or pool over x, with auto_pad worked out."""
    window, auto_pad = _explicit_window(call, size), _auto_pad(call)
    convolution.require_window(call.writer, x, window)
    if auto_pad.startswith("SAME"):
        return convolution.same_padding(call.writer, x, window, extra_before=auto_pad == "SAME_LOWER")
    return window


def _auto_pad(call: Call) -> str:
    return str(call.choice("auto_pad", "NOTSET", ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")))


def _explicit_window(call: Call, size: Sequence[int]) -> Window:
    pads = call.integers("pads", [])
    call.require(min(pads, default=0) >= 0, "pads that are not negative", pads)
    call.require(not any(pads) or _auto_pad(call) != "VALID", "no pads with auto_pad=VALID", pads)
    strides, dilations, half = call.integers("strides", []), call.integers("dilations", []), len(pads) // 2
    return convolution.make_window(call.writer, size, strides, dilations, pads[:half], pads[half:])


def _kernel(call: Call, weights: Tensor) -> Shape:
    size = weights.shape[2:]
    declared = call.integers("kernel_shape", size)
    call.require(tuple(declared) == size, f"the kernel_shape of weights {weights.type}", declared)
    return size


@handles("Conv")
def conv(call: Call) -> Tensor:
    x, weights, groups = call.input(0), call.input(1), call.integer("group", 1)
    window = read_window(call, x, _kernel(call, weights))
    return convolution.convolution(call.writer, x, weights, call.optional(2), window, groups=groups)


@handles("ConvTranspose")
def conv_transpose(call: Call) -> Tensor:
    writer, x, weights = call.writer, call.input(0), call.input(1)
    window, auto_pad = _explicit_window(call, _kernel(call, weights)), _auto_pad(call)
    convolution.require_window(writer, x, window)
    extra = call.integers("output_padding", [0] * window.rank)
    call.require(len(extra) == window.rank, "an output_padding for each spatial axis", extra)
    wanted = call.integers("output_shape", [])[-window.rank :]
    if not wanted and auto_pad.startswith("SAME"):
        wanted = np.multiply(x.shape[2:], window.strides).tolist()
    if wanted:
        totals = np.add(convolution.transposed_size(x, window), extra) - wanted
        cropped = totals.clip(0).tolist()
        window = convolution.with_total_padding(window, cropped, extra_before=auto_pad != "SAME_UPPER")
        extra = (extra - totals.clip(None, 0)).tolist()
    window = attrs.evolve(window, after=np.subtract(window.after, extra))
    groups = call.integer("group", 1)
    return convolution.transposed_convolution(writer, x, weights, call.optional(2), window, groups=groups)


@handles("Col2Im")
def columns_to_image(call: Call) -> Tensor:
    """A transposed convolution, whose weights send each row of a channel to its place in the block."""
    writer, x, size = call.writer, call.input(), call.sizes(1)
    window = _explicit_window(call, call.sizes(2))
    taps = math.prod(window.size)
    call.require(x.rank == 3 and x.shape[1] % taps == 0, f"an input [N, C * {taps}, blocks]", x)
    channels = x.shape[1] // taps
    blocks = writer.reshape(x, (x.shape[0] * channels, taps, *window.output_shape(tuple(size))))
    eye = writer.map("equal", indexing.positions(writer, taps, 1), indexing.positions(writer, taps))
    weights = writer.reshape(writer.cast(eye, x.dtype), (taps, 1, *window.size))
    after = np.subtract(convolution.transposed_size(blocks, window), size) - window.before
    image = convolution.transposed_convolution(
        writer, blocks, weights, None, attrs.evolve(window, after=after)
    )
    return writer.reshape(image, (x.shape[0], channels, *size))


@handles("DeformConv")
def deformable_conv(call: Call) -> Tensor:
    """Samples every tap at every position, and multiplies that table by the weights."""
    writer, x, weights, offsets = call.writer, call.input(0), call.input(1), call.input(2)
    window, parts = read_window(call, x, _kernel(call, weights)), call.integer("offset_group", 1)
    batch, channels, taps = *x.shape[:2], math.prod(window.size)
    size = window.output_shape(x.shape[2:])
    shape = (batch, parts * taps * window.rank, *size)
    call.require(offsets.shape == shape and channels % parts == 0, f"offsets of shape {list(shape)}", offsets)
    offsets = writer.reshape(writer.cast(offsets, np.float32), (batch * parts, taps, window.rank, *size))
    places = []
    for axis, offset in enumerate(rearrange.unstack(writer, offsets, 2)):
        in_window = np.indices(window.size)[axis].reshape(taps, *[1] * window.rank) * window.dilations[axis]
        starts = np.indices(size, sparse=True)[axis] * window.strides[axis] - window.before[axis]
        place = writer.map("add", offset, writer.constant(in_window + starts, np.float32))
        places.append(rearrange.flatten(writer, place))
    seen = sampling.sample(
        writer, writer.reshape(x, (batch * parts, channels // parts, *x.shape[2:])), places
    )
    if (mask := call.optional(4)) is not None:
        seen = writer.map("mul", seen, writer.reshape(mask, (batch * parts, 1, seen.shape[2])))
    return convolution.convolution(
        writer,
        writer.reshape(seen, (batch, channels * taps, *size)),
        rearrange.reshape(writer, weights, (weights.shape[0], -1, *[1] * window.rank)),
        call.optional(3),
        convolution.make_window(writer, [1] * window.rank),
        groups=call.integer("group", 1),
    )


def _pool_window(call: Call) -> tuple[Window, bool]:
    window = read_window(call, call.input(), call.integers("kernel_shape"))
    return window, call.flag("ceil_mode")


@handles("MaxPool")
def max_pool(call: Call) -> Sequence[Tensor]:
    (window, ceil), column_major = _pool_window(call), call.flag("storage_order")
    pooled = pooling.max_pool(call.writer, call.input(), window, ceil=ceil)
    if call.output_count == 1:
        return [pooled]
    return [pooled, _places_of_maxima(call, window, pooled.shape[2:], column_major)]


def _places_of_maxima(call: Call, window: Window, size: Shape, column_major: bool) -> Tensor:
    writer, x = call.writer, call.input()
    call.require(math.prod(window.size) <= _MAX_LISTED_TAPS, f"at most {_MAX_LISTED_TAPS} taps", window)
    spatial = x.shape[2:][::-1] if column_major else x.shape[2:]
    places = writer.reshape(indexing.positions(writer, x.type.size), (*x.shape[:2], *spatial))
    if column_major:
        places = writer.transpose(places, (0, 1, *range(x.rank - 1, 1, -1)))

    def by_tap(tensor: Tensor, fill: float) -> Tensor:
        after = (0, 0, *np.add(window.after, window.strides).tolist())  # enough for ceil mode
        padded = rearrange.pad(writer, tensor, (0, 0, *window.before), after, value=fill)
        lines = [
            [slice(start, start + count * stride, stride) for start in range(0, extent, dilation)]
            for count, stride, extent, dilation in zip(
                size, window.strides, window.extent, window.dilations, strict=True
            )
        ]
        taps = [
            rearrange.sliced(writer, padded, dict(enumerate(each, 2))) for each in itertools.product(*lines)
        ]
        return rearrange.stack(writer, taps, 0)

    # Padding must lose even against the lowest value of an integer type.
    wide = x if x.dtype.kind == "f" else writer.cast(x, np.int64)
    best = writer.apply(ArgReduce("max", 0), by_tap(wide, value_range(wide.dtype)[0]))
    return rearrange.squeeze(writer, indexing.gather_elements(writer, by_tap(places, -1), best), [0])


@handles("MaxUnpool")
def max_unpool(call: Call) -> Tensor:
    writer, x = call.writer, call.input()
    window = read_window(call, x, call.integers("kernel_shape"))
    size = np.subtract(convolution.transposed_size(x, window), window.before) - window.after
    shape = call.listed(2) or [*x.shape[:2], *size.tolist()]
    zeros = rearrange.broadcast(writer, writer.constant(0, x.dtype), [math.prod(shape)])
    places, values = (rearrange.reshape(writer, each, [-1]) for each in (call.input(1), x))
    return writer.reshape(indexing.scatter_elements(writer, zeros, places, values), shape)


@handles("AveragePool")
def average_pool(call: Call) -> Tensor:
    (window, ceil), padding = _pool_window(call), call.flag("count_include_pad")
    x = call.input()
    # The standard's cases count what overhangs, and ONNX Runtime does not. Without dilation, which PyTorch
    # lacks, PyTorch settles it.
    if padding and ceil and max(window.dilations) > 1 and pooling.overhangs(call.writer, x, window):
        raise Unsupported("count_include_pad is ambiguous for a dilated window that ceil_mode lets overhang")
    return pooling.average_pool(call.writer, x, window, ceil=ceil, count_padding=padding)


@handles("LpPool", "GlobalLpPool")
def lp_pool(call: Call) -> Tensor:
    writer, p = call.writer, call.integer("p", 2)
    call.require(p > 0, "a positive p", p)
    powers = writer.map("pow", writer.map("abs", normalization.widened(writer, call.input())), p)
    if call.op_type == "GlobalLpPool":
        sums = pooling.global_pool(writer, powers, "sum")
    else:
        window, ceil = _pool_window(call)
        sums = pooling.sum_pool(writer, powers, window, ceil=ceil)
    return writer.cast(writer.map("pow", sums, 1 / p), call.input().dtype)


@handles("GlobalAveragePool", "GlobalMaxPool")
def global_pool(call: Call) -> Tensor:
    return pooling.global_pool(
        call.writer, call.input(), "max" if call.op_type == "GlobalMaxPool" else "mean"
    )
