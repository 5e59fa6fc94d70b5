"""A sample backend that runs only float32 additions.

pip install ./examples/addition_backend
headrace inspect model.onnx --backends addition,opencl
"""

from collections.abc import Sequence

import numpy as np

from headrace.graph.backend import Support
from headrace.graph.graph import Graph, Node
from headrace.graph.tensor import Array, Tensor


class AdditionBackend:
    name = "addition"
    api_version = (1, 0)

    def supports(self, node: Node) -> Support:
        if node.op.kind != "Add":
            return Support(f"it runs only Add, not {node.op.kind}")
        if (dtype := node.outputs[0].dtype) != np.float32:
            return Support(f"it adds only float32, not {dtype}")
        return Support()

    def compile(self, graph: Graph) -> "Additions":
        return Additions(graph)


class Additions:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values = dict(zip(self._graph.inputs, inputs, strict=True))

        def value_of(tensor: Tensor) -> Array:
            return values[tensor] if tensor.value is None else tensor.value

        for node in self._graph.nodes:
            left, right = map(value_of, node.inputs)
            values[node.outputs[0]] = np.add(left, right)
        return [value_of(tensor) for tensor in self._graph.outputs.values()]
