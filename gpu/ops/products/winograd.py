"""3x3 convolutions by Winograd's method: a transform of tiles, a smaller product, and a transform back."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.gpu.compiler.epilogue import Epilogue
from headrace.gpu.compiler.layout import allocate
from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.operands import literal
from headrace.gpu.compiler.target import Target
from headrace.gpu.compiler.views import View, ceil_div
from headrace.gpu.ops.products.product import Product
from headrace.graph.ops.products import Conv
from headrace.graph.tensor import Array

DIRECT = 1  # the side of a tile that needs no transform
_SINGLE = np.dtype(np.float32)
_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -2)}  # at which tiles of each side are evaluated, beside infinity


def tile_sides(product: Product, op: Conv, target: Target) -> list[int]:
    """The sides of tile that could serve, the likely fastest first."""
    window = op.window
    applies = (window.size, window.strides, window.dilations, op.groups) == ((3, 3), (1, 1), (1, 1), 1)
    is_constant = product.weights.storage.constant is not None
    if not (applies and is_constant and product.result.dtype == _SINGLE) or op.method in ("gemm", "direct"):
        return [DIRECT]
    sides = sorted([DIRECT, *_POINTS], key=lambda side: _cost(product, side, target))
    if op.method == "winograd":
        return [side for side in sides if side != DIRECT]
    return sides if math.gcd(product.depth, product.features) % 8 == 0 else [DIRECT]


def _cost(product: Product, side: int, target: Target) -> float:
    """In floating-point operations, with bytes and launches at their worth in them."""
    *leading, height, width, features = product.result.shape
    per_byte, launches = (8, 2e6) if target.is_cpu else (24, 3e6)
    tiles = math.prod(leading) * ceil_div(height, side) * ceil_div(width, side)
    weights = (side + 2) ** 2 * product.depth * features
    if side == DIRECT:
        return weights * (2 * tiles + 4 * per_byte)
    moved = 8 * (side + 2) ** 2 * tiles * (product.depth + features)
    return weights * (2.4 * tiles + 4 * per_byte) + moved * per_byte + launches * target.units


def transforms(side: int) -> tuple[Array, Array, Array]:
    """For weights, inputs and results: y = results @ ((weights @ w) * (inputs @ x)) correlates x with w."""

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(_POINTS[side], terms, increasing=True), np.eye(terms)[-1]])

    inputs = np.linalg.inv(evaluation(side + 2)).T.round(12)
    scales = np.array([np.abs(row[row != 0]).min() for row in inputs])[:, np.newaxis]  # for whole factors
    return evaluation(3) * scales, (inputs / scales).round(), evaluation(side).T


def convolve(lowering: Lowering, product: Product, side: int, multiply: Callable[[Product], None]) -> None:
    for_weights, for_inputs, for_results = transforms(side)
    *leading, height, width, features = product.result.shape
    tiles = (*leading, ceil_div(height, side), ceil_div(width, side), (side + 2) ** 2)
    spread, sums = allocate((*tiles, product.depth), _SINGLE), allocate((*tiles, features), _SINGLE)

    value = product.weights.value()
    assert value is not None
    both_axes = np.kron(for_weights, for_weights).astype(_SINGLE)
    by_tap = np.moveaxis(value[(0,) * len(leading)], 0, 2).reshape(9, -1)
    weights = lowering.table((both_axes @ by_tap).reshape(1, -1, features, product.depth))

    before = product.window.before
    _transform(lowering, product.x, Epilogue(spread, _SINGLE), tiles, for_inputs, side=side, before=before)
    multiply(Product(spread, weights.broadcast((*tiles, features, product.depth)), Epilogue(sums, _SINGLE)))
    _transform(lowering, sums, product.result, tiles, for_results, side=side, before=None)


def _transform(
    lowering: Lowering, x: View, result: Epilogue, tiles: Sequence[int], matrix: Array, **values: Any
) -> None:
    target, channels = lowering.target, x.shape[-1]
    width = math.gcd(channels, target.vector_width(4) if target.is_cpu else 2)
    group_size, lines = target.largest_group // 2 or 1, math.prod(tiles[1:-2])
    items = lines if target.is_cpu else lines * tiles[-2] * channels // width
    lowering.launch(
        "product/winograd.cl",
        inputs={"x": x},
        result=result,
        work_groups=lambda frames: ceil_div(frames * items, group_size),
        group_size=group_size,
        tiles=tiles,
        width=width,
        sums=[_weighted_sum(row) for row in matrix],
        span=matrix.shape[1],
        **values,
    )


def _weighted_sum(factors: Array) -> str:
    """In C, with a field to format for each term."""
    return " + ".join(
        f"{literal(factor, _SINGLE)} * {{{term}}}" for term, factor in enumerate(factors) if factor
    )
