"""Writes a graph one op at a time, checking shapes and folding constants on the way."""

from collections.abc import Mapping, Sequence
from typing import Self

import attrs
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from headrace.errors import ModelError
from headrace.graph.graph import Graph, Node
from headrace.graph.op import Op, expect
from headrace.graph.ops.elementwise import Cast, Elementwise
from headrace.graph.ops.movement import Reshape, Transpose
from headrace.graph.tensor import Quantization, Tensor, TensorType

MAX_RANK = 8
MAX_NODES = 100_000
MAX_ELEMENTS = 2**31 - 1  # kernels index one frame with 32-bit integers
MAX_FOLDED_BYTES = 2**28
MAX_FOLDING_WORK = 2**33  # bytes and operations, for one graph


class GraphWriter:
    """The one way that importers, the builder and passes make nodes.

    New nodes and tensors take `scope` as their name, made unique, and are pinned to `backend`.
    """

    def __init__(self) -> None:
        self.scope = "node"
        self.backend: str | None = None
        self._inputs: list[Tensor] = []
        self._nodes: list[Node] = []
        self._name_counts: dict[str, int] = {}
        self._folding_work = 0

    @classmethod
    def extending(cls, graph: Graph) -> Self:
        """A writer that already holds the inputs and nodes of `graph`."""
        writer = cls()
        writer._inputs = list(graph.inputs)
        writer._nodes = list(graph.nodes)
        writer._name_counts = dict.fromkeys((node.name for node in graph.nodes), 1)
        return writer

    def input(self, name: str, type: TensorType) -> Tensor:
        if any(name == other.name for other in self._inputs):
            raise ModelError(f"Two inputs are named {name!r}. Give each input its own name.")
        try:
            _check_limits(type)
        except ModelError as error:
            raise ModelError(f"Input {name!r}: {error}.") from None
        self._inputs.append(Tensor(name, type))
        return self._inputs[-1]

    def constant(
        self,
        value: ArrayLike,
        dtype: DTypeLike | None = None,
        *,
        name: str | None = None,
        quantization: Quantization | None = None,
    ) -> Tensor:
        array = np.asarray(value, dtype)
        return Tensor(
            name or f"{self.scope}/constant", TensorType(array.shape, array.dtype, quantization), array
        )

    def apply(self, op: Op, *inputs: Tensor) -> Tensor:
        """Add an op that has one output."""
        (output,) = self.apply_many(op, *inputs)
        return output

    def apply_many(self, op: Op, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Add an op, or evaluate it now if all its inputs are constants."""
        try:
            types = op.infer([tensor.type for tensor in inputs])
            for type in types:
                _check_limits(type)
            values = [tensor.value for tensor in inputs if tensor.value is not None]
            folds = len(values) == len(inputs)
            nbytes = sum(type.nbytes for type in types)
            expect(
                not folds or nbytes <= max(MAX_FOLDED_BYTES, sum(value.nbytes for value in values)),
                f"a computed constant of at most {MAX_FOLDED_BYTES} bytes",
                f"{nbytes} bytes",
            )
            if folds:
                self._folding_work += 2 * nbytes + op.flops([tensor.type for tensor in inputs], types)
            expect(
                self._folding_work <= MAX_FOLDING_WORK,
                f"constants that take at most {MAX_FOLDING_WORK} bytes and operations to compute",
                "more",
            )
            expect(len(self._nodes) < MAX_NODES, f"a graph of at most {MAX_NODES} nodes", "more")
        except ModelError as error:
            raise ModelError(f"Node {self.scope!r} ({op.kind}): {error}.") from None
        name = self.scope if folds else self._unique_name()
        outputs = tuple(Tensor(f"{name}:{i}" if i else name, type) for i, type in enumerate(types))
        node = Node(name, op, inputs, outputs, self.backend)
        if folds:
            return tuple(
                attrs.evolve(output, value=value)
                for output, value in zip(outputs, node.evaluate(values), strict=True)
            )
        self._nodes.append(node)
        return outputs

    def map(self, function: str, *operands: Tensor | float) -> Tensor:
        """Apply an elementwise function. Plain numbers take the dtype of the last tensor operand."""
        dtype = [operand.dtype for operand in operands if isinstance(operand, Tensor)][-1]
        tensors = [each if isinstance(each, Tensor) else self.constant(each, dtype) for each in operands]
        return self.apply(Elementwise(function), *tensors)

    def cast(self, tensor: Tensor, dtype: DTypeLike) -> Tensor:
        return tensor if tensor.dtype == dtype else self.apply(Cast(np.dtype(dtype)), tensor)

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        return tensor if tensor.shape == tuple(shape) else self.apply(Reshape(shape), tensor)

    def transpose(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        return tensor if list(order) == list(range(tensor.rank)) else self.apply(Transpose(order), tensor)

    def finish(
        self,
        outputs: Mapping[str, Tensor],
        *,
        metadata: Mapping[str, str] | None = None,
        states: Mapping[str, str] | None = None,
    ) -> Graph:
        """The graph that computes `outputs`, without the nodes that they do not need."""
        needed = set(outputs.values())
        kept = []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.outputs):
                kept.append(node)
                needed.difference_update(node.outputs)
                needed.update(node.inputs)
        if foreign := [each.name for each in needed.difference(self._inputs) if each.value is None]:
            raise ModelError(f"Tensor {min(foreign)!r} belongs to another graph. Use one builder per graph.")
        nodes = tuple(reversed(kept))
        return Graph(tuple(self._inputs), dict(outputs), nodes, dict(metadata or {}), dict(states or {}))

    def _unique_name(self) -> str:
        name = self.scope
        while name in self._name_counts:
            self._name_counts[self.scope] += 1
            name = f"{self.scope}#{self._name_counts[self.scope]}"
        self._name_counts[name] = 1
        return name


def _check_limits(type: TensorType) -> None:
    expect(type.rank <= MAX_RANK, f"at most {MAX_RANK} axes", type)
    expect(all(size >= 0 for size in type.shape), "sizes that are not negative", type)
    expect(type.size <= MAX_ELEMENTS, f"at most {MAX_ELEMENTS} elements", type)
    expect(type.dtype.kind in "biuf", "floats, integers or booleans", type)
