"""Ops that combine the elements along axes. One template serves them all."""

import math
from collections.abc import Collection

import numpy as np

from headrace.gpu.compiler.epilogue import Epilogue
from headrace.gpu.compiler.layout import allocate
from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.operands import literal
from headrace.gpu.compiler.registry import lowers
from headrace.gpu.compiler.views import View, ceil_div, picked, replaced
from headrace.graph.graph import Node
from headrace.graph.op import Op
from headrace.graph.ops.pooling import value_range
from headrace.graph.ops.reduction import ArgReduce, Reduce, Softmax, Standardize

_ELEMENTS_PER_CPU_ITEM = 4096
_VECTORS_PER_MEMBER = 4
_WORTH_TWO_PASSES = 2048  # elements in a row
_BUSY_ITEMS_PER_UNIT = 1024  # with fewer, a GPU cannot hide the latency of its memory


@lowers(Reduce, fuses=True)
def _reduce(lowering: Lowering, node: Node, op: Reduce) -> None:
    x = lowering.partial_sums.get(node) or lowering.view(node.inputs[0])
    result, reduced = lowering.result(x.order), [axis for axis in x.order if axis - 1 in op.axes]
    is_tall = x.order[-1] not in reduced and math.prod(picked(x.shape, reduced)) >= _WORTH_TWO_PASSES
    if is_tall and len(reduced) > 1 and x.dtype.kind == "f" and not lowering.target.is_cpu:
        # Channels are too few to keep a GPU busy, so each line of a picture is reduced by itself first.
        lines = allocate(replaced(x.shape, reduced[-1], 1), np.dtype(np.float32), x.order)
        _rows(lowering, op, x, Epilogue(lines, lines.dtype), [reduced[-1] - 1])
        x = lines
    _rows(lowering, op, x, result, op.axes)


@lowers(ArgReduce, fuses=True)
@lowers(Softmax, fuses=True)
@lowers(Standardize, fuses=True)
def _whole_rows(lowering: Lowering, node: Node, op: ArgReduce | Softmax | Standardize) -> None:
    x = lowering.view(node.inputs[0])
    _rows(lowering, op, x, lowering.result(x.order), op.axes if isinstance(op, Standardize) else [op.axis])


def _rows(lowering: Lowering, op: Op, x: View, result: Epilogue, axes: Collection[int]) -> None:
    target = lowering.target
    if result.output.size == 0:
        return
    reduced = tuple(axis for axis in x.order if axis - 1 in axes)
    kept = tuple(axis for axis in x.order if axis not in reduced)
    length, rows = (math.prod(x.shape[axis] for axis in part) for part in (reduced, kept))
    axis, width = x.order[-1], 1
    if axis and x.size and result.is_vectorised and not isinstance(op, ArgReduce):
        width = math.gcd(x.shape[axis], target.vector_width(x.dtype.itemsize))
    across = width if axis in kept else 1

    team, turns = 1, 1
    if target.is_cpu:
        turns = ceil_div(_ELEMENTS_PER_CPU_ITEM, max(length, 1) * across)
    vectors = length * across // width
    most = target.largest_group if axis in reduced or vectors > 1024 else max(1, target.largest_group // 4)
    while team < most and team * _VECTORS_PER_MEMBER < vectors:
        is_coalesced = axis in kept or team >= 32
        if is_coalesced and team * rows // across >= target.units * _BUSY_ITEMS_PER_UNIT:
            break
        team *= 2
    has_passes = isinstance(op, Softmax | Standardize) and not target.is_cpu
    is_float = x.dtype.kind == "f" and not isinstance(op, ArgReduce)
    shuffles = target.has_ptx and is_float and axis in reduced and 1 < team <= 32
    rows_per_group = target.largest_group // team * turns * across

    lowest, highest = value_range(x.dtype)
    identities = {"sum": 0, "prod": 1, "max": lowest, "min": highest}
    lowering.launch(
        "rows.cl",
        inputs={"x": x},
        result=result,
        work_groups=lambda frames: ceil_div(frames * rows // target.batch, rows_per_group),
        group_size=target.largest_group,
        local_bytes=0 if shuffles or team == 1 else target.largest_group * width * max(x.dtype.itemsize, 4),
        merges=True,
        op=op,
        epsilon=literal(op.epsilon if isinstance(op, Standardize) else 0, np.dtype(np.float32)),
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
        held=has_passes and 0 < vectors <= 2 * team * _VECTORS_PER_MEMBER,
        shuffles=shuffles,
        members_are_neighbours=axis in reduced,
    )
