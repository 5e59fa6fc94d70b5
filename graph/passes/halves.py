"""Makes a float16 model compute in float32, so that `precision` alone decides what is stored as halves.

Rounding after every op would lose pixel coordinates and overflow sums of squares.
"""

import numpy as np

from headrace.graph.graph import Graph
from headrace.graph.ops.elementwise import Cast, Elementwise
from headrace.graph.ops.indexing import Accumulate, GatherElements, ScatterElements, TopK
from headrace.graph.ops.movement import Movement
from headrace.graph.ops.pooling import Pool
from headrace.graph.ops.products import Conv, MatMul
from headrace.graph.ops.reduction import ArgReduce, Reduce, Softmax, Standardize
from headrace.graph.ops.resample import Resample
from headrace.graph.tensor import Tensor
from headrace.graph.writer import GraphWriter

_TAKE_ANY_FLOAT = (
    *(Elementwise, Cast, Movement, Conv, MatMul, Pool, Resample),
    *(Reduce, ArgReduce, Softmax, Standardize, GatherElements, ScatterElements, TopK, Accumulate),
)


def widen_halves(graph: Graph) -> Graph:
    """Inputs and outputs keep their dtypes, and a cast to float16 still rounds."""
    if not any(tensor.dtype == np.float16 for node in graph.nodes for tensor in node.inputs):
        return graph
    writer = GraphWriter()
    copies = {each: writer.input(each.name, each.type) for each in graph.inputs}
    casts: dict[tuple[Tensor, bool], Tensor] = {}

    def copy_of(tensor: Tensor, *, wide: bool) -> Tensor:
        copy = copies.get(tensor, tensor)
        if tensor.dtype == np.float16 and (tensor, wide) not in casts:
            writer.scope = f"{tensor.name}/cast"
            casts[tensor, wide] = writer.cast(copy, np.float32 if wide else np.float16)
        return casts.get((tensor, wide), copy)

    for node in graph.nodes:
        inputs = [copy_of(each, wide=isinstance(node.op, _TAKE_ANY_FLOAT)) for each in node.inputs]
        writer.scope = node.name
        copies.update(zip(node.outputs, writer.apply_many(node.op, *inputs), strict=True))
    outputs = {name: copy_of(tensor, wide=False) for name, tensor in graph.outputs.items()}
    return writer.finish(outputs, metadata=graph.metadata, states=graph.states)
