"""Pooling."""

import math

import numpy as np

from headrace.gpu.compiler.epilogue import Epilogue
from headrace.gpu.compiler.layout import allocate
from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.operands import literal
from headrace.gpu.compiler.registry import lowers
from headrace.gpu.compiler.views import View, replaced
from headrace.graph.graph import Node
from headrace.graph.ops.pooling import Pool, value_range
from headrace.graph.ops.window import Window

_WORTH_TWO_PASSES = 25  # places in a window; beyond this, pooling the last axis first reads much less


@lowers(Pool, fuses=True)
def _pool(lowering: Lowering, node: Node, op: Pool) -> None:
    x, window = lowering.view(node.inputs[0]), op.window
    result, last = lowering.result(x.order), window.rank - 1
    if math.prod(window.size) > max(_WORTH_TWO_PASSES, 2 * window.size[last]) and window.size[last] > 2:
        dtype = np.dtype(np.float32) if x.dtype.kind == "f" else x.dtype
        lines = allocate((*x.shape[:-1], result.shape[-1]), dtype, x.order)
        _add_kernel(lowering, x, Epilogue(lines, dtype), op, _without(window, range(last)))
        x, window = lines, _without(window, range(last, last + 1))
    _add_kernel(lowering, x, result, op, window)


def _without(window: Window, axes: range) -> Window:
    for axis in axes:
        fields = (window.size, window.strides, window.dilations, window.before, window.after)
        window = Window(
            *(replaced(field, axis, idle) for field, idle in zip(fields, (1, 1, 1, 0, 0), strict=True))
        )
    return window


def _add_kernel(lowering: Lowering, x: View, result: Epilogue, op: Pool, window: Window) -> None:
    lowering.each_element(
        "pool.cl",
        result,
        {"x": x},
        vector_axes=(1, 2),
        cost=math.prod(window.size),
        window=window,
        reduction=op.reduction,
        identity=literal(value_range(x.dtype)[0] if op.reduction == "max" else 0, x.dtype),
    )
