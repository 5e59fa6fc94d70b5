"""Products on a CPU: each work-item keeps a tile of sums in vector registers."""

from typing import NamedTuple

import numpy as np

from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.target import Target
from headrace.gpu.compiler.views import ceil_div, even_share, round_up
from headrace.gpu.ops.products.bytes import byte_offset, byte_panels
from headrace.gpu.ops.products.gemm import Gemm
from headrace.gpu.ops.products.product import Product

_NEAR_BYTES = 2**14  # of x and the result, which stay in the first-level cache from panel to panel
_SMALL_WEIGHTS_BYTES = 2**17  # these stay in the second-level cache
_CACHED_BYTES = 2**18  # of x, which the next panel of larger weights will read again
_WIDENED_BYTES = 2**16  # of x as shorts, on a work-item's stack
_FEW_ROWS = 1024  # with fewer, waiting for weights to come from memory takes a real share of the time
_PANELS_WORTH_WIDENING, _TILES_WORTH_A_PANEL = 16, 36
_MOST_ROWS = 10
_ITEMS_PER_UNIT = 8  # enough to keep the cores evenly busy


class Tile(NamedTuple):
    rows: int
    vectors: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.vectors}"


def multiply(lowering: Lowering, product: Product) -> None:
    gemm = Gemm.of(product.readied(lowering, product.x.dtype, chunk=1))
    width = lowering.target.vector_width(4)
    offset = byte_offset(gemm) if 2 * gemm.inner * _MOST_ROWS <= _WIDENED_BYTES else None
    tile = lowering.choose(gemm.describe("cpu"), _tiles(gemm, width)[: lowering.target.variants])
    columns = tile.vectors * width
    if offset is None:
        weights = gemm.panels(lowering, columns, gemm.sum_dtype)
    else:
        weights = byte_panels(gemm, offset, columns, run=2, inner=round_up(gemm.inner, 2))
    sweep, span = _block(gemm, tile.rows, columns, lowering.target, is_widened=offset is not None)
    inputs = {"x": gemm.x, "weights": weights}
    if gemm.edges:
        inputs["outside"] = lowering.table(np.full(gemm.depth, gemm.zero_point, gemm.x.dtype))
    lowering.launch(
        "product/cpu.cl",
        inputs=inputs,
        result=gemm.result,
        work_groups=gemm.work_groups(tile.rows * sweep, columns * span),
        gemm=gemm,
        rows=tile.rows,
        vectors=tile.vectors,
        width=width,
        sweep=sweep,
        span=span,
        weight_offset=offset,
        prefetches=weights.storage.constant is not None and gemm.rows < _FEW_ROWS,
    )


def _block(gemm: Gemm, rows: int, columns: int, target: Target, *, is_widened: bool) -> tuple[int, int]:
    """How many tiles and how many panels a work-item takes.

    Small weights all pass over a few rows, so that x and the result go through memory once and in order.
    Large ones pass once over many rows, a panel at a time.
    """
    frames_in_rows = 1 if gemm.frames_are_groups else target.batch
    tiles, panels = ceil_div(gemm.rows // frames_in_rows, rows), ceil_div(gemm.features, columns)
    share = ceil_div(gemm.tiles(rows, columns), target.batch * target.units * _ITEMS_PER_UNIT)
    x_bytes = rows * (2 * gemm.inner if is_widened else gemm.depth * gemm.x.dtype.itemsize)
    weight_bytes = gemm.inner * gemm.features * (1 if is_widened else 4)
    if weight_bytes <= _SMALL_WEIGHTS_BYTES and share >= panels:
        near = ceil_div(_NEAR_BYTES, x_bytes + rows * gemm.features * gemm.result.output.dtype.itemsize)
        return min(near, share // panels, tiles), panels
    most = _WIDENED_BYTES // x_bytes if is_widened else max(_CACHED_BYTES // x_bytes, _TILES_WORTH_A_PANEL)
    if is_widened:  # each copy of the rows should serve many panels
        most = min(most, max(1, share // min(panels, _PANELS_WORTH_WIDENING)))
    sweep = even_share(tiles, min(most, share))
    return sweep, even_share(panels, max(1, share // sweep))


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
        for rows in range(1, min(_MOST_ROWS, gemm.rows) + 1)
        if (rows + 1) * vectors + 2 <= registers
    ]
    return sorted(tiles, key=cycles)
