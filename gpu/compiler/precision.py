"""Decides which float32 tensors are stored as halves under fp16."""

import numpy as np

from headrace.graph.graph import Graph
from headrace.graph.ops.elementwise import Cast, Elementwise
from headrace.graph.ops.movement import Movement
from headrace.graph.ops.pooling import Pool
from headrace.graph.ops.products import Conv, MatMul
from headrace.graph.ops.reduction import Reduce, Softmax, Standardize
from headrace.graph.ops.resample import Resample
from headrace.graph.tensor import Tensor

_CARRY_FEATURES = (Elementwise, Cast, Movement, Pool, Reduce, Softmax, Standardize, Resample)


def half_tensors(graph: Graph) -> frozenset[Tensor]:
    """The features on their way into a float product.

    What follows the last product, or leads to an index, may be a coordinate, which a half cannot hold.
    Nor can it hold the squares and sums of a normalisation that is written out in elementwise ops.
    """
    operands: set[Tensor] = set()
    features: set[Tensor] = set()
    for node in reversed(graph.nodes):
        floats = [tensor for tensor in node.inputs if tensor.dtype == np.float32 and tensor.value is None]
        if isinstance(node.op, Conv | MatMul):
            operands.update(floats)
            features.update(floats)
        elif isinstance(node.op, _CARRY_FEATURES) and not features.isdisjoint(node.outputs):
            features.update(floats)
            if isinstance(node.op, Movement) and not operands.isdisjoint(node.outputs):
                operands.update(floats)
    return frozenset(features - (_statistics(graph) - operands) - _unrectified(graph))


def _unrectified(graph: Graph) -> set[Tensor]:
    """Sums that go straight into depthwise windows, which cancel their offset and keep their rounding."""
    return {
        tensor
        for tensor, readers in graph.consumers.items()
        if tensor in graph.producers
        and isinstance(graph.producers[tensor].op, Conv)
        and all(isinstance(node.op, Conv) and node.inputs[1].shape[1] == 1 for node in readers)
    }


def _statistics(graph: Graph) -> set[Tensor]:
    found: set[Tensor] = set()
    for node in graph.nodes:
        variables = [tensor for tensor in node.inputs if tensor.value is None]
        if isinstance(node.op, Reduce):
            found.update(node.outputs)
            found.update(tensor for tensor in variables if len(graph.consumers[tensor]) == 1)
        elif isinstance(node.op, Elementwise | Movement) and found.issuperset(variables):
            found.update(node.outputs)
    return found
