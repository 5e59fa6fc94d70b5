"""Damages models: their bytes, as a bad download does, or their fields, as a bad exporter does."""

import math

import numpy as np
import onnx
from google.protobuf.descriptor import FieldDescriptor

_INTEGERS = (0, 1, 2, 3, 7, 29, -1, -2, -9, 1000, 2**16, 2**31 - 1, 2**31, 2**40, 2**63 - 1, -(2**63))
_REALS = (0.0, -1.0, 0.5, 1e-30, 1e30, math.inf, -math.inf, math.nan)
_OPS = sorted({each.name for each in onnx.defs.get_all_schemas()})


def damaged(model, rng):
    """The bytes of a damaged copy. `rng` is a random.Random."""
    if rng.random() < 0.25:
        return _damaged_bytes(bytearray(model.SerializeToString()), rng)
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for _ in range(rng.choice([1, 1, 2, 3])):
        rng.choice([_change_field, _change_field, _change_attribute, _change_constant, _change_op])(copy, rng)
    return copy.SerializeToString()


def _damaged_bytes(data, rng):
    start = rng.randrange(len(data))
    match rng.randrange(3):
        case 0:
            del data[start : rng.choice([start + 1, start + 9, None])]
        case 1:
            data[start:start] = rng.randbytes(rng.randint(1, 8))
        case _:
            for _ in range(rng.randint(1, 4)):
                data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    return bytes(data)


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from _fields(inner)


def _change_field(root, rng):
    if not (fields := list(_fields(root))):
        return
    message, field = rng.choice(fields)
    if rng.random() < 0.1 or (field.message_type and not field.is_repeated):
        message.ClearField(field.name)
    elif not field.is_repeated:
        setattr(message, field.name, _any_value(field, rng))
    else:
        values = getattr(message, field.name)
        index = rng.randrange(len(values))
        if not field.message_type and rng.random() < 0.7:
            values[index] = _any_value(field, rng)
        elif rng.random() < 0.5:
            del values[index]
        else:
            values.append(values[index])


def _any_value(field, rng):
    match field.type:
        case FieldDescriptor.TYPE_STRING:
            return rng.choice(["", "x0", "x1", "y0", "x", "y", "local", "*/ \0 é"])
        case FieldDescriptor.TYPE_BYTES:
            return rng.choice([b"", b"\xff", b"cubic", b"SAME_LOWER", b"ii->i", rng.randbytes(8)])
        case FieldDescriptor.TYPE_FLOAT | FieldDescriptor.TYPE_DOUBLE:
            return rng.choice(_REALS)
        case FieldDescriptor.TYPE_ENUM:
            return rng.choice(field.enum_type.values).number
        case FieldDescriptor.TYPE_INT64:
            return rng.choice(_INTEGERS)
    return rng.randrange(30)


def _change_attribute(model, rng):
    if attributes := [each for node in model.graph.node for each in node.attribute]:
        _change_field(rng.choice(attributes), rng)


def _change_constant(model, rng):
    if not model.graph.initializer:
        return
    tensor = rng.choice(model.graph.initializer)
    dtype = {onnx.TensorProto.INT64: "i8", onnx.TensorProto.FLOAT: "f4"}.get(tensor.data_type)
    if dtype and tensor.raw_data and len(tensor.raw_data) == int(dtype[1]) * math.prod(tensor.dims):
        values = np.frombuffer(tensor.raw_data, dtype).copy()
        values[rng.randrange(values.size)] = rng.choice(_INTEGERS if dtype == "i8" else _REALS)
        tensor.raw_data = values.tobytes()


def _change_op(model, rng):
    if model.graph.node and rng.random() < 0.5:
        rng.choice(model.graph.node).op_type = rng.choice(_OPS)
