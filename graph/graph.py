"""Nodes, and the immutable graph that lists them in execution order."""

import functools
from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from headrace.graph.op import Op
from headrace.graph.tensor import Array, Tensor


@attrs.frozen(eq=False)
class Node:
    name: str
    op: Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    backend: str | None = None  # pins the node to the backend of that name

    @property
    def flops(self) -> int:
        return self.op.flops([each.type for each in self.inputs], [each.type for each in self.outputs])

    def evaluate(self, inputs: Sequence[Array]) -> list[Array]:
        # Overflow and NaN are results here, as they are on a device.
        with np.errstate(all="ignore"):
            values = self.op.evaluate(inputs)
            return [np.asarray(value, out.dtype) for value, out in zip(values, self.outputs, strict=True)]


@attrs.frozen(eq=False)
class Graph:
    """A network for one frame. Executors add a leading frames axis to every tensor but constants."""

    inputs: tuple[Tensor, ...]
    outputs: Mapping[str, Tensor]
    nodes: tuple[Node, ...] = attrs.field(repr=False)
    metadata: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    states: Mapping[str, str] = attrs.field(factory=dict)  # input name: the output that feeds it next frame

    @functools.cached_property
    def producers(self) -> Mapping[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    @functools.cached_property
    def consumers(self) -> Mapping[Tensor, Sequence[Node]]:
        """The nodes that read each tensor, in order and once each. Unread tensors are absent."""
        consumers: dict[Tensor, list[Node]] = {}
        for node in self.nodes:
            for tensor in dict.fromkeys(node.inputs):
                consumers.setdefault(tensor, []).append(node)
        return consumers

    def initial_states(self, *frames: int) -> dict[str, Array]:
        """Each recurrent input at zero, which for a quantised one is its zero point."""
        return {
            each.name: np.full(
                (*frames, *each.shape), q.zero_point[0] if (q := each.type.quantization) else 0, each.dtype
            )
            for each in self.inputs
            if each.name in self.states
        }
