"""Products on any GPU, in OpenCL C 1.2 with tiles in local memory."""

import itertools
from typing import NamedTuple

import attrs
import numpy as np

from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.target import Target
from headrace.gpu.compiler.views import View, ceil_div, round_up
from headrace.gpu.ops.products.bytes import byte_offset, byte_panels, zero_point_correction
from headrace.gpu.ops.products.gemm import Gemm
from headrace.gpu.ops.products.halves import as_halves, fits_half
from headrace.gpu.ops.products.product import Product

_MOST_LOCAL_BYTES = 32 * 1024  # with more, too few work-groups would share a unit


class Tile(NamedTuple):
    rows: int
    columns: int
    slab: int  # places along the inner axes in one step
    own_rows: int  # of one work-item
    own_columns: int
    parts: int  # work-groups that share the inner axes

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}x{self.slab} own={self.own_rows}x{self.own_columns} /{self.parts}"

    @property
    def items(self) -> int:
        return self.rows * self.columns // (self.own_rows * self.own_columns)

    @property
    def local_bytes(self) -> int:
        return 8 * self.slab * (self.rows + 4 + self.columns)

    @property
    def registers(self) -> int:
        """An estimate for one work-item: its sums, their factors, the next slab, and addresses."""
        x_loads, weight_loads = (
            ceil_div(side * self.slab, 4 * self.items) for side in (self.rows, self.columns)
        )
        factors = self.own_rows + self.own_columns
        return self.own_rows * self.own_columns + 2 * factors + 8 * x_loads + 6 * weight_loads + 32


def multiply(lowering: Lowering, product: Product) -> None:
    target, weights = lowering.target, product.weights
    if product.x.dtype == np.float16 and weights.storage.constant is not None and fits_half(weights):
        product = attrs.evolve(product, weights=as_halves(weights, product.window.rank + 1))
    whole = Gemm.of(product.readied(lowering, product.x.dtype, chunk=4))
    offset = byte_offset(whole)
    tile = lowering.choose(whole.describe("portable"), _tiles(whole, target, 1 if offset is None else 4))
    gemm = whole.in_parts(tile.parts) if tile.parts > 1 else whole
    if offset is None:
        weights, result = gemm.panels(lowering, tile.columns, gemm.weights.dtype), gemm.result
    else:
        weights = _in_fours(gemm, offset, tile)
        result = gemm.result.after_adding(zero_point_correction(gemm))
    lowering.launch(
        "product/portable.cl",
        inputs={"x": gemm.x, "weights": weights},
        result=result,
        work_groups=gemm.work_groups(tile.rows, tile.columns),
        group_size=tile.items,
        gemm=gemm,
        tile=tile,
        weight_offset=offset,
    )
    if tile.parts > 1:
        whole.add_parts(lowering, gemm)


def _in_fours(gemm: Gemm, offset: int, tile: Tile) -> View:
    """The weights as ints, [*groups, panel, column, place], with whole slabs of places."""
    value = byte_panels(gemm, offset, tile.columns, run=4, inner=round_up(gemm.inner, 4 * tile.slab)).value()
    assert value is not None
    fours = View.of_constant(value.view(np.int32)[..., 0])
    return fours.transposed([*range(fours.rank - 2), fours.rank - 1, fours.rank - 2])


def _tiles(gemm: Gemm, target: Target, packing: int) -> list[Tile]:
    """Those that fit the device, the likely fastest first. A place in a slab holds `packing` elements."""
    shapes = itertools.product(
        (16, 32, 64, 128, 256), (8, 16, 32, 48, 64, 80, 96, 128), (8, 16), (4, 8), (4, 8)
    )
    tiles = [
        tile
        for shape in shapes
        for parts in gemm.part_counts(chunk=4)
        if min(32, target.largest_group) <= (tile := Tile(*shape, parts)).items <= target.largest_group
        and tile.items % min(32, target.largest_group) == 0
        and tile.own_columns <= tile.own_rows
        and tile.local_bytes <= min(target.local_bytes, _MOST_LOCAL_BYTES)
        and tile.registers <= target.limits.registers
    ]
    return sorted(tiles, key=lambda tile: _cycles(tile, gemm, target.units, packing))[: target.variants]


def _cycles(tile: Tile, gemm: Gemm, units: int, packing: int) -> float:
    """An estimate for a unit that starts 128 operations a cycle, given enough work-items to choose from."""
    groups = ceil_div(gemm.tiles(tile.rows, tile.columns) * tile.parts, units)
    inner, sums = round_up(gemm.inner // tile.parts // packing, tile.slab), tile.own_rows * tile.own_columns
    staging = 5 * (tile.rows + tile.columns) / tile.items + 24 / tile.slab
    operations = inner * (sums + 1.5 * (tile.own_rows + tile.own_columns) + staging) + 8 * sums + 100
    busy = groups * tile.items / 128 * operations
    alone = 1.3 * operations + inner / tile.slab * 200
    adding = 8000 + gemm.result.output.size * tile.parts / units / 2 if tile.parts > 1 else 0
    return float(np.hypot(busy, alone)) + adding
