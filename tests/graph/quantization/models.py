"""Writes small ONNX models with seeded inputs, and runs them on ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper


class Model:
    """Tensors are names. An array or a NumPy number given to a node becomes a constant."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.feeds, self.outputs = {}, []
        self._nodes, self._constants = [], []

    def sample(self, shape, dtype="f4"):
        if np.dtype(dtype).kind == "f":
            return self.random.standard_normal(shape).astype(dtype)
        limits = np.iinfo(dtype)
        return self.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    def input(self, shape, dtype="f4"):
        return self.feed(self.sample(shape, dtype))

    def feed(self, value):
        name = f"input{len(self.feeds)}"
        self.feeds[name] = np.asarray(value)
        return name

    def node(self, op_type, *inputs, outputs=1, **attributes):
        """An op type that starts with a dot is one of ONNX Runtime's own."""
        domain, op_type = "com.microsoft" * op_type.startswith("."), op_type.lstrip(".")
        name = f"{op_type}{len(self._nodes)}"
        names = [name, *(f"{name}:{index}" for index in range(1, outputs))]
        inputs = list(map(self._named, inputs))
        self._nodes.append(helper.make_node(op_type, inputs, names, name, domain=domain, **attributes))
        return name if outputs == 1 else names

    def keep(self, *names):
        self.outputs += names

    def output(self, op_type, *inputs, **attributes):
        self.keep(self.node(op_type, *inputs, **attributes))

    def _named(self, value):
        if isinstance(value, str):
            return value
        self._constants.append(numpy_helper.from_array(np.asarray(value), f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def proto(self):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in self.feeds.items()
        ]
        outputs = list(map(helper.make_empty_tensor_value_info, self.outputs))
        graph = helper.make_graph(self._nodes, "test", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def onnx_runtime(proto, feeds):
    """The outputs by name, with each node run as it is written."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return dict(zip((each.name for each in proto.graph.output), session.run(None, feeds), strict=True))


def assert_within_one_step(actual, expected):
    """8- and 16-bit values may round the other way, but seldom. Sums are exact, and floats within 1e-4."""
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        found = actual[name]
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), name
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, err_msg=name)
        else:
            np.testing.assert_allclose(found.astype(int), wanted, 0, int(wanted.itemsize <= 2), err_msg=name)
            assert abs(np.sum(found.astype(int) - wanted)) <= 1 + wanted.size / 10, f"{name} is biased"
