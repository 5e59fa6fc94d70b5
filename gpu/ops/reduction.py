"""Ops that combine the elements along axes. One template serves them all."""

import math
from collections.abc import Collection

import numpy as np

from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.operands import literal
from headrace.gpu.compiler.registry import lowers
from headrace.gpu.compiler.views import ceil_div
from headrace.graph.graph import Node
from headrace.graph.ops.pooling import value_range
from headrace.graph.ops.reduction import ArgReduce, Reduce, Softmax, Standardize

_ELEMENTS_PER_CPU_ITEM = 4096
_BUSY_ITEMS_PER_UNIT = 1024  # with fewer, a GPU cannot hide the latency of its memory


@lowers(Reduce, fuses=True)
@lowers(Standardize, fuses=True)
def _along_axes(lowering: Lowering, node: Node, op: Reduce | Standardize) -> None:
    _rows(lowering, node, op.axes)


@lowers(ArgReduce, fuses=True)
@lowers(Softmax, fuses=True)
def _along_axis(lowering: Lowering, node: Node, op: ArgReduce | Softmax) -> None:
    _rows(lowering, node, [op.axis])


def _rows(lowering: Lowering, node: Node, axes: Collection[int]) -> None:
    target, x = lowering.target, lowering.view(node.inputs[0])
    result = lowering.result(x.order)
    if result.output.size == 0:
        return
    reduced = tuple(axis for axis in x.order if axis - 1 in axes)
    kept = tuple(axis for axis in x.order if axis not in reduced)
    length, rows = (math.prod(x.shape[axis] for axis in part) for part in (reduced, kept))
    axis, width = x.order[-1], 1
    if axis and x.size and result.is_vectorised and not isinstance(node.op, ArgReduce):
        width = math.gcd(x.shape[axis], target.vector_width(x.dtype.itemsize))
    across = width if axis in kept else 1

    team, turns = 1, 1
    if target.is_cpu:
        turns = ceil_div(_ELEMENTS_PER_CPU_ITEM, max(length, 1) * across)
    while team < target.largest_group and 2 * team * width // across <= length:
        is_coalesced = axis in kept or team >= 32
        if is_coalesced and team * rows // across >= target.units * _BUSY_ITEMS_PER_UNIT:
            break
        team *= 2
    rows_per_group = target.largest_group // team * turns * across

    lowest, highest = value_range(node.inputs[0].dtype)
    identities = {"sum": 0, "prod": 1, "max": lowest, "min": highest}
    lowering.launch(
        "rows.cl",
        inputs={"x": x},
        result=result,
        work_groups=lambda frames: ceil_div(frames * rows // target.batch, rows_per_group),
        group_size=target.largest_group,
        op=node.op,
        epsilon=literal(node.op.epsilon if isinstance(node.op, Standardize) else 0, np.dtype(np.float32)),
        identities={name: literal(value, x.dtype) for name, value in identities.items()},
        kept=kept,
        reduced=reduced,
        rows=rows,
        length=length,
        axis=axis,
        width=width,
        across=across,
        team=team,
        turns=turns,
        members_are_neighbours=axis in reduced,
    )
