"""Handlers of ops whose results are known at import."""

import math

import numpy as np
from onnx import AttributeProto

from headrace.graph.importers.onnx.file import numpy_dtype, read_sparse_tensor, read_tensor
from headrace.graph.importers.onnx.registry import Call, Foreign, Unsupported, Value, handles
from headrace.graph.layers import rearrange
from headrace.graph.layers.indexing import positions
from headrace.graph.tensor import Tensor

_LITERALS = {
    "value_int": (AttributeProto.INT, np.int64),
    "value_ints": (AttributeProto.INTS, np.int64),
    "value_float": (AttributeProto.FLOAT, np.float32),
    "value_floats": (AttributeProto.FLOATS, np.float32),
}


@handles("Constant")
def constant(call: Call) -> Value:
    for name, (type, dtype) in _LITERALS.items():
        if name in call.attributes:
            return call.writer.constant(call.attribute(name, type), dtype)
    if "sparse_value" in call.attributes:
        sparse = call.attribute("sparse_value", AttributeProto.SPARSE_TENSOR)
        return call.walker.constant(read_sparse_tensor(sparse, call.walker.path))
    call.ignore("value")
    call.check_all_read()
    return _tensor_attribute(call)


def _tensor_attribute(call: Call) -> Tensor | Foreign:
    return call.walker.constant(read_tensor(call.attribute("value", AttributeProto.TENSOR), call.walker.path))


@handles("ConstantOfShape")
def constant_of_shape(call: Call) -> Tensor:
    value = _tensor_attribute(call) if "value" in call.attributes else call.writer.constant(0, np.float32)
    if isinstance(value, Foreign):
        raise Unsupported(f"the element type {value.value.dtype.name} is not implemented")
    return rearrange.broadcast(call.writer, call.writer.reshape(value, ()), call.sizes(0))


@handles("Shape")
def shape(call: Call) -> Tensor:
    x = call.input()
    return call.writer.constant(x.shape[call.integer("start", 0) : call.integer("end", x.rank)], np.int64)


@handles("Size")
def size(call: Call) -> Tensor:
    return call.writer.constant(call.input().type.size, np.int64)


@handles("Range")
def number_range(call: Call) -> Tensor:
    call.ignore("stash_type")  # the arithmetic below is at least as exact as any choice
    writer, (start, limit, step) = call.writer, map(call.scalar, range(3))
    call.require(step != 0, "a step other than 0", step)
    steps = positions(writer, max(math.ceil((limit - start) / step), 0))
    steps = writer.cast(steps, np.float64) if isinstance(step, float) else steps
    return writer.cast(writer.map("add", writer.map("mul", steps, step), start), call.input().dtype)


@handles("EyeLike")
def eye_like(call: Call) -> Tensor:
    writer, x = call.writer, call.input()
    call.require(x.rank == 2, "a matrix", x)
    dtype = numpy_dtype(call.integer("dtype")) if "dtype" in call.attributes else x.dtype
    diagonal = writer.map("add", positions(writer, x.shape[0], 1), call.integer("k", 0))
    return writer.cast(writer.map("equal", diagonal, positions(writer, x.shape[1])), dtype)


@handles("NonZero")
def non_zero(call: Call) -> Tensor:
    value = call.input().value
    if value is None:
        raise Unsupported("the size of its output depends on data")
    return call.writer.constant(np.argwhere(value).T, np.int64)
