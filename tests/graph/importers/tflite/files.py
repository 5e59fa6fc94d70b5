"""Writes small .tflite files, and runs them on LiteRT. Only running needs LiteRT to be installed."""

import importlib
from types import SimpleNamespace

import flatbuffers
import numpy as np
import pytest
import tflite


class Table(SimpleNamespace):
    """A table of the schema. A field holds a number, text, a table, an array, or a list of tables or ints."""

    def __init__(self, schema_name, **fields):
        super().__init__(schema_name=schema_name, **fields)

    def pack(self, builder):
        fields = {name: _packed(builder, value) for name, value in vars(self).items() if value is not None}
        del fields["schema_name"]
        module = importlib.import_module(f"tflite.{self.schema_name}")
        module.Start(builder)
        for name, value in fields.items():
            getattr(module, f"Add{name[0].upper()}{name[1:]}")(builder, value)
        return module.End(builder)


def _packed(builder, value):
    if isinstance(value, Table):
        return value.pack(builder)
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, bytes):
        builder.Prep(16, len(value))  # LiteRT wants constants aligned
        return builder.CreateByteVector(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if not isinstance(value, list | tuple):
        return value
    if not any(isinstance(each, Table) for each in value):
        return builder.CreateNumpyVector(np.array(value, np.int32))
    offsets = [each.pack(builder) for each in value]
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()


class Model:
    """Tensors are indices. A quantisation is (scale, zero point) or (scales, zero points, axis)."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.scope = "t"
        self.feeds = {}
        self.graph = Table("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.root = Table(
            "Model", version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[Table("Buffer")]
        )

    def tensor(self, shape=(), dtype="f4", quantization=None, **fields):
        code = getattr(tflite.TensorType, np.dtype(dtype).name.upper())
        name = f"{self.scope}/{len(self.graph.tensors)}"
        tensor = Table("Tensor", **{"shape": list(shape), "type": code, "name": name, **fields})
        if quantization:
            scale, zero_point, axis = (*quantization, 0)[:3]
            scale, zero_point = map(np.ravel, np.broadcast_arrays(scale, zero_point))
            tensor.quantization = Table(
                "QuantizationParameters",
                scale=scale.astype("f4"),
                zeroPoint=zero_point.astype("i8"),
                quantizedDimension=axis,
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def name(self, tensor):
        return self.graph.tensors[tensor].name

    def sample(self, shape, dtype="f4"):
        if np.dtype(dtype).kind == "f":
            return self.random.standard_normal(shape).astype(dtype)
        if np.dtype(dtype).kind == "b":
            return self.random.random(shape) < 0.5
        limits = np.iinfo(dtype if np.dtype(dtype).itemsize <= 2 else np.int8)
        lowest = limits.min + (limits.min < 0)
        return self.random.integers(lowest, limits.max, shape, endpoint=True).astype(dtype)

    def input(self, shape, dtype="f4", quantization=None, **fields):
        return self.feed(self.sample(shape, dtype), quantization, **fields)

    def feed(self, value, quantization=None, **fields):
        tensor = self.tensor(value.shape, value.dtype, quantization, **fields)
        self.graph.inputs.append(tensor)
        self.feeds[self.name(tensor)] = value
        return tensor

    def constant(self, value, dtype="i4", quantization=None, **fields):
        value = np.asarray(value, dtype)
        self.root.buffers.append(Table("Buffer", data=value.tobytes()))
        fields = {"shape": value.shape, "buffer": len(self.root.buffers) - 1, **fields}
        return self.tensor(dtype=dtype, quantization=quantization, **fields)

    def weights(self, shape, dtype="f4", quantization=None):
        return self.constant(self.sample(shape, dtype), dtype, quantization)

    def op(self, kind, inputs, options=None, *, to="f4", outputs=None, custom=None, keep=True, **fields):
        """Inputs that are lists become int32 constants. `to` is a dtype, or a dtype and a quantisation."""
        inputs = [self.constant(each) if isinstance(each, list) else each for each in inputs]
        if not outputs:
            outputs = [self.tensor((), *(to if isinstance(to, tuple) else (to,)))]
            self.graph.tensors[-1].name += f"/{kind}"
        code = getattr(tflite.BuiltinOperator, kind, tflite.BuiltinOperator.CUSTOM)
        self.root.operatorCodes.append(
            Table(
                "OperatorCode",
                deprecatedBuiltinCode=min(code, 127),
                builtinCode=code,
                customCode=kind,
                version=2 if kind == "BROADCAST_TO" else 1,
            )
        )
        operator = Table("Operator", opcodeIndex=len(self.graph.operators), inputs=inputs, outputs=outputs)
        if options:
            operator.builtinOptionsType = getattr(tflite.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = Table(f"{options}Options", **fields)
        operator.customOptions = custom and bytes(custom)
        self.graph.operators.append(operator)
        if keep:
            self.graph.outputs += outputs
        return outputs[0]

    def to_bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.root.pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        path = folder / "model.tflite"
        path.write_bytes(self.to_bytes())
        return path

    def litert(self, resolver="BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
        """A function from feeds to outputs. Variables keep their values between calls.

        Skips the test where LiteRT is not installed.
        """
        runtime = pytest.importorskip("ai_edge_litert.interpreter")
        interpreter = runtime.Interpreter(
            model_content=self.to_bytes(), experimental_op_resolver_type=runtime.OpResolverType[resolver]
        )
        for each in interpreter.get_input_details():
            interpreter.resize_tensor_input(each["index"], self.feeds[each["name"]].shape)
        interpreter.allocate_tensors()

        def run(feeds):
            for each in interpreter.get_input_details():
                interpreter.set_tensor(each["index"], feeds[each["name"]])
            interpreter.invoke()
            return {self.name(index): interpreter.get_tensor(index) for index in self.graph.outputs}

        return run


def model_of(*cases, seed=0):
    """One model with the operators that each of those functions adds."""
    model = Model(seed)
    for case in cases:
        model.scope = case.__name__
        case(model)
    return model
