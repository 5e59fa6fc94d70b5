"""The ends of the heads: each box's best class, and the few rows that go back to the host."""

import itertools

from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.operands import Operand, literal
from headrace.gpu.compiler.registry import lowers
from headrace.gpu.compiler.views import ceil_div
from headrace.graph.graph import Node
from headrace.graph.ops.candidates import BestClass, SelectRows

_ROWS_PER_CPU_ITEM = 256
_TEAM = 8  # neighbours on a GPU that read one row together, a memory sector at a time


@lowers(BestClass)
def _best_class(lowering: Lowering, node: Node, op: BestClass) -> None:
    target = lowering.target
    inputs = dict(zip(("scores", "kept", "factor"), map(lowering.view, node.inputs), strict=False))
    rows, classes = node.inputs[0].shape
    width = team = 1
    if inputs["scores"].strides[2] == 1:
        widest = 1 << classes.bit_length() - 1
        if target.is_cpu:
            width = min(widest, target.vector_width(4))
        else:
            team = min(widest, _TEAM, target.largest_group)
    turns = _ROWS_PER_CPU_ITEM if target.is_cpu else 1
    lowering.launch(
        "best_class.cl",
        inputs=inputs,
        outputs={"best": lowering.output(node.outputs[0])},
        work_groups=lambda frames: ceil_div(frames * rows, target.largest_group // team * turns),
        group_size=target.largest_group,
        width=width,
        team=team,
        turns=turns,
    )


@lowers(SelectRows)
def _select_rows(lowering: Lowering, node: Node, op: SelectRows) -> None:
    tables = {f"table{index}": lowering.view(tensor) for index, tensor in enumerate(node.inputs)}
    lowering.launch(
        "select_rows.cl",
        inputs=tables,
        outputs={"rows": lowering.output(node.outputs[0]), "count": lowering.output(node.outputs[1])},
        work_groups=lambda frames: frames,
        group_size=lowering.target.largest_group,
        tables=list(itertools.starmap(Operand, tables.items())),
        first_columns=[0, *itertools.accumulate(tensor.shape[1] for tensor in node.inputs)],
        threshold=literal(op.threshold, node.inputs[0].dtype),
    )
