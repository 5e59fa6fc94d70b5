"""Large products with constant weights on Hopper, where some warps copy while others multiply."""

import math
from typing import NamedTuple

import numpy as np

from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.target import Target
from headrace.gpu.compiler.views import View, ceil_div
from headrace.gpu.ops.products.fragments import run_length, shuffled_weights
from headrace.gpu.ops.products.gemm import Gemm

_SLAB = 64
_GROUP_SIZE = 384
_LONGEST_RING = 8
_BARRIER_BYTES = 256
_SECTOR = 16  # halves that the second-level cache hands over at once


class Tile(NamedTuple):
    rows: int
    columns: int
    in_turns: bool  # whether each team of warps takes whole tiles, or half of every tile

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns} streamed{' in turns' * self.in_turns}"

    @property
    def slab_bytes(self) -> int:
        return (self.rows + self.columns) * 2 * _SLAB


_TILES = (
    *(Tile(*shape, True) for shape in ((128, 128), (128, 96), (128, 64), (256, 64), (256, 32), (64, 192))),
    *(Tile(*shape, False) for shape in ((128, 192), (128, 128), (256, 128), (256, 96))),
)


def tiles(gemm: Gemm, target: Target) -> list[Tile]:
    """The likely fastest first, or none if this kernel does not suit the product."""
    is_large = gemm.tiles(128, 64) >= target.units / 2
    # For these, four warps that copy are too few.
    is_mostly_copying = gemm.features < (64 if gemm.inner < 128 else 24)
    is_offered = target.family == "wgmma" and target.limits.group_items >= _GROUP_SIZE
    if is_offered and gemm.has_one_constant_matrix and is_large and not is_mostly_copying:
        return sorted(_TILES, key=lambda tile: _cycles(tile, gemm, target))
    return []


def _cycles(tile: Tile, gemm: Gemm, target: Target) -> float:
    """An estimate, with rates measured on an H100. Another queue's kernel may fill a last, partial turn."""
    share = gemm.tiles(tile.rows, tile.columns) / target.units
    turns, area = 0.7 * math.ceil(share) + 0.3 * max(1, share), tile.rows * tile.columns
    slab = max(area * _SLAB / 1700, 3.3 * tile.rows + 0.9 * tile.columns + 40)
    if tile.rows < 128 and gemm.features > 4 * tile.columns:
        slab *= 1.4  # few units read the same weights at the same time, and the cache falls behind
    multiplying, storing = ceil_div(gemm.inner, _SLAB) * slab + 150, area / 10
    if tile.in_turns:
        return turns * max(multiplying, multiplying / 2 + storing) + 2 * storing
    return turns * (multiplying + storing)


def multiply(lowering: Lowering, gemm: Gemm, tile: Tile) -> None:
    units = lowering.target.units
    ring = min(_LONGEST_RING, (lowering.target.local_bytes - _BARRIER_BYTES) // tile.slab_bytes)
    work_groups = gemm.work_groups(tile.rows, tile.columns)
    lowering.launch(
        "product/streamed.cl",
        inputs={"x": gemm.x, "weights": _slabs(gemm, tile.columns)},
        result=gemm.result,
        work_groups=lambda frames: min(work_groups(frames), units),
        group_size=_GROUP_SIZE,
        local_bytes=ring * tile.slab_bytes + _BARRIER_BYTES,
        gemm=gemm,
        tile=tile,
        run=run_length(tile.columns),
        ring=ring,
        is_cached=not gemm.x.is_aligned(gemm.x.rank - 1, _SECTOR),
    )


def _slabs(gemm: Gemm, columns: int) -> View:
    """The weights as [panel, slab, column, place], each slab just as it will lie in local memory."""
    weights = shuffled_weights(gemm, columns, _SLAB).swapaxes(1, 2)
    column = np.arange(columns).reshape(-1, 1)
    swizzled = weights.reshape(*weights.shape[:3], 8, 8)[:, :, column, np.arange(8) ^ column % 8]
    return View.of_constant(np.ascontiguousarray(swizzled).reshape(weights.shape))
