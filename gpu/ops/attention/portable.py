"""Attention on any GPU, in OpenCL C 1.2 with tiles in local memory."""

from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.views import ceil_div
from headrace.gpu.ops.attention.heads import Heads

_ACROSS = 8  # work-items that share four rows
_MOST_DOWN = 16
_MOST_VECTORS = 2  # of four columns, for one work-item


def attend(lowering: Lowering, heads: Heads) -> None:
    across = min(_ACROSS, lowering.target.largest_group)
    down = min(_MOST_DOWN, lowering.target.largest_group // across)
    vectors = min(_MOST_VECTORS, ceil_div(heads.columns, 4 * across))
    heads.with_vector_biases(lowering, -2, 4).launch(
        lowering,
        "attention/portable.cl",
        4 * down,
        4 * across * vectors,
        group_size=down * across,
        across=across,
        vectors=vectors,
        slab=min(heads.depth, 32),
    )
