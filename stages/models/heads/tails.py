"""Looks at a network's tail, the arithmetic after its last layers, to tell a family's exports apart."""

import math
from collections.abc import Callable

import numpy as np

from headrace.graph.graph import Graph, Node
from headrace.graph.ops.elementwise import Elementwise
from headrace.graph.ops.opaque import Opaque
from headrace.graph.ops.products import Conv, MatMul
from headrace.graph.tensor import Array, Tensor
from headrace.graph.writer import GraphWriter


def is_layer(node: Node) -> bool:
    return isinstance(node.op, Conv | MatMul | Opaque)


def tail_of(network: Graph, tensor: Tensor, follows: Callable[[Tensor], bool] = bool) -> list[Node]:
    """The nodes that make `tensor`, in order, back to the last layers and with them."""
    needed, tail = {tensor}, []
    for node in reversed(network.nodes):
        if not needed.isdisjoint(node.outputs):
            tail.append(node)
            needed.update(() if is_layer(node) else filter(follows, node.inputs))
    return tail[::-1]


def applies(writer: GraphWriter, tensor: Tensor, function: str) -> bool:
    """Whether the tail that makes the tensor has this elementwise function."""
    return any(node.op == Elementwise(function) for node in tail_of(writer.finish({"": tensor}), tensor))


def at_rest(writer: GraphWriter, tensor: Tensor) -> Array:
    """The tensor's values if the last layers gave zeros. What is left is the exporter's own geometry."""
    values: dict[Tensor, Array] = {}

    def value(each: Tensor) -> Array:
        return values.get(each, np.zeros(each.shape, each.dtype)) if each.value is None else each.value

    for node in tail_of(writer.finish({"": tensor}), tensor):
        if not is_layer(node):
            values.update(zip(node.outputs, node.evaluate([*map(value, node.inputs)]), strict=True))
    return value(tensor)


def units_across(rest: Array, width: int) -> int | None:
    """From the x of a grid's cells at rest: `width` if they are in pixels, 1 if in fractions, or None."""
    return next(
        (units for units in (width, 1) if math.isclose(_spread(rest), 0.8 * units, rel_tol=0.25)), None
    )


def holds_corners(rest: Array) -> bool:
    """From a grid's boxes at rest: whether the third column moves with the first, as a width does not."""
    return _spread(rest[:, 2] - rest[:, 0]) < _spread(rest[:, 0]) / 2


def _spread(values: Array) -> float:
    """The range of the middle 80%."""
    return float(np.ptp(np.quantile(np.nan_to_num(values), [0.1, 0.9])))
