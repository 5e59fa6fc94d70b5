"""Convolutions, matrix products, pools and resizes. Files are channels-last, and the graph's ops are not."""

import functools
import struct
from collections.abc import Callable, Sequence

import attrs
import numpy as np
from tflite import Padding

from headrace.graph.importers.tflite.call import Call, Converter
from headrace.graph.layers import convolution, pooling, rearrange, resize
from headrace.graph.op import expect
from headrace.graph.ops.resample import Resample, Taps
from headrace.graph.ops.window import Window
from headrace.graph.tensor import Tensor

MAX_PADDING = 1024


def _window(call: Call, x: Tensor, size: Sequence[int], *, dilated: bool = True) -> Window:
    axes = "DHW"[-len(size) :]
    strides = [call.option(f"Stride{axis}") for axis in axes]
    dilations = [call.option(f"Dilation{axis}Factor") for axis in axes] if dilated else None
    window = convolution.make_window(call.writer, size, strides, dilations)
    padding = call.option("Padding")
    expect(padding in (Padding.SAME, Padding.VALID), "SAME or VALID padding", f"number {padding}")
    if padding == Padding.SAME:
        window = convolution.same_padding(call.writer, x, window)
    expect(max(window.after) <= MAX_PADDING, f"a window that needs pads of at most {MAX_PADDING}", window)
    return window


def _weights(call: Call, order: Sequence[int], x_index: int = 0) -> Tensor:
    weights = call.weights(1, x_index)
    expect(
        weights.rank == len(order) and weights.type.size > 0, f"weights with {len(order)} axes", weights.type
    )
    return call.writer.transpose(weights, order)


def _convolution(order: Sequence[int], call: Call) -> Tensor:
    """`order` takes the file's weights to [O, C / groups, *window]."""
    x, weights = call.channels_first(rank=len(order)), _weights(call, order)
    window, groups = _window(call, x, weights.shape[2:]), max(x.shape[1] // weights.shape[1], 1)
    y = convolution.convolution(call.writer, x, weights, call.bias(2), window, groups=groups)
    return call.channels_last(y)


def _transpose_conv(call: Call) -> Tensor:
    x, weights, size = call.channels_first(2), _weights(call, (3, 0, 1, 2), 2), call.integers(0, 4)[1:3]
    image = attrs.evolve(x, type=x.type.with_shape((*x.shape[:2], *size)))
    window = _window(call, image, weights.shape[2:], dilated=False)
    positions = window.output_shape(tuple(size))
    expect(positions == x.shape[2:], f"an input of size {list(positions)} for an output of {size}", x.type)
    spans = zip(convolution.transposed_size(x, window), window.before, size, strict=True)
    window = attrs.evolve(window, after=[whole - before - wanted for whole, before, wanted in spans])
    y = convolution.transposed_convolution(call.writer, x, weights, call.bias(3, 2), window)
    return call.channels_last(y)


def _mediapipe_transpose_conv(call: Call) -> Tensor:
    options = call.operator.custom_options
    expect(len(options) == 12, "12 bytes of options", len(options))
    padding, stride_x, stride_y = struct.unpack("<3i", options)
    x, weights = call.channels_first(), _weights(call, (3, 0, 1, 2))
    window = convolution.make_window(call.writer, weights.shape[2:], (stride_y, stride_x))
    expect(padding in (1, 2), "SAME or VALID padding", f"number {padding}")  # the C API's numbers
    if padding == 1:
        spans = zip(x.shape[2:], window.size, window.strides, strict=True)
        totals = [max(size - (count - 1) % stride - 1, 0) for count, size, stride in spans]
        window = convolution.with_total_padding(window, totals)
    return call.channels_last(
        convolution.transposed_convolution(call.writer, x, weights, call.bias(2), window)
    )


def _fully_connected(call: Call) -> Tensor:
    expect(call.option("WeightsFormat") == 0, "weights in the default format", "shuffled ones")
    writer, x, weights = call.writer, call.real(), _weights(call, (0, 1))
    if not call.option("KeepNumDims"):
        x = rearrange.reshape(writer, x, (-1, weights.shape[1]))
    return call.activated(convolution.dense(writer, x, weights, call.bias(2)))


def _batch_matmul(call: Call) -> Tensor:
    left, right = (
        rearrange.move_axis(call.writer, call.real(index), -1, -2) if call.option(flag) else call.real(index)
        for index, flag in enumerate(("AdjX", "AdjY"))
    )
    return convolution.matmul(call.writer, left, right)


def _pool(layer: Callable[..., Tensor], call: Call) -> Tensor:
    x, size = call.channels_first(), (call.option("FilterHeight"), call.option("FilterWidth"))
    return call.channels_last(layer(call.writer, x, _window(call, x, size, dilated=False)))


def _resize_bilinear(call: Call) -> Tensor:
    corners, centres = call.option("AlignCorners"), call.option("HalfPixelCenters")
    expect(not (corners and centres), "align_corners or half_pixel_centers", "both")
    how = resize.Interpolation(
        "linear", "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    )
    sizes = dict(enumerate(call.integers(1, 2), start=2))
    return call.channels_last(resize.resize(call.writer, call.channels_first(), sizes, how))


def _resize_nearest(call: Call) -> Tensor:
    x, corners, offset = (
        call.channels_first(),
        call.option("AlignCorners"),
        call.option("HalfPixelCenters") / 2,
    )
    tables = []
    for axis, count in enumerate(call.integers(1, 2), start=2):
        size, limit = x.shape[axis], resize.MAX_TABLE_ENTRIES
        expect(0 < count <= limit, f"sizes from 1 to {limit}", count)
        # LiteRT multiplies in single precision where ONNX divides, and that decides the ties.
        step = np.float32((size - 1) / (count - 1) if corners and count > 1 else size / count)
        places = (np.arange(count, dtype=np.float32) + offset) * step
        nearest = np.floor(places.astype(np.float64) + 0.5 * corners)
        tables.append(Taps(axis, np.minimum(nearest, size - 1).astype(np.int32)[:, None]))
    return call.channels_last(call.writer.apply(Resample(tuple(tables)), x))


CONVERTERS: dict[str, Converter] = {
    "AVERAGE_POOL_2D": functools.partial(_pool, pooling.average_pool),
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": functools.partial(_convolution, (0, 3, 1, 2)),
    "CONV_3D": functools.partial(_convolution, (4, 3, 0, 1, 2)),
    "DEPTHWISE_CONV_2D": functools.partial(_convolution, (3, 0, 1, 2)),
    "FULLY_CONNECTED": _fully_connected,
    "L2_POOL_2D": functools.partial(_pool, pooling.l2_pool),
    "MAX_POOL_2D": functools.partial(_pool, pooling.max_pool),
    "RESIZE_BILINEAR": _resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "TRANSPOSE_CONV": _transpose_conv,
    "custom op 'Convolution2DTransposeBias'": _mediapipe_transpose_conv,
}
