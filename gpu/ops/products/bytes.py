"""Quantised weights as the bytes that they came from, in the order that dot-product instructions read."""

import math

import numpy as np

from headrace.gpu.compiler.views import View, round_up
from headrace.gpu.ops.products.gemm import Gemm

_BYTE = np.iinfo(np.int8)


def byte_offset(gemm: Gemm) -> int | None:
    """What to take from every weight so that it fits a byte, if they are constant and x has bytes too."""
    weights = gemm.weights.value() if gemm.x.dtype.itemsize == 1 else None
    if weights is None:
        return None
    low, high = int(weights.min(initial=0)), int(weights.max(initial=0))
    return None if high - low > _BYTE.max - _BYTE.min else max(high - _BYTE.max, min(low - _BYTE.min, 0))


def byte_panels(gemm: Gemm, offset: int, columns: int, run: int, inner: int) -> View:
    """As [*groups, panel, run, column, place in the run], with zero weights up to `inner` places."""
    weights, groups = gemm.weights.value(), gemm.weights.shape[: gemm.group_rank]
    assert weights is not None
    padded = np.zeros((math.prod(groups), round_up(gemm.features, columns), inner), np.int16)
    padded[:, : gemm.features, : gemm.inner] = weights.reshape(-1, gemm.features, gemm.inner)
    panels = (padded - offset).astype(np.int8).reshape(*groups, -1, columns, inner // run, run)
    return View.of_constant(np.ascontiguousarray(panels.swapaxes(-2, -3)))


def zero_point_correction(gemm: Gemm) -> View:
    """What sums lack if x was multiplied as it is stored, in the shape of the result."""
    weights, groups = gemm.weights.value(), gemm.weights.shape[: gemm.group_rank]
    assert weights is not None
    totals = weights.reshape(*groups, *[1] * len(gemm.row_axes), gemm.features, -1).sum(-1, np.int32)
    return View.of_constant(-gemm.zero_point * totals).broadcast(gemm.result.shape)
