"""Writes small .tflite files with LiteRT's schema classes, and runs them on LiteRT."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


class Model:
    """Tensors are indices. A quantisation is (scale, zero point) or (scales, zero points, axis)."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.scope = "t"
        self.feeds = {}
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.root = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()]
        )

    def tensor(self, shape=(), dtype="f4", quantization=None, **fields):
        code = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        name = f"{self.scope}/{len(self.graph.tensors)}"
        tensor = schema.TensorT(**{"shape": list(shape), "type": code, "name": name, **fields})
        if quantization:
            scale, zero_point, axis = (*quantization, 0)[:3]
            scale, zero_point = (np.ravel(each).tolist() for each in np.broadcast_arrays(scale, zero_point))
            tensor.quantization = schema.QuantizationParametersT(
                scale=scale, zeroPoint=zero_point, quantizedDimension=axis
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
        return self.random.integers(limits.min + (limits.min < 0), limits.max, shape, endpoint=True).astype(
            dtype
        )

    def input(self, shape, dtype="f4", quantization=None, **fields):
        return self.feed(self.sample(shape, dtype), quantization, **fields)

    def feed(self, value, quantization=None, **fields):
        tensor = self.tensor(value.shape, value.dtype, quantization, **fields)
        self.graph.inputs.append(tensor)
        self.feeds[self.name(tensor)] = value
        return tensor

    def constant(self, value, dtype="i4", quantization=None, **fields):
        value = np.asarray(value, dtype)
        self.root.buffers.append(schema.BufferT(data=np.frombuffer(value.tobytes(), np.uint8)))
        fields = {"shape": value.shape, "buffer": len(self.root.buffers) - 1, **fields}
        return self.tensor(dtype=dtype, quantization=quantization, **fields)

    def weights(self, shape, dtype="f4", quantization=None):
        return self.constant(self.sample(shape, dtype), dtype, quantization)

    def op(self, kind, inputs, options=None, *, to="f4", outputs=None, custom=None, keep=True, **fields):
        """Inputs that are lists become int32 constants. `to` is a dtype, or a dtype and a quantisation."""
        inputs = [self.constant(each) if isinstance(each, list) else each for each in inputs]
        outputs = outputs or [self.tensor((), *(to if isinstance(to, tuple) else (to,)))]
        code = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        self.root.operatorCodes.append(
            schema.OperatorCodeT(min(code, 127), kind, 2 if kind == "BROADCAST_TO" else 1, code)
        )
        operator = schema.OperatorT(opcodeIndex=len(self.graph.operators), inputs=inputs, outputs=outputs)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        operator.customOptions = custom and list(custom)
        self.graph.operators.append(operator)
        if keep:
            self.graph.outputs += outputs
        return outputs[0]

    def to_bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.root.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        path = folder / "model.tflite"
        path.write_bytes(self.to_bytes())
        return path

    def litert(self, resolver=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES):
        """A function from feeds to outputs. Variables keep their values between calls."""
        interpreter = Interpreter(model_content=self.to_bytes(), experimental_op_resolver_type=resolver)
        for each in interpreter.get_input_details():
            interpreter.resize_tensor_input(each["index"], self.feeds[each["name"]].shape)
        interpreter.allocate_tensors()

        def run(feeds):
            for each in interpreter.get_input_details():
                interpreter.set_tensor(each["index"], feeds[each["name"]])
            interpreter.invoke()
            return {self.name(index): interpreter.get_tensor(index) for index in self.graph.outputs}

        return run
