"""Reads ONNX files, and the tensors inside them or beside them."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, SparseTensorProto, TensorProto, TypeProto, numpy_helper

from headrace.errors import ModelError
from headrace.graph.importers.onnx.registry import Unsupported
from headrace.graph.importers.shapes import Declared
from headrace.graph.op import expect
from headrace.graph.tensor import Array
from headrace.graph.writer import MAX_ELEMENTS, MAX_FOLDED_BYTES, MAX_RANK

_DTYPES: dict[int, str] = {
    TensorProto.BOOL: "bool",
    TensorProto.FLOAT16: "float16",
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
    TensorProto.INT8: "int8",
    TensorProto.INT16: "int16",
    TensorProto.INT32: "int32",
    TensorProto.INT64: "int64",
    TensorProto.UINT8: "uint8",
    TensorProto.UINT16: "uint16",
    TensorProto.UINT32: "uint32",
    TensorProto.UINT64: "uint64",
}


def read_file(path: Path) -> ModelProto:
    try:
        model: ModelProto = ModelProto.FromString(path.read_bytes())
    except OSError as error:
        raise ModelError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None
    except DecodeError:
        raise ModelError(
            f"{str(path)!r} is damaged, cut short or not an ONNX model. Download or export it again."
        ) from None
    return model


def numpy_dtype(code: int) -> np.dtype[Any]:
    if code not in _DTYPES:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise Unsupported(f"the element type {name} is not implemented")
    return np.dtype(_DTYPES[code])


def declared_shape(type: TypeProto) -> Declared | None:
    """None for an open size, or for an open rank. Some exporters write an open size as -1."""
    if not type.tensor_type.HasField("shape"):
        return None
    sizes = type.tensor_type.shape.dim
    return tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else None for size in sizes
    )


def read_tensor(tensor: TensorProto, model_path: Path | None) -> Array:
    """The values, of any element type. External data lies beside `model_path`."""
    shape = list(tensor.dims)
    with _naming(tensor):
        valid = len(shape) <= MAX_RANK and min(shape, default=0) >= 0 and math.prod(shape) <= MAX_ELEMENTS
        expect(valid, f"at most {MAX_RANK} axes and {MAX_ELEMENTS} elements", shape)
        if tensor.data_location == TensorProto.EXTERNAL:
            data = _read_external(tensor, model_path)
            return numpy_helper.to_array(TensorProto(data_type=tensor.data_type, dims=shape, raw_data=data))
        return numpy_helper.to_array(tensor)


def read_sparse_tensor(tensor: SparseTensorProto, model_path: Path | None) -> Array:
    values, indices = read_tensor(tensor.values, model_path), read_tensor(tensor.indices, model_path)
    shape = list(tensor.dims)
    with _naming(tensor.values):
        small = len(shape) <= MAX_RANK and math.prod(shape) * values.itemsize <= MAX_FOLDED_BYTES
        expect(small, f"a sparse tensor of at most {MAX_RANK} axes and {MAX_FOLDED_BYTES} bytes", shape)
        dense = np.zeros(shape, values.dtype)
        dense.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = (
            values
        )
    return dense


@contextlib.contextmanager
def _naming(tensor: TensorProto) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"Tensor {tensor.name!r}: {error}.") from None
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise ModelError(
            f"Tensor {tensor.name!r} is damaged ({error}). Download or export the model again."
        ) from None


def _read_external(tensor: TensorProto, model_path: Path | None) -> bytes:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    if model_path is None:
        raise ModelError(f"its data is in {location!r}, which was not loaded. Pass the model's path instead")
    try:
        path = _external_path(model_path, location)
        offset = int(fields.get("offset", 0))
        available = path.stat().st_size - offset
        length = int(fields.get("length", available))
        if offset < 0 or not 0 <= length <= available or length > 8 * math.prod(tensor.dims):
            raise ModelError(f"its data does not fit {location!r}. Download or export both files again")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except OSError as error:
        raise ModelError(f"cannot read its data from {location!r}: {error.strerror}") from None


def _external_path(model_path: Path, location: str) -> Path:
    path = Path(os.path.realpath(model_path.parent / location))  # unlike resolve(), it bears a loop of links
    # Download caches keep links to both files in one folder, and the files themselves in another.
    folders = (model_path.parent.resolve(), model_path.resolve().parent)
    if Path(location).is_absolute() or not any(map(path.is_relative_to, folders)):
        raise ModelError(
            f"its data, {location!r}, is outside the model's folder. "
            "Copy the model and its data into one folder, as files and not as links"
        )
    if not path.is_file():
        raise ModelError(f"its data file {location!r} is missing. Put that file beside the model")
    return path
