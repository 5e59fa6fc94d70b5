"""Attention on a CPU: each lane of a vector is a query, so the softmax needs no step across lanes."""

from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.views import ceil_div, even_share, round_up
from headrace.gpu.ops.attention.heads import Heads

_KEYS_IN_A_BLOCK = 96  # their scores stay in the first-level cache
_MOST_COLUMNS = 256  # these two bound a work-item's stack
_DEEPEST_SLAB = 256
_SWEPT_BYTES = 2**17  # of queries and sums, which wait in the second-level cache
_ITEMS_PER_UNIT = 4


def attend(lowering: Lowering, heads: Heads) -> None:
    width = lowering.target.vector_width(4)
    registers = 32 if width == 16 else 16

    def cost(vectors: int) -> float:
        return round_up(heads.rows, vectors * width) * (1 + 0.5 / vectors)

    options = sorted(range(1, min(registers // 8, ceil_div(heads.rows, width)) + 1), key=cost)
    vectors = lowering.choose(heads.describe("cpu"), options)
    tile = 8 if vectors * 9 + 2 <= registers else 6 if vectors * 7 + 2 <= registers else 4
    band, columns, slab = vectors * width, min(heads.columns, _MOST_COLUMNS), min(heads.depth, _DEEPEST_SLAB)
    bands = ceil_div(heads.rows, band)
    share = ceil_div(heads.count * bands, lowering.target.batch * lowering.target.units * _ITEMS_PER_UNIT)
    sweep = even_share(bands, min(share, ceil_div(_SWEPT_BYTES, 4 * band * (slab + columns))))
    heads.with_vector_biases(lowering, -2, band).launch(
        lowering,
        "attention/cpu.cl",
        sweep * band,
        columns,
        sweep=sweep,
        width=width,
        vectors=vectors,
        tile=tile,
        block=min(round_up(heads.length, tile), _KEYS_IN_A_BLOCK),
        slab=slab,
    )
