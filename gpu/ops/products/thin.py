"""Products on tensor cores with so few weights that local memory would cost more than it saves."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.target import Target
from headrace.gpu.compiler.views import View, ceil_div
from headrace.gpu.ops.products.fragments import run_length, shuffled_weights
from headrace.gpu.ops.products.gemm import Gemm

_WARPS = 4
_STEP = 32  # places along the inner axes
_MOST_SUMS = 64  # of one thread
_MOST_WEIGHTS = 16 * 1024


class Tile(NamedTuple):
    bands: int  # of 16 rows, for each warp
    columns: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns} thin"

    @property
    def rows(self) -> int:
        return 16 * _WARPS * self.bands


def tiles(gemm: Gemm, target: Target) -> list[Tile]:
    """The likely fastest first, or none if this kernel does not suit the product."""
    if not gemm.has_one_constant_matrix or gemm.inner * gemm.features > _MOST_WEIGHTS:
        return []
    shapes = itertools.product((1, 2, 4), (8, 16, 24, 32, 48, 64, 80, 96))
    fitting = [
        Tile(bands, columns)
        for bands, columns in shapes
        if bands * columns <= 2 * _MOST_SUMS and columns < gemm.features + 16
    ]
    return sorted(fitting, key=lambda tile: _cycles(tile, gemm, target))


def _cycles(tile: Tile, gemm: Gemm, target: Target) -> float:
    steps, groups = ceil_div(gemm.inner, _STEP), gemm.tiles(tile.rows, tile.columns) / target.units
    step = max(12 * tile.bands + tile.columns / 2, tile.bands * tile.columns * 0.4)
    storing = tile.bands * (15 + tile.columns * 8 / math.sqrt(run_length(tile.columns)) / 4)
    return (groups + 2) * _WARPS * (steps * step + storing)


def multiply(lowering: Lowering, gemm: Gemm, tile: Tile) -> None:
    weights = shuffled_weights(gemm, tile.columns, _STEP)
    blocks = weights.reshape(len(weights), tile.columns // 8, 8, -1, _STEP).transpose(0, 3, 1, 2, 4)
    lowering.launch(
        "product/thin.cl",
        inputs={"x": gemm.x, "weights": View.of_constant(np.ascontiguousarray(blocks))},
        result=gemm.result,
        work_groups=gemm.work_groups(tile.rows, tile.columns),
        group_size=32 * _WARPS,
        gemm=gemm,
        tile=tile,
        in_chunks=gemm.x.dtype == np.float16
        and gemm.depth % 8 == 0
        and gemm.x.is_aligned(gemm.x.rank - 1, 8),
        run=run_length(tile.columns),
    )
