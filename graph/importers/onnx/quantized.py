"""Quantised ONNX ops, and those that ONNX Runtime's quantiser adds to them.

A QLinear op is its float op between dequantisation and quantisation, which a pass fuses again.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from headrace.graph.importers.onnx.file import numpy_dtype
from headrace.graph.importers.onnx.registry import Call, Unsupported, handles
from headrace.graph.layers import activations, convolution, indexing, pooling, rearrange
from headrace.graph.layers.quantization import dequantize, from_steps, quantize, to_steps
from headrace.graph.tensor import Quantization, Tensor

MICROSOFT = "com.microsoft"


def _fixed(call: Call, x: Tensor, scale: Tensor, zero_point: Tensor | None, axis: int) -> Quantization | None:
    """The quantisation, if it is known now and has one float32 scale or one per index of the axis."""
    zeros = np.zeros(1, int) if zero_point is None else zero_point.value
    if scale.value is None or zeros is None or scale.dtype != np.float32 or max(scale.rank, zeros.ndim) > 1:
        return None
    if scale.value.size == zeros.size == 1:
        return Quantization(scale.value, zeros)
    return Quantization(scale.value, zeros, rearrange.positive_axis(call.writer, axis, x.rank))


def _spread(
    call: Call, values: Tensor | None, x: Tensor, axis: int, dtype: DTypeLike, block: int = 0
) -> Tensor:
    """Scales or zero points, shaped to broadcast against x."""
    writer = call.writer
    if values is None:
        return writer.constant(0, dtype)
    values = writer.cast(values, dtype)
    if values.type.size == 1:
        return writer.reshape(values, ())
    if block > 0:
        places = indexing.positions(writer, x.shape[rearrange.positive_axis(writer, axis, x.rank)])
        values = indexing.gather(writer, values, writer.map("div", places, block), axis)
    elif values.rank == 1:
        values = rearrange.along_axis(writer, values, x, axis)
    call.require(
        np.broadcast_shapes(values.shape, x.shape) == x.shape, f"parameters that fit {x.type}", values
    )
    return values


def _real(
    call: Call, x: Tensor, scale: Tensor, zero_point: Tensor | None, axis: int = 1, block: int = 0
) -> Tensor:
    call.require(x.dtype.kind in "iu" and scale.dtype.kind == "f", "integers and a float scale", x)
    if not block and (quantization := _fixed(call, x, scale, zero_point, axis)):
        return dequantize(call.writer, x, quantization)
    parameters = (_spread(call, each, x, axis, np.float32, block) for each in (scale, zero_point))
    return from_steps(call.writer, x, *parameters)


def _stored(call: Call, x: Tensor, index: int, dtype: DTypeLike, axis: int = 1, block: int = 0) -> Tensor:
    """x quantised by the scale and zero point that are inputs `index` and `index + 1`."""
    writer, scale, zero_point = call.writer, call.input(index), call.optional(index + 1)
    dtype = np.dtype(dtype) if zero_point is None else zero_point.dtype
    call.require(dtype.kind in "iu" and dtype.itemsize <= 2, "a result of 8- or 16-bit integers", dtype)
    x = writer.cast(x, np.float32)
    if not block and (quantization := _fixed(call, x, scale, zero_point, axis)):
        return quantize(writer, x, quantization, dtype)
    scale, zero_point = (_spread(call, each, x, axis, np.float32, block) for each in (scale, zero_point))
    return writer.cast(to_steps(writer, x, scale, zero_point, dtype), dtype)


def _operand(call: Call, index: int, axis: int = 1) -> Tensor:
    """The real values of the input at `index`, whose scale and zero point follow it."""
    return _real(call, call.input(index), call.input(index + 1), call.optional(index + 2), axis)


def _bias(call: Call, index: int, axis: int) -> Tensor | None:
    """An int32 bias, whose scale is the product of those of the first two operands."""
    bias = call.optional(index)
    if bias is None:
        return None
    scale = call.writer.map("mul", call.input(1), call.input(4))
    shape = np.broadcast_shapes(bias.shape, scale.shape)
    return _real(call, rearrange.broadcast(call.writer, bias, shape), scale, None, axis)


def _standard_op(call: Call, op_type: str, *inputs: Tensor | None) -> Tensor:
    results = call.delegate(op_type, inputs)
    result = results[0] if isinstance(results, Sequence) else results
    assert isinstance(result, Tensor)
    return result


@handles("QuantizeLinear", domain=MICROSOFT)
@handles("QuantizeLinear")
def quantize_linear(call: Call) -> Tensor:
    call.ignore("saturate")  # it concerns only 8-bit floats
    if (precision := call.integer("precision", 0)) and numpy_dtype(precision) != np.float32:
        raise Unsupported("a precision other than float32 is not implemented")
    dtype = numpy_dtype(code) if (code := call.integer("output_dtype", 0)) else np.uint8
    return _stored(call, call.input(), 1, dtype, call.integer("axis", 1), call.integer("block_size", 0))


@handles("DequantizeLinear", domain=MICROSOFT)
@handles("DequantizeLinear")
def dequantize_linear(call: Call) -> Tensor:
    x, scale, zero_point = call.input(0), call.input(1), call.optional(2)
    real = _real(call, x, scale, zero_point, call.integer("axis", 1), call.integer("block_size", 0))
    return call.writer.cast(
        real, numpy_dtype(code) if (code := call.integer("output_dtype", 0)) else scale.dtype
    )


@handles("DynamicQuantizeLinear")
def dynamic_quantize_linear(call: Call) -> Sequence[Tensor]:
    writer, x = call.writer, call.input()
    low, high = (writer.map(end, pooling.reduce(writer, x, end), 0) for end in ("min", "max"))
    scale = writer.map(
        "where", writer.map("equal", low, high), 1, writer.map("div", writer.map("sub", high, low), 255)
    )
    zero_point = to_steps(writer, writer.map("neg", low), scale, writer.constant(0, x.dtype), np.uint8)
    steps = to_steps(writer, x, scale, zero_point, np.uint8)
    return writer.cast(steps, np.uint8), scale, writer.cast(zero_point, np.uint8)


def _centred(call: Call, index: int, axis: int) -> Tensor:
    """An 8-bit input as int16 that counts from zero. Its zero point is two inputs further on."""
    x = call.input(index)
    call.require(x.dtype.kind in "iu" and x.dtype.itemsize == 1, "8-bit integers", x)
    zero_point = _spread(call, call.optional(index + 2), x, axis, np.int16)
    return call.writer.map("sub", call.writer.cast(x, np.int16), zero_point)


@handles("ConvInteger")
def conv_integer(call: Call) -> Tensor:
    return _standard_op(call, "Conv", _centred(call, 0, 1), _centred(call, 1, 0))


@handles("MatMulInteger")
def matmul_integer(call: Call) -> Tensor:
    return convolution.matmul(call.writer, _centred(call, 0, -2), _centred(call, 1, -1))


@handles("QLinearConv")
def qlinear_conv(call: Call) -> Tensor:
    y = _standard_op(call, "Conv", _operand(call, 0), _operand(call, 3, 0), _bias(call, 8, 0))
    return _stored(call, y, 6, call.input().dtype)


@handles("QLinearMatMul")
def qlinear_matmul(call: Call) -> Tensor:
    y = convolution.matmul(call.writer, _operand(call, 0, -2), _operand(call, 3, -1))
    return _stored(call, y, 6, call.input().dtype)


@handles("QGemm", domain=MICROSOFT)
def qgemm(call: Call) -> Tensor:
    bias = _bias(call, 6, -1)
    bias = bias and activations.linear(call.writer, bias, call.real("alpha", 1))
    y = _standard_op(
        call, "Gemm", _operand(call, 0), _operand(call, 3, 0 if call.flag("transB") else 1), bias
    )
    return _stored(call, y, 7, call.input().dtype) if call.optional(7) else y


@handles("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_binary(call: Call) -> Tensor:
    y = _standard_op(call, call.op_type.removeprefix("QLinear"), _operand(call, 0), _operand(call, 3))
    return _stored(call, y, 6, call.input().dtype)


@handles("QLinearSigmoid", "QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_unary(call: Call) -> Tensor:
    y = _standard_op(call, call.op_type.removeprefix("QLinear"), _operand(call, 0))
    return _stored(call, y, 3, call.input().dtype)


@handles("QLinearAveragePool", "QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_pool(call: Call) -> Tensor:
    x, is_last = _operand(call, 0), call.flag("channels_last")
    x = rearrange.channels_first(call.writer, x) if is_last else x
    y = _stored(call, _standard_op(call, call.op_type.removeprefix("QLinear"), x), 3, call.input().dtype)
    return rearrange.channels_last(call.writer, y) if is_last else y


@handles("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(call: Call) -> Tensor:
    writer, x = call.writer, _operand(call, 0)
    axis = call.axis(x.rank, -1)
    if call.integer("opset") < 13:
        y = writer.reshape(activations.softmax(writer, rearrange.flatten(writer, x, axis)), x.shape)
    else:
        y = activations.softmax(writer, x, axis)
    return _stored(call, y, 3, call.input().dtype)


@handles("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(call: Call) -> Tensor:
    dtype = call.input(2).dtype
    parts = [_stored(call, _operand(call, index), 0, dtype) for index in range(2, len(call.values), 3)]
    return rearrange.concat(call.writer, parts, call.integer("axis"))


@handles("QLinearWhere", domain=MICROSOFT)
def qlinear_where(call: Call) -> Tensor:
    y = call.writer.map("where", call.input(0), _operand(call, 1), _operand(call, 4))
    return _stored(call, y, 7, call.input(1).dtype)
