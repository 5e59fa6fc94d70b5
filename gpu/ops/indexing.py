"""Gathering, scattering, ranking and running totals. A line is the elements along the op's axis."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace.gpu.compiler.epilogue import Epilogue
from headrace.gpu.compiler.layout import allocate
from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.registry import lowers
from headrace.gpu.compiler.views import View, ceil_div, replaced
from headrace.graph.graph import Node
from headrace.graph.ops.indexing import Accumulate, GatherElements, ScatterElements, TopK

_INT = np.dtype(np.int32)
_LONGEST_SERIAL_LINE = 256  # on a GPU, several work-items share a longer one
_ELEMENTS_PER_RUN = 64
_RUNS_PER_MERGE = 8


@lowers(GatherElements, fuses=True)
def _gather(lowering: Lowering, node: Node, op: GatherElements) -> None:
    shape, along = lowering.layout.shape(node.outputs[0]), op.axis + 1
    x, indices = map(lowering.view, node.inputs)
    order = x.order
    x, indices = x.broadcast(replaced(shape, along, x.shape[along])), indices.broadcast(shape)
    lowering.each_element(
        "gather.cl",
        lowering.result(order),
        {"x": x, "indices": indices},
        vector_axes=[axis for axis in range(1, x.rank) if axis != along and indices.strides[axis] == 0],
        along=along,
    )


@lowers(ScatterElements)
def _scatter(lowering: Lowering, node: Node, op: ScatterElements) -> None:
    x, indices, updates = map(lowering.view, node.inputs)
    y, along = lowering.output(node.outputs[0], x.order), op.axis + 1
    count = indices.shape[along]
    if op.reduction == "none" and count > _LONGEST_SERIAL_LINE and not lowering.target.is_cpu:
        # Each place learns the last update that aims at it, and then fetches that.
        winners = allocate(x.shape, _INT, x.order)
        lowering.copy(lowering.table(np.array([-1], _INT)).broadcast(x.shape), winners)
        _each_line(lowering, "scatter_claim.cl", along, {"indices": indices}, {"winners": winners}, count)
        inputs = {"x": x, "updates": updates, "winners": winners}
        lowering.each_element("scatter_fetch.cl", Epilogue(y, x.dtype), inputs, along=along)
        return
    would_round = op.reduction != "none" and y.dtype == np.float16
    totals = allocate(x.shape, np.dtype(np.float32), x.order) if would_round else y
    lowering.copy(x, totals)
    if count:
        inputs = {"indices": indices, "updates": updates}
        _each_line(lowering, "scatter.cl", along, inputs, {"y": totals}, reduction=op.reduction)
    lowering.copy(totals, y)


@lowers(Accumulate)
def _accumulate(lowering: Lowering, node: Node, op: Accumulate) -> None:
    x, along = lowering.view(node.inputs[0]), op.axis + 1
    y = lowering.output(node.outputs[0], x.order)
    team = lowering.target.largest_group if x.shape[along] > _LONGEST_SERIAL_LINE else 1
    _each_line(lowering, "accumulate.cl", along, {"x": x}, {"y": y}, team, reduction=op.reduction)


@lowers(TopK)
def _top_k(lowering: Lowering, node: Node, op: TopK) -> None:
    x, along = lowering.view(node.inputs[0]), op.axis + 1
    results = {"values": lowering.output(node.outputs[0]), "indices": lowering.output(node.outputs[1])}
    if results["values"].size == 0:
        return
    length, key_dtype = x.shape[along], _INT if x.dtype.kind == "f" else x.dtype

    def scratch(prefix: str, entries: int) -> dict[str, View]:
        shape = (x.size // length, entries)
        return {f"{prefix}keys": allocate(shape, key_dtype), f"{prefix}places": allocate(shape, _INT)}

    if lowering.target.is_cpu:
        _each_line(lowering, "top_k_heap.cl", along, {"x": x}, results | scratch("", op.k), op=op)
        return
    inputs, span, ways = {"x": x}, 1, _ELEMENTS_PER_RUN
    while True:
        is_last = span * ways >= length
        merged = {} if is_last else scratch("merged_", ceil_div(length, span * ways) * min(op.k, span * ways))
        entries = ceil_div(length, span) * min(op.k, span)
        shared = {"op": op, "span": span, "ways": ways}
        _each_line(lowering, "top_k_merge.cl", along, inputs, merged or results, entries, **shared)
        if is_last:
            return
        inputs = {"x": x, "keys": merged["merged_keys"], "places": merged["merged_places"]}
        span, ways = span * ways, _RUNS_PER_MERGE


def _each_line(
    lowering: Lowering,
    template: str,
    along: int,
    inputs: Mapping[str, View],
    outputs: Mapping[str, View],
    team: int = 1,
    **values: Any,
) -> None:
    """Add a kernel with `team` work-items for each line of the first input. See each_line.cl."""
    first, target = next(iter(inputs.values())), lowering.target
    kept = tuple(axis for axis in first.order if axis != along)
    lines_per_frame = math.prod(first.shape[axis] for axis in kept[1:])
    groups_per_frame = ceil_div(lines_per_frame * team, target.largest_group)
    lowering.launch(
        template,
        inputs=inputs,
        outputs=outputs,
        work_groups=lambda frames: frames * groups_per_frame,
        group_size=target.largest_group,
        merges=template != "accumulate.cl",  # which declares local memory
        kept=kept,
        along=along,
        lines_per_frame=lines_per_frame,
        groups_per_frame=groups_per_frame,
        team=team,
        **values,
    )
