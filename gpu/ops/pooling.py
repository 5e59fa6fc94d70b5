"""Pooling."""

import math

from headrace.gpu.lowering import Lowering
from headrace.gpu.operands import literal
from headrace.gpu.registry import lowers
from headrace.graph.graph import Node
from headrace.graph.ops.pooling import Pool, value_range


@lowers(Pool, fuses=True)
def _pool(lowering: Lowering, node: Node, op: Pool) -> None:
    x = lowering.view(node.inputs[0])
    lowering.each_element(
        "pool.cl",
        lowering.result(x.order),
        {"x": x},
        vector_axes=(1, 2),
        cost=math.prod(op.window.size),
        window=op.window,
        reduction=op.reduction,
        identity=literal(value_range(x.dtype)[0] if op.reduction == "max" else 0, x.dtype),
    )
