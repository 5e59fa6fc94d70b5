"""Products on a CPU: each work-item keeps a tile of sums in vector registers."""

from typing import NamedTuple

import numpy as np

from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.target import Target
from headrace.gpu.compiler.views import ceil_div, round_up
from headrace.gpu.ops.products.gemm import Gemm
from headrace.gpu.ops.products.product import Product

_CACHED_BYTES = 2**17  # of x, which the next panel of weights will read again
_FEW_ROWS = 1024  # with fewer, waiting for weights to come from memory takes a real share of the time
_ITEMS_PER_UNIT = 8  # enough to keep the cores evenly busy


class Tile(NamedTuple):
    rows: int
    vectors: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.vectors}"


def multiply(lowering: Lowering, product: Product) -> None:
    gemm = Gemm.of(product.readied(lowering, product.x.dtype, chunk=1))
    width = lowering.target.vector_width(4)
    tile = lowering.choose(gemm.describe("cpu"), _tiles(gemm, width)[: lowering.target.variants])
    columns = tile.vectors * width
    sweep = _sweep(gemm, tile.rows, columns, lowering.target)
    inputs = {"x": gemm.x, "weights": gemm.panels(lowering, columns, gemm.sum_dtype)}
    if gemm.edges:
        inputs["outside"] = lowering.table(np.full(gemm.depth, gemm.zero_point, gemm.x.dtype))
    lowering.launch(
        "product/cpu.cl",
        inputs=inputs,
        result=gemm.result,
        work_groups=gemm.work_groups(tile.rows * sweep, columns),
        gemm=gemm,
        rows=tile.rows,
        vectors=tile.vectors,
        width=width,
        sweep=sweep,
        prefetches=inputs["weights"].storage.constant is not None and gemm.rows < _FEW_ROWS,
    )


def _sweep(gemm: Gemm, rows: int, columns: int, target: Target) -> int:
    """How many tiles a work-item takes: as many as can be, because each finds its weights in the cache."""
    in_a_frame = ceil_div(gemm.rows // (1 if gemm.frames_are_groups else target.batch), rows)
    evenly = ceil_div(gemm.tiles(rows, columns), target.batch * target.units * _ITEMS_PER_UNIT)
    cached = ceil_div(_CACHED_BYTES, rows * gemm.depth * gemm.x.dtype.itemsize)
    return ceil_div(in_a_frame, ceil_div(in_a_frame, min(evenly, cached)))


def _tiles(gemm: Gemm, width: int) -> list[Tile]:
    """Those that fit the registers, the likely fastest first."""
    registers = 32 if width == 16 else 16

    def cycles(tile: Tile) -> float:
        # Two loads and two multiplications can start in a cycle, and a multiplication takes four.
        step = (
            max(tile.rows * tile.vectors, tile.rows + 2 * tile.vectors, 8) + 0.25 * tile.rows + tile.vectors
        )
        return (
            round_up(gemm.rows, tile.rows) / tile.rows * ceil_div(gemm.features, tile.vectors * width) * step
        )

    tiles = [
        Tile(rows, vectors)
        for vectors in range(1, min(6, ceil_div(gemm.features, width)) + 1)
        for rows in range(1, min(10, gemm.rows) + 1)
        if (rows + 1) * vectors + 2 <= registers
    ]
    return sorted(tiles, key=cycles)
