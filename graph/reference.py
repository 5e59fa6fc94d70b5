"""The NumPy backend: slow, plain, and the yardstick for every kernel."""

from collections.abc import Sequence

from headrace.graph.backend import Support
from headrace.graph.graph import Graph, Node
from headrace.graph.ops.opaque import Opaque
from headrace.graph.tensor import Array, Tensor


class ReferenceBackend:
    name = "reference"

    def supports(self, node: Node) -> Support:
        return Support(node.op.refusal if isinstance(node.op, Opaque) else None)

    def compile(self, graph: Graph) -> "Interpreter":
        return Interpreter(graph)


class Interpreter:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._outputs = set(graph.outputs.values())

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values = dict(zip(self._graph.inputs, inputs, strict=True))

        def value_of(tensor: Tensor) -> Array:
            return values[tensor] if tensor.value is None else tensor.value

        for node in self._graph.nodes:
            values.update(zip(node.outputs, node.evaluate(list(map(value_of, node.inputs))), strict=True))
            for tensor in node.inputs:
                if self._graph.consumers[tensor][-1] is node and tensor not in self._outputs:
                    values.pop(tensor, None)
        return [value_of(tensor) for tensor in self._graph.outputs.values()]
