"""The grids of cells that the YOLO family lays over its input."""

import math
from collections.abc import Sequence

import numpy as np

from headrace.graph.tensor import Array
from headrace.stages.pictures.transform import Size

STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


def cell_count(size: Size, strides: Sequence[int]) -> int:
    return sum(math.ceil(size[0] / stride) * math.ceil(size[1] / stride) for stride in strides)


def strides_of(size: Size, count: float) -> Sequence[int] | None:
    """The strides whose grids have that many cells in all."""
    return next((strides for strides in STRIDE_SETS if cell_count(size, strides) == count), None)


def cells(size: Size, strides: Sequence[int]) -> Array:
    """Column, row and stride of every cell."""
    grids = []
    for stride in strides:
        row, column = np.mgrid[: math.ceil(size[1] / stride), : math.ceil(size[0] / stride)]
        grids.append(np.stack([column, row, np.full_like(row, stride)], -1).reshape(-1, 3))
    return np.concatenate(grids).astype(np.float32)
