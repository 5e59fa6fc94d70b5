"""A layer call with seeded inputs, and what an independent oracle says it gives."""

import zlib
from collections.abc import Callable

import attrs
import numpy as np
import onnxruntime
import pytest
from onnx import helper

from headrace.graph.builder import GraphBuilder
from headrace.graph.reference import Interpreter
from headrace.graph.tensor import Quantization


@attrs.frozen
class Draw:
    """An input. Without `values(rng, shape)`, floats are normal and integers span their range."""

    shape: tuple
    dtype: str = "float32"
    quantization: Quantization | None = None
    values: Callable | None = None

    def sample(self, rng):
        if self.values:
            return np.asarray(self.values(rng, self.shape), self.dtype)
        if np.dtype(self.dtype).kind == "f":
            return (2 * rng.standard_normal(self.shape)).astype(self.dtype)
        limits = np.iinfo(self.dtype)
        return rng.integers(limits.min, limits.max, self.shape, self.dtype, endpoint=True)


def uniform(shape, low, high):
    return Draw(shape, values=lambda rng, shape: rng.uniform(low, high, shape))


def seeded(*shape, scale=1.0):
    rng = np.random.default_rng(shape)
    return (scale * rng.standard_normal(shape)).astype(np.float32)


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


@attrs.frozen
class Case:
    row: str  # the layer's name in Arm's libraries
    variant: str
    inputs: list = attrs.field(
        converter=lambda inputs: [x if isinstance(x, Draw) else Draw(x) for x in inputs]
    )
    call: Callable  # (builder, *tensors) -> tensors
    oracle: Callable  # (*arrays) -> arrays
    steps: int = 0  # how far a quantised result may be off

    @property
    def name(self):
        return f"{self.row}-{self.variant}"

    def feed(self, frame=0):
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), frame])
        return {f"{self.name}/in{i}": draw.sample(rng) for i, draw in enumerate(self.inputs)}

    def add_to(self, builder):
        """Adds the call, and returns the names of its outputs."""
        tensors = [
            builder.input(f"{self.name}/in{i}", draw.shape, draw.dtype, quantization=draw.quantization)
            for i, draw in enumerate(self.inputs)
        ]
        outputs = {f"{self.name}/out{i}": y for i, y in enumerate(as_list(self.call(builder, *tensors)))}
        for name, tensor in outputs.items():
            builder.output(name, tensor)
        return list(outputs)

    def graph(self):
        builder = GraphBuilder()
        self.add_to(builder)
        return builder.build()

    def check(self, actual, expected):
        for found, wanted in zip(actual, as_list(expected), strict=True):
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), self.name
            if found.dtype.kind == "f":
                tolerance = 1e-2 if found.dtype == np.float16 else 1e-4
                np.testing.assert_allclose(found, wanted, tolerance, tolerance / 10, err_msg=self.name)
            else:
                np.testing.assert_allclose(
                    found.astype(int), wanted.astype(int), 0, self.steps, err_msg=self.name
                )


def in_both_layouts(row, variant, inputs, call, oracle, steps=0):
    """From NCHW inputs and an NCHW oracle. `call` also takes the keyword `layout`."""

    def moved(array, source, destination):
        return np.ascontiguousarray(np.moveaxis(array, source, destination)) if array.ndim == 4 else array

    def last_oracle(*arrays):
        return [moved(y, 1, -1) for y in as_list(oracle(*(moved(x, -1, 1) for x in arrays)))]

    first = Case(row, f"{variant}-NCHW", inputs, lambda *args: call(*args, layout="NCHW"), oracle, steps)
    draws = [attrs.evolve(draw, shape=moved(np.empty(draw.shape), 1, -1).shape) for draw in first.inputs]
    return [
        first,
        Case(row, f"{variant}-NHWC", draws, lambda *args: call(*args, layout="NHWC"), last_oracle, steps),
    ]


def evaluate(graph, *arrays):
    return Interpreter(graph).run(arrays)


def tflite_model():
    """An empty model for LiteRT to run."""
    pytest.importorskip("ai_edge_litert")
    from tests.graph.importers.tflite.files import Model

    return Model()


def ort(op, *inputs, outputs=1, **attributes):
    """One ONNX node, run by ONNX Runtime. Lists are int64, and None is an omitted input."""
    feed = {f"x{i}": np.asarray(x, order="C") for i, x in enumerate(inputs) if x is not None}
    names = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(
        op, ["" if x is None else f"x{i}" for i, x in enumerate(inputs)], names, **attributes
    )
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    graph = helper.make_graph([node], op, declared, [helper.make_empty_tensor_value_info(y) for y in names])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
    return results if outputs > 1 else results[0]


def layer(row, variant, shape, method, arguments, keywords, oracle):
    """The cases of a call on one map, in both layouts."""

    def call(builder, x, layout):
        return getattr(builder, method)(x, *arguments, **keywords, layout=layout)

    return in_both_layouts(row, variant, [shape], call, oracle)
