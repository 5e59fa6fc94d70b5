"""Decides which float32 tensors are stored as halves under fp16."""

from collections.abc import Iterable

import numpy as np

from headrace.graph.graph import Graph, Node
from headrace.graph.ops.attention import Attention
from headrace.graph.ops.detection import NonMaxSuppression, RoiAlign
from headrace.graph.ops.elementwise import Cast, Elementwise
from headrace.graph.ops.indexing import GatherElements
from headrace.graph.ops.movement import Movement
from headrace.graph.ops.pooling import Pool
from headrace.graph.ops.products import Conv, MatMul
from headrace.graph.ops.reduction import Reduce, Softmax, Standardize
from headrace.graph.ops.resample import Resample
from headrace.graph.ops.sampling import DeformableSample, GridSample
from headrace.graph.tensor import Tensor

_CARRY_FEATURES = (Elementwise, Cast, Movement, Pool, Reduce, Softmax, Standardize, Resample)
_PICK_FEATURES = (GatherElements, GridSample, DeformableSample)
_PLACES: dict[type, slice] = {  # the inputs of each op that hold coordinates
    RoiAlign: slice(1, 2),
    NonMaxSuppression: slice(1),
    GridSample: slice(1, 2),
    DeformableSample: slice(2, None, 2),
}
_POINT_OR_BOX = ((2,), (4,))
GEOMETRY_DEPTH = 4  # a matrix product of no longer rows may be a transform of points


def half_tensors(graph: Graph) -> frozenset[Tensor]:
    """The features on their way into a float product.

    A half cannot hold a coordinate, which anything after the last product may be.
    Nor can it hold the squares and sums of a normalisation that is written out in elementwise ops.
    """
    operands: set[Tensor] = set()
    features: set[Tensor] = set()
    for node in reversed(graph.nodes):
        floats = [tensor for tensor in node.inputs if tensor.dtype == np.float32 and tensor.value is None]
        if isinstance(node.op, Attention):  # a bias may be beyond the range of halves
            floats = [tensor for tensor in floats if tensor in node.inputs[:3]]
        if isinstance(node.op, Conv | MatMul | Attention):
            operands.update(floats)
            features.update(floats)
        elif isinstance(node.op, _CARRY_FEATURES + _PICK_FEATURES) and not features.isdisjoint(node.outputs):
            features.update(floats)
            if isinstance(node.op, Movement) and not operands.isdisjoint(node.outputs):
                operands.update(floats)
    return frozenset(features - (_statistics(graph) - operands) - _unrectified(graph) - _coordinates(graph))


def _coordinates(graph: Graph) -> set[Tensor]:
    """What becomes an index, a place to sample or a box of the result, even if a product also reads it."""
    places = [each for node in graph.nodes for each in node.inputs[_PLACES.get(type(node.op), slice(0))]]
    indices = [node.inputs[0] for node in graph.nodes if _makes_indices(node)]
    results = [
        t for t in _sources(graph, graph.outputs.values()) if t.shape[-1:] in _POINT_OR_BOX and t.rank < 4
    ]
    return _sources(graph, places + indices + results)


def _makes_indices(node: Node) -> bool:
    return isinstance(node.op, Cast) and node.outputs[0].dtype in (np.int32, np.int64)


def _sources(graph: Graph, tensors: Iterable[Tensor]) -> set[Tensor]:
    """The tensors and all that they are computed from, back to the results of the layers that learnt them."""
    found = set(tensors)
    for node in reversed(graph.nodes):
        is_layer = isinstance(node.op, Conv | Attention) or (
            isinstance(node.op, MatMul) and node.inputs[0].shape[-1] > GEOMETRY_DEPTH
        )
        if not is_layer and not found.isdisjoint(node.outputs):
            found.update(node.inputs)
    return found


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
