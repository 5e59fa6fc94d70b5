"""Attention in halves on NVIDIA's tensor cores."""

import itertools
import math
from typing import NamedTuple

import attrs
import numpy as np

from headrace.gpu.compiler import merging
from headrace.gpu.compiler.launch import touched_bytes
from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.padding import repacked
from headrace.gpu.compiler.target import Target
from headrace.gpu.compiler.views import View, ceil_div, round_up
from headrace.gpu.ops.attention.heads import Heads

MAX_DEPTH = 256  # a tile of queries stays in registers or local memory
_MOST_COLUMNS = 128
_PANEL = 64  # halves in a line of local memory
_SPARE_REGISTERS = 48


class Tile(NamedTuple):
    warps: int  # each takes 16 rows
    block: int  # keys in one step
    ring: int  # blocks in local memory

    def __str__(self) -> str:
        return f"{16 * self.warps}x{self.block} ring={self.ring}"

    def local_bytes(self, heads: Heads, target: Target) -> int:
        keys = min(self.ring, ceil_div(heads.length, self.block)) * self.block
        queries = 16 * self.warps if target.family == "wgmma" else 0
        return 2 * (
            (keys + queries) * round_up(heads.depth, _PANEL) + keys * round_up(_columns(heads), _PANEL)
        )

    def registers(self, heads: Heads) -> int:
        """An estimate, for one thread."""
        return heads.depth // 4 + self.block * 3 // 4 + _columns(heads) // 2 + _SPARE_REGISTERS


def attend(lowering: Lowering, heads: Heads) -> None:
    target = lowering.target
    views = {name: _in_chunks(lowering, getattr(heads, name)) for name in ("queries", "keys", "values")}
    heads = attrs.evolve(heads, **views).with_vector_biases(lowering, -1, 2)  # type: ignore[arg-type]
    flops = 2 * heads.count * heads.rows * heads.length * (heads.depth + heads.columns)
    tiles = _tiles(heads, target)
    brief = [tile for tile in tiles if _can_merge(tile, heads, target)]
    merges = bool(brief) and target.is_brief(flops, touched_bytes([*views.values(), heads.result.output]))
    layer = heads.describe(target.family + " brief" * merges)
    tile = lowering.choose(layer, (brief if merges else tiles)[: target.variants])
    heads.launch(
        lowering,
        "attention/tensor_cores.cl",
        16 * tile.warps,
        _columns(heads),
        group_size=32 * tile.warps,
        local_bytes=tile.local_bytes(heads, target),
        merges=merges,
        tile=tile,
    )


def _in_chunks(lowering: Lowering, x: View) -> View:
    """As halves, of which every 8 along the last axis are an aligned vector."""
    if x.dtype == np.float16 and x.shape[-1] % 8 == 0 and x.is_aligned(x.rank - 1, 8):
        return x
    return repacked(lowering, x, (*x.shape[:-1], round_up(x.shape[-1], 8)), np.dtype(np.float16))


def _columns(heads: Heads) -> int:
    """Of one work-group."""
    return round_up(ceil_div(heads.columns, ceil_div(heads.columns, _MOST_COLUMNS)), 8)


def _can_merge(tile: Tile, heads: Heads, target: Target) -> bool:
    fits = tile.local_bytes(heads, target) <= merging.local_budget(target) and tile.registers(heads) <= 144
    return fits and 32 * tile.warps == target.largest_group


def _tiles(heads: Heads, target: Target) -> list[Tile]:
    """Those that fit the device, the likely fastest first."""
    tiles = [
        tile
        for shape in itertools.product((4, 8), (16, 32, 48, 64, 80, 96, 112, 128), (2, 3))
        if (tile := Tile(*shape)).local_bytes(heads, target) <= target.local_bytes
        and tile.registers(heads) <= min(target.limits.registers, 224)
        and tile.block < heads.length + 16
        and tile.ring <= max(2, ceil_div(heads.length, tile.block))
    ]

    def cost(tile: Tile) -> float:
        rows, blocks = round_up(heads.rows, 16 * tile.warps), ceil_div(heads.length, tile.block)
        by_registers = 65536 // (32 * tile.warps * (tile.registers(heads) - 16))
        by_memory = target.limits.unit_local_bytes // (tile.local_bytes(heads, target) + 2048)
        warps = tile.warps * max(1, min(by_registers, by_memory))
        return rows * blocks * (tile.block + 16) * (1 + 0.5 / tile.warps) * math.sqrt(max(1, 16 / warps))

    return sorted(tiles, key=cost)
