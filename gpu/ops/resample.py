"""Resizing by tables."""

import math

import numpy as np

from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.registry import lowers
from headrace.graph.graph import Node
from headrace.graph.ops.resample import Resample


@lowers(Resample, fuses=True)
def _resample(lowering: Lowering, node: Node, op: Resample) -> None:
    x = lowering.view(node.inputs[0])
    inputs, tap_counts, weighted = {"x": x}, {}, []
    for taps in op.taps:
        axis = taps.axis + 1
        tap_counts[axis] = taps.indices.shape[1]
        inputs[f"indices{axis}"] = lowering.table(taps.indices.astype(np.int32))
        if taps.weights is not None:
            inputs[f"weights{axis}"] = lowering.table(taps.weights.astype(np.float32))
            weighted.append(axis)
    lowering.each_element(
        "resample.cl",
        lowering.result(x.order),
        inputs,
        vector_axes=set(range(x.rank)).difference(tap_counts),
        cost=math.prod(tap_counts.values()),
        tap_counts=tap_counts,
        weighted=weighted,
    )
