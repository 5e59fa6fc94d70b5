"""Reads a .tflite FlatBuffer into plain records. No other module follows an offset from the file."""

import inspect
import math
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import tflite
from flatbuffers import flexbuffers

from headrace.errors import ModelError
from headrace.graph.importers.tflite.sparsity import Level, densify
from headrace.graph.op import expect
from headrace.graph.ops.quantization import check_quantization
from headrace.graph.tensor import Array, Quantization, Shape, TensorType, int_tuple
from headrace.graph.writer import MAX_NODES, MAX_RANK

SCHEMA_VERSION = 3
MAX_TENSORS = 4 * MAX_NODES
_MAX_FLOAT32 = float(np.finfo(np.float32).max)

# What the FlatBuffers runtime and NumPy raise for an offset, a length or a tag that is wrong.
_DAMAGE = (struct.error, IndexError, KeyError, TypeError, ValueError, OverflowError)


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if isinstance(value, int)}


_OPERATORS = _names(tflite.BuiltinOperator)
_OPTIONS = _names(tflite.BuiltinOptions)
_TYPES = _names(tflite.TensorType)
_DTYPES = {"BOOL": np.dtype(np.bool_), "INT4": np.dtype(np.int8)} | {
    name: np.dtype(name.lower())
    for name in _TYPES.values()
    if name.startswith(("FLOAT", "INT", "UINT")) and name != "INT4"
}
_INDEX_VECTORS = {1: tflite.Int32Vector, 2: tflite.Uint16Vector, 3: tflite.Uint8Vector}


@attrs.frozen(eq=False)
class FileTensor:
    name: str  # unique in the file
    type: TensorType
    declared: tuple[int | None, ...]  # None for a dynamic size
    value: Array | None
    is_variable: bool
    refusal: str | None = None  # why Headrace cannot represent it


@attrs.frozen
class FileOperator:
    kind: str  # a builtin's name in the schema, or a custom op's own
    inputs: tuple[FileTensor | None, ...]
    outputs: tuple[FileTensor, ...]
    options: Mapping[str, Any]  # by the names of the schema's accessors
    custom_options: bytes


@attrs.frozen
class File:
    """The main subgraph of a model."""

    tensors: tuple[FileTensor, ...]
    inputs: tuple[FileTensor, ...]
    outputs: tuple[FileTensor, ...]
    operators: tuple[FileOperator, ...]


def read_file(path: Path) -> File:
    try:
        return _Reader(path.read_bytes()).read()
    except OSError as error:
        raise ModelError(f"Cannot read model file {str(path)!r}: {error.strerror}. Check the path.") from None
    except (ModelError, *_DAMAGE) as error:
        cause = error if isinstance(error, ModelError) else "it points outside itself"
        raise ModelError(
            f"TFLite file {str(path)!r} is damaged or cut short: {cause}. Download or convert it again."
        ) from None


def read_numbers(flexbuffer: bytes, names: tuple[str, ...]) -> dict[str, float]:
    """The entries of a custom op's map of options, which must all be among `names` and be numbers."""
    try:
        entries = flexbuffers.GetRoot(flexbuffer).AsMap
        expect(len(entries) <= len(flexbuffer), "a map of options", "a damaged one")
        numbers = {}
        for key, value in zip(entries.Keys, entries.Values, strict=True):
            if key.AsKey.startswith("_"):  # the converter's own notes, such as _output_quantized
                continue
            expect(key.AsKey in names, f"options among {', '.join(names)}", repr(key.AsKey))
            expect(value.IsNumeric or value.IsBool, f"a number for {key.AsKey}", "another type")
            expect(abs(value.Value) <= _MAX_FLOAT32, f"a finite {key.AsKey}", value.Value)
            numbers[key.AsKey] = value.Value
    except _DAMAGE:
        raise ModelError("expected a map of options, found damaged bytes") from None
    return numbers


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._model = tflite.Model.GetRootAs(data)
        # Tables may share their vectors, so a small file could otherwise describe endless work.
        self._allowance = 8 * len(data)
        self._names: set[str] = set()

    def read(self) -> File:
        model = self._model
        expect(model.Version() == SCHEMA_VERSION, f"schema version {SCHEMA_VERSION}", model.Version())
        expect(model.SubgraphsLength() > 0, "a subgraph", "none")
        graph = model.Subgraphs(0)
        kinds = dict(enumerate(map(self._kind, _tables(model, "OperatorCodes", MAX_NODES))))
        tensors = dict(enumerate(map(self._tensor, _tables(graph, "Tensors", MAX_TENSORS))))

        def listed(table: Any, field: str) -> tuple[FileTensor, ...]:
            return tuple(tensors[index] for index in self._vector(table, field))

        operators = tuple(
            FileOperator(
                kinds[table.OpcodeIndex()],
                tuple(None if index == -1 else tensors[index] for index in self._vector(table, "Inputs")),
                listed(table, "Outputs"),
                self._options(table),
                bytes(self._vector(table, "CustomOptions")),
            )
            for table in _tables(graph, "Operators", MAX_NODES)
        )
        return File(tuple(tensors.values()), listed(graph, "Inputs"), listed(graph, "Outputs"), operators)

    def _spend(self, amount: int) -> None:
        self._allowance -= amount
        expect(self._allowance >= 0, "tables that fit in the file", "more")

    def _vector(self, table: Any, field: str) -> list[Any]:
        if not getattr(table, f"{field}Length")():
            return []
        values = getattr(table, f"{field}AsNumpy")()
        self._spend(len(values))
        return list(values.tolist())

    def _text(self, text: bytes | None) -> str:
        self._spend(len(text or b""))
        return (text or b"").decode(errors="replace")

    def _kind(self, table: Any) -> str:
        code = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
        if code == tflite.BuiltinOperator.CUSTOM:
            return f"custom op {self._text(table.CustomCode())!r}"
        return _OPERATORS.get(code, f"builtin op number {code}")

    def _options(self, operator: Any) -> dict[str, Any]:
        table, name = operator.BuiltinOptions(), _OPTIONS.get(operator.BuiltinOptionsType(), "NONE")
        if table is None or name == "NONE":
            return {}
        options = getattr(tflite, name)()
        options.Init(table.Bytes, table.Pos)
        accessors = {key: each for key, each in vars(type(options)).items() if inspect.isfunction(each)}
        vectors = [key.removesuffix("AsNumpy") for key in accessors if key.endswith("AsNumpy")]
        scalars = [key for key, each in accessors.items() if each.__code__.co_argcount == 1]
        return {key: getattr(options, key)() for key in scalars if not key.startswith(tuple(vectors))} | {
            key: self._vector(options, key) for key in vectors
        }

    def _tensor(self, table: Any) -> FileTensor:
        name = self._text(table.Name()) or "tensor"
        while name in self._names:
            name = f"{name}#{len(self._names)}"
        self._names.add(name)
        shape, type_name = int_tuple(self._vector(table, "Shape")), _TYPES.get(table.Type(), "unknown")
        declared = tuple(
            None if size < 0 else size for size in self._vector(table, "ShapeSignature") or shape
        )
        try:
            expect(type_name in _DTYPES, "floats, integers or booleans", f"type {type_name}")
            expect(max(len(shape), len(declared)) <= MAX_RANK, f"at most {MAX_RANK} axes", "more")
            type = TensorType(shape, _DTYPES[type_name])
            type = attrs.evolve(type, quantization=self._quantization(table.Quantization(), type))
        except ModelError as error:
            return FileTensor(name, TensorType(()), (), None, False, str(error))
        return FileTensor(name, type, declared, self._value(table, type), table.IsVariable())

    def _quantization(self, table: Any, type: TensorType) -> Quantization | None:
        if table is None or type.dtype.kind not in "iu":
            return None
        expect(table.DetailsType() == 0, "scales per tensor or per axis", "custom or blockwise quantisation")
        scale, zero_point = self._vector(table, "Scale"), self._vector(table, "ZeroPoint") or [0]
        if not any(scale):
            return None
        # Old converters gave a depthwise bias the axis of its weights.
        axis = None if len(scale) == 1 else 0 if type.rank == 1 else table.QuantizedDimension()
        quantization = Quantization(scale, zero_point, axis)
        check_quantization(quantization, type)
        return quantization

    def _value(self, table: Any, type: TensorType) -> Array | None:
        data = self._bytes(table.Buffer())
        if table.Sparsity() is not None:
            return self._densified(table.Sparsity(), data.view(type.dtype), type.shape)
        if not data.size:
            return None if type.size else np.zeros(type.shape, type.dtype)
        if table.Type() == tflite.TensorType.INT4:
            packed = data.view(np.int8)
            data = np.stack([packed << 4, packed], -1).ravel()[: type.size] >> 4
        fits = data.nbytes == type.nbytes and min(type.shape, default=0) >= 0
        expect(fits, f"{type.nbytes} bytes for a constant {type}", data.nbytes)
        values = data != 0 if type.dtype.kind == "b" else np.require(data.view(type.dtype), requirements="A")
        return np.reshape(values, type.shape)

    def _bytes(self, index: int) -> Array:
        if index == 0:
            return np.empty(0, np.uint8)
        expect(index < self._model.BuffersLength(), "a buffer of the file", f"number {index}")
        buffer = self._model.Buffers(index)
        if buffer.Offset() > 1:  # the data follows the FlatBuffer
            return np.frombuffer(self._data, np.uint8, buffer.Size(), buffer.Offset())
        return np.asarray(buffer.DataAsNumpy() if buffer.DataLength() else [], np.uint8)

    def _densified(self, table: Any, values: Array, shape: Shape) -> Array:
        levels = [
            Level(each.DenseSize())
            if each.Format() == tflite.DimensionType.DENSE
            else Level(0, self._indices(each, "ArraySegments"), self._indices(each, "ArrayIndices"))
            for each in _tables(table, "DimMetadata", 2 * MAX_RANK)
        ]
        self._spend(max(math.prod(shape), 0) // 64)
        return densify(
            values, shape, self._vector(table, "TraversalOrder"), self._vector(table, "BlockMap"), levels
        )

    def _indices(self, dimension: Any, field: str) -> Array:
        vector, table = _INDEX_VECTORS[getattr(dimension, f"{field}Type")()](), getattr(dimension, field)()
        expect(table is not None, "the indices of a sparse tensor", "none")
        vector.Init(table.Bytes, table.Pos)
        return np.array(self._vector(vector, "Values"), np.int64)


def _tables(parent: Any, field: str, limit: int) -> Iterator[Any]:
    count = getattr(parent, f"{field}Length")()
    expect(count <= limit, f"at most {limit} entries in {field}", count)
    return map(getattr(parent, field), range(count))
