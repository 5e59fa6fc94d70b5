"""Makes small ONNX models, and asks ONNX Runtime what they give."""

from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

IR_VERSION = 10


class Fixed(NamedTuple):
    """An input that the model holds as a constant."""

    value: np.ndarray


class Example(NamedTuple):
    model: onnx.ModelProto
    feeds: dict

    def __str__(self):
        return onnx.printer.to_text(self.model)[:1500]


def fixed(values, dtype=np.int64):
    return Fixed(np.asarray(values, dtype))


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def weights(rng, *shape):
    return Fixed(floats(rng, *shape) / np.float32(2))


def one_node(op, *inputs, opset=21, outputs=1, **attributes):
    """Each input is an array to feed, a Fixed, or None for one that is left out."""
    names = ["" if each is None else f"x{index}" for index, each in enumerate(inputs)]
    given = dict(zip(names, inputs, strict=True))
    feeds = {name: each for name, each in given.items() if isinstance(each, np.ndarray)}
    results = [f"y{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
            for name, each in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [
            numpy_helper.from_array(each.value, name)
            for name, each in given.items()
            if isinstance(each, Fixed)
        ],
    )
    opsets = [helper.make_opsetid("", opset)]
    return Example(helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION), feeds)


def parsed(text, opset=21, **constants):
    """A model from a graph, and any functions after it, in ONNX's text form."""
    header = f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} main {text}")
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    return model


def with_feeds(model, rng):
    """An example from a model whose inputs are float32 and of fixed shapes."""
    shapes = {each.name: each.type.tensor_type.shape.dim for each in model.graph.input}
    return Example(
        model, {name: floats(rng, *(s.dim_value for s in shape)) for name, shape in shapes.items()}
    )


def expected_outputs(example):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(example.model.SerializeToString(), options).run(None, example.feeds)


def assert_same(outputs, example):
    for actual, expected in zip(outputs, expected_outputs(example), strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, 1e-4, 2e-5, err_msg=str(example), strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=str(example), strict=True)
