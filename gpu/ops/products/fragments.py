"""The order in which tensor cores are given a tile's features. See product/fragments.cl."""

import math

import numpy as np

from headrace.gpu.compiler.views import round_up
from headrace.gpu.ops.products.gemm import Gemm
from headrace.graph.tensor import Array


def run_length(columns: int) -> int:
    """How many neighbouring features a thread ends with, if its warp has so many."""
    return math.gcd(columns // 4, 8)


def shuffled_weights(gemm: Gemm, columns: int, step: int) -> Array:
    """Constant weights as halves, [panel, column, step, place in the step], with zeros to fill them."""
    value = gemm.weights.value()
    assert value is not None
    padded = np.zeros((round_up(gemm.features, columns), round_up(gemm.inner, step)), np.float16)
    padded[: gemm.features, : gemm.inner] = value.reshape(gemm.features, gemm.inner)
    order = np.arange(len(padded)).reshape(-1, 4, run_length(columns) // 2, 2).swapaxes(1, 2)
    return padded[order.ravel()].reshape(len(padded) // columns, columns, -1, step)
