"""Products of halves on NVIDIA's tensor cores."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import attrs
import numpy as np

from headrace.gpu.compiler import merging
from headrace.gpu.compiler.launch import touched_bytes
from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.padding import repacked
from headrace.gpu.compiler.target import Target
from headrace.gpu.compiler.views import ceil_div
from headrace.gpu.ops.products import streamed, thin
from headrace.gpu.ops.products.fragments import run_length
from headrace.gpu.ops.products.gemm import Gemm
from headrace.gpu.ops.products.halves import as_halves
from headrace.gpu.ops.products.product import Product

_Pair = tuple[int, int]

_HALF = np.dtype(np.float16)
_PART_CHUNK = 64
_SLABS = {"mma75": (32, 64), "mma": (32, 64), "wgmma": (64,)}
_RINGS = {  # each with its lag. Turing has no asynchronous copy: its next slab waits in registers
    "mma75": ((2, 0),),
    "mma": ((2, 0), (3, 0), (4, 0)),
    "wgmma": ((2, 0), (3, 0), (4, 0), (4, 1), (6, 1)),
}
_LONG_RINGS = {
    "mma": ((6, 0),),
    "wgmma": ((6, 0), (8, 0), (8, 1)),
}  # narrow tiles need more slabs on their way
_MMA_RATES = {(8, 0): 1024, (8, 7): 1024, (9, 0): 1500, (10, 0): 1500}  # multiplications of a unit in a cycle
_OTHER_MMA_RATE, _WGMMA_RATE = 512, 3500
_THIN_VARIANTS = 4
_THIN_BEATS_STREAMED = 80  # up to so many places along the inner axes
_MOST_READ_SINGLY = 64  # places along the inner axes
_MOST_MMA_SUMS = 12
_SPARE_REGISTERS = 56  # for fragments, addresses and the fused ops


class Tile(NamedTuple):
    rows: int
    columns: int
    warps: int
    ring: int  # slabs in local memory
    lag: int  # slabs that may still be multiplying when the next starts
    cached: bool  # whether x is read through the first-level cache
    parts: int  # work-groups that share the inner axes
    slab: int = 64  # places along the inner axes in one step

    def __str__(self) -> str:
        shape = f"{self.rows}x{self.columns}{f'x{self.slab}' * (self.slab != 64)}"
        shape += f" warps={self.warps} ring={self.ring} lag={self.lag}"
        return f"{shape}{' cached' * self.cached} /{self.parts}"

    @property
    def sums(self) -> int:
        """Of one thread."""
        return self.rows * self.columns // (32 * self.warps)

    @property
    def own_columns(self) -> int:
        """Of one warp."""
        return self.columns // ceil_div(16 * self.warps, self.rows)

    def local_bytes(self, slabs: int) -> int:
        return min(self.ring, slabs) * (self.rows + self.columns) * 2 * self.slab

    def registers(self, target: Target) -> int:
        """An estimate, for one thread."""
        loads = ceil_div((self.rows + self.columns) * self.slab, 256 * self.warps)
        return self.sums + _SPARE_REGISTERS + (6 * loads if target.family == "mma75" else 0)


def multiply(lowering: Lowering, product: Product) -> None:
    target = lowering.target
    if product.weights.storage.constant is not None:
        product = attrs.evolve(product, weights=as_halves(product.weights, product.window.rank + 1))
    if _read_in_place(lowering, product):
        return
    product = product.readied(lowering, _HALF, chunk=8)
    weights = product.weights
    if weights.dtype != _HALF or not weights.is_aligned(weights.rank - 1, 8):
        weights = repacked(lowering, weights, weights.shape, _HALF)
    whole = Gemm.of(attrs.evolve(product, weights=weights))
    merges = _is_brief(whole, target)
    streams = [] if merges else streamed.tiles(whole, target)
    thins = [] if merges else thin.tiles(whole, target)[:_THIN_VARIANTS]
    tiles: list[Tile | streamed.Tile | thin.Tile]
    tiles = [*streams, *thins] if whole.inner > _THIN_BEATS_STREAMED else [*thins, *streams]
    tiles += (_brief_tiles if merges else _long_tiles)(whole, target)
    # What was tuned among other kernels says nothing about these.
    kernels = target.family + (" brief" if merges else " streamed" if streams else "")
    tile = lowering.choose(whole.describe(kernels), tiles[: target.variants])
    if isinstance(tile, streamed.Tile):
        streamed.multiply(lowering, whole, tile)
        return
    if isinstance(tile, thin.Tile):
        thin.multiply(lowering, whole, tile)
        return
    gemm = whole.in_parts(tile.parts) if tile.parts > 1 else whole
    lowering.launch(
        "product/tensor_cores.cl",
        inputs={"x": gemm.x, "weights": gemm.weights},
        result=gemm.result,
        work_groups=gemm.work_groups(tile.rows, tile.columns),
        group_size=32 * tile.warps,
        local_bytes=tile.local_bytes(ceil_div(gemm.inner, tile.slab)),
        merges=merges,
        is_brief=merges,
        gemm=gemm,
        tile=tile,
        run=run_length(tile.own_columns),
        # The fence before each wgmma waits for every copy on its way, which a narrow tile cannot hide.
        wgmma=target.family == "wgmma" and not (merges and tile.sums <= _MOST_MMA_SUMS),
    )
    if tile.parts > 1:
        whole.add_parts(lowering, gemm)


def _is_brief(gemm: Gemm, target: Target) -> bool:
    nbytes = touched_bytes([gemm.x, gemm.weights, gemm.result.output, *gemm.result.inputs])
    return target.is_brief(2 * gemm.result.output.size * gemm.inner, nbytes)


def _read_in_place(lowering: Lowering, product: Product) -> bool:
    """Launches a small window over a picture, if it is one: repacking the picture would take as long."""
    gemm, target = Gemm.of(product), lowering.target
    is_small = gemm.depth < 8 and gemm.inner <= _MOST_READ_SINGLY and sum(product.window.size) <= 16
    tiles = thin.tiles(gemm, target) if is_small and not _is_brief(gemm, target) else []
    if tiles:
        thin.multiply(lowering, gemm, lowering.choose(gemm.describe("in place"), tiles[: target.variants]))
    return bool(tiles)


def _long_tiles(gemm: Gemm, target: Target) -> list[Tile]:
    """For a launch of its own, the likely fastest first."""
    tiles = _tiles(gemm, target, ((64, 4), (128, 4), (128, 8), (256, 8)), _RINGS[target.family])
    return sorted(tiles, key=lambda tile: _cycles(tile, gemm, target))


def _brief_tiles(gemm: Gemm, target: Target) -> list[Tile]:
    """For a step of a merged launch, the likely fastest first."""
    rings = (*_RINGS[target.family], *_LONG_RINGS.get(target.family, ()))
    tiles = [
        tile
        for tile in _tiles(gemm, target, ((64, 8), (128, 8), (256, 8)), rings)
        if tile.sums <= 64
        and tile.local_bytes(ceil_div(gemm.inner // tile.parts, tile.slab)) <= merging.local_budget(target)
    ]
    return sorted(tiles, key=lambda tile: _latency(tile, gemm, target))


def _tiles(gemm: Gemm, target: Target, shapes: Iterable[_Pair], rings: Iterable[_Pair]) -> list[Tile]:
    """Those that fit the device. A shape is rows and warps."""
    widths = [8, 16, 24, 32, 48, 64, 80, 96, 128, 144, 160, 192, 256]
    widths = widths[: 1 + sum(width < gemm.features for width in widths)]
    has_overlap = gemm.inner > gemm.depth and target.family != "mma75"
    tiles = [
        Tile(rows, columns, warps, ring, lag, cached, parts, slab)
        for (rows, warps), columns, parts, slab, (ring, lag), cached in itertools.product(
            shapes,
            widths,
            gemm.part_counts(chunk=_PART_CHUNK),
            _SLABS[target.family],
            rings,
            {False, has_overlap},
        )
        if ring <= max(slabs := ceil_div(gemm.inner // parts, slab), 2) and (ring < slabs or not lag)
    ]
    return [tile for tile in tiles if _fits(tile, gemm, target)]


def _fits(tile: Tile, gemm: Gemm, target: Target) -> bool:
    return (
        tile.sums <= 128
        and tile.own_columns % 8 == 0
        and tile.registers(target) <= target.limits.registers
        and 32 * tile.warps <= target.limits.group_items
        and tile.local_bytes(ceil_div(gemm.inner, tile.slab)) <= target.local_bytes
    )


def _cycles(tile: Tile, gemm: Gemm, target: Target) -> float:
    """An estimate, from the rates of one unit's tensor cores and memory and the latency of a copy."""
    slabs = ceil_div(gemm.inner // tile.parts, tile.slab)
    groups = ceil_div(gemm.tiles(tile.rows, tile.columns) * tile.parts, target.units)
    limits, registers = target.limits, 32 * tile.warps * tile.registers(target)
    resident = max(
        1, min(groups, limits.unit_local_bytes // (tile.local_bytes(slabs) + 1024), 65536 // registers)
    )
    depth = min(tile.slab, gemm.inner)
    rate = (
        _WGMMA_RATE
        if target.family == "wgmma"
        else _MMA_RATES.get(limits.compute_capability, _OTHER_MMA_RATE)
    )
    multiplying = tile.rows * max(tile.columns, 48) * depth / rate
    copying = (tile.rows * (0.6 if tile.cached else 1) + tile.columns) * depth / 20
    storing = tile.rows * tile.columns / 8
    busy = groups * (slabs * max(multiplying, copying) + storing + 100)
    waiting = 900 / max(1, tile.ring - 1 - tile.lag)
    alone = ceil_div(groups, resident) * (slabs * max(waiting, multiplying + 150 * (1 - tile.lag)) + 2000)
    adding = 8000 + gemm.result.output.size * tile.parts / target.units / 2 if tile.parts > 1 else 0
    return math.hypot(busy, alone) + adding


def _latency(tile: Tile, gemm: Gemm, target: Target) -> float:
    """An estimate in cycles, for a product too small to keep the device busy for long."""
    slabs, depth = ceil_div(gemm.inner // tile.parts, tile.slab), min(tile.slab, gemm.inner)
    groups = gemm.tiles(tile.rows, tile.columns) * tile.parts
    rounds, sharing = ceil_div(groups, 2 * target.units), min(2, 1 + groups / target.units / 2)
    copying = (min(tile.rows, gemm.rows) + tile.columns) * depth / 22
    multiplying = tile.rows * tile.columns * depth / 1800
    waiting = 0 if slabs <= tile.ring else 800 / max(1, tile.ring - 1 - tile.lag)
    step = max(sharing * max(copying, multiplying), waiting, multiplying + 250 - 100 * tile.lag)
    adding = 4000 + gemm.result.output.size * tile.parts / target.units / 4 if tile.parts > 1 else 0
    return rounds * (slabs * step + sharing * tile.rows * tile.columns / 8 + 2000) + adding - tile.ring
