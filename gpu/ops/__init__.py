"""One module for each group of ops: how they become views and kernels."""

import numpy as np

from headrace.gpu.compiler.registry import RULES
from headrace.gpu.ops import (  # noqa: F401  (these register their lowerings)
    attention,
    candidates,
    detection,
    elementwise,
    indexing,
    movement,
    pooling,
    products,
    reduction,
    resample,
    sampling,
)
from headrace.graph.backend import Support
from headrace.graph.graph import Node
from headrace.graph.ops.opaque import Opaque

__all__ = ["RULES", "supports"]


def supports(node: Node) -> Support:
    if isinstance(node.op, Opaque):
        return Support(node.op.refusal)
    if type(node.op) not in RULES:
        return Support(f"{node.op.kind} runs only on the host")
    if any(tensor.dtype == np.float64 for tensor in (*node.inputs, *node.outputs)):
        return Support("kernels do not compute in float64")
    return Support(RULES[type(node.op)].refusal(node, node.op))
