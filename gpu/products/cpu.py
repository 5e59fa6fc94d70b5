"""Products on a CPU: each work-item keeps a tile of sums in vector registers."""

from typing import NamedTuple

import numpy as np

from headrace.gpu.lowering import Lowering
from headrace.gpu.products.gemm import Gemm
from headrace.gpu.products.product import Product
from headrace.gpu.views import ceil_div, round_up

_PRODUCTS_PER_ITEM = 2**19  # enough to hide the cost of starting a work-group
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
    sweep = min(
        ceil_div(_PRODUCTS_PER_ITEM, tile.rows * columns * gemm.inner),
        ceil_div(
            gemm.tiles(tile.rows, columns), lowering.target.batch * lowering.target.units * _ITEMS_PER_UNIT
        ),
    )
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
    )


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
