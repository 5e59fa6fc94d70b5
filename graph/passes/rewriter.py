"""The one driver of all rewrite rules.

It copies a graph node by node and offers each node to the rules for its op. A rule writes a replacement
through the same writer, so what it writes is simplified in turn, and one sweep is enough.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

import attrs
import numpy as np

from headrace.graph.graph import Graph, Node
from headrace.graph.op import Op
from headrace.graph.ops.elementwise import Cast, Elementwise
from headrace.graph.ops.movement import Movement
from headrace.graph.ops.pooling import Pool
from headrace.graph.ops.products import Conv, MatMul
from headrace.graph.ops.reduction import ArgReduce, Reduce, Softmax, Standardize
from headrace.graph.tensor import Tensor
from headrace.graph.writer import GraphWriter

AnOp = TypeVar("AnOp", bound=Op)

# Two of these with equal inputs are one. Other ops may print, or be random.
_PURE = (Movement, Elementwise, Cast, Conv, MatMul, Pool, Reduce, ArgReduce, Softmax, Standardize)
_COMPARED_BY_VALUE_BYTES = 64


class Rule(NamedTuple):
    """`propose(writer, op, *inputs)` gives the tensor that replaces the op's output, or None."""

    op_type: type[Op]
    propose: Callable[..., Tensor | None]


class Rewriter(GraphWriter):
    def __init__(self, rules: Sequence[Rule]) -> None:
        super().__init__()
        self.wanted_names: dict[Node, str] = {}
        self._rules: dict[type[Op], list[Callable[..., Tensor | None]]] = {}
        for rule in rules:
            self._rules.setdefault(rule.op_type, []).append(rule.propose)
        self._producers: dict[Tensor, Node] = {}
        self._written: dict[Hashable, tuple[Tensor, ...]] = {}
        self._shared: set[Tensor] = set()

    def source(self, tensor: Tensor, op_type: type[AnOp]) -> tuple[AnOp, tuple[Tensor, ...]] | None:
        """The op and inputs that make `tensor`, if the op is of that type and not pinned."""
        node = self._producers.get(tensor)
        return (node.op, node.inputs) if node and isinstance(node.op, op_type) else None

    def producer(self, tensor: Tensor) -> Node | None:
        """None for an input, a constant, or the result of a pinned node."""
        return self._producers.get(tensor)

    def is_shared(self, tensor: Tensor) -> bool:
        """Whether anything but the node being rewritten reads the tensor."""
        return tensor in self._shared

    def share(self, tensor: Tensor) -> None:
        # A rule may look through a view, so whatever is behind a shared view is shared too.
        while tensor not in self._shared:
            self._shared.add(tensor)
            if (node := self._producers.get(tensor)) and isinstance(node.op, Movement):
                tensor = node.inputs[0]

    def replace(self, tensor: Tensor, op: Op, *inputs: Tensor) -> Tensor:
        """Write an op under the name of the node that makes `tensor`."""
        scope, self.scope = self.scope, self.wanted_names[self._producers[tensor]]
        result = self.apply(op, *inputs)
        self.scope = scope
        return result

    def apply_many(self, op: Op, *inputs: Tensor) -> tuple[Tensor, ...]:
        if all(each.value is not None for each in inputs):
            return super().apply_many(op, *inputs)
        if self.backend is not None:
            return self._write(op, inputs)
        for propose in self._rules.get(type(op), ()):
            if (replacement := propose(self, op, *inputs)) is not None:
                return (replacement,)
        if not isinstance(op, _PURE):
            return self._write(op, inputs)
        key = (op, *map(_identity, inputs))
        if key in self._written:
            self.share(self._written[key][0])
        else:
            self._written[key] = self._write(op, inputs)
        return self._written[key]

    def _write(self, op: Op, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        outputs = super().apply_many(op, *inputs)
        node = self._nodes[-1]
        self.wanted_names[node] = self.scope
        if node.backend is None:
            self._producers.update(dict.fromkeys(outputs, node))
        return outputs


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Graph:
    writer = Rewriter(rules)
    writer._inputs = list(graph.inputs)
    outputs = set(graph.outputs.values())
    copies: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        writer.scope, writer.backend = node.name, node.backend
        inputs = [copies.get(each, each) for each in node.inputs]
        for old, new in zip(node.outputs, writer.apply_many(node.op, *inputs), strict=True):
            copies[old] = new if new.type.size else Tensor(new.name, new.type, np.empty(new.shape, new.dtype))
            if len(graph.consumers.get(old, ())) + (old in outputs) > 1:
                writer.share(new)
    results = {name: copies.get(tensor, tensor) for name, tensor in graph.outputs.items()}
    return _renamed(writer.finish(results, metadata=graph.metadata, states=graph.states), writer.wanted_names)


def _identity(tensor: Tensor) -> Hashable:
    if tensor.value is not None and tensor.value.nbytes <= _COMPARED_BY_VALUE_BYTES:
        return tensor.type, tensor.value.tobytes()
    return tensor


def _renamed(graph: Graph, wanted: dict[Node, str]) -> Graph:
    """Gives nodes back the names that the nodes they replaced were holding."""
    free = set(wanted.values()).difference(node.name for node in graph.nodes)
    tensors: dict[Tensor, Tensor] = {}
    nodes = []
    for node in graph.nodes:
        name = wanted[node] if wanted[node] in free else node.name
        free.discard(name)
        if name != node.name:
            tensors.update(
                {each: Tensor(name + each.name.removeprefix(node.name), each.type) for each in node.outputs}
            )
        inputs, outputs = (
            tuple(tensors.get(each, each) for each in side) for side in (node.inputs, node.outputs)
        )
        nodes.append(Node(name, node.op, inputs, outputs, node.backend))
    results = {name: tensors.get(tensor, tensor) for name, tensor in graph.outputs.items()}
    return attrs.evolve(graph, nodes=tuple(nodes), outputs=results)
