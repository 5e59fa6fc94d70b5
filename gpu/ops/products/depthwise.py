"""Convolutions in which each channel has its own window and nothing else."""

import math

import numpy as np

from headrace.gpu.compiler.epilogue import Epilogue
from headrace.gpu.compiler.launch import touched_bytes
from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.padding import repacked
from headrace.gpu.compiler.views import View, ceil_div
from headrace.graph.ops.products import Conv

MAX_WINDOW = 15  # along the last axis, which the kernel unrolls
_BUSY_ITEMS_PER_UNIT = 512


def convolve(lowering: Lowering, x: View, weights: View, result: Epilogue, op: Conv) -> None:
    """Every view has its channels last: x [frames, batch, *spatial, C] and weights [frames, *window, C]."""
    target, window = lowering.target, op.window
    *sizes, length, channels = result.shape
    dtype = np.dtype(np.float32 if x.dtype.kind == "f" else np.int32)
    weights = repacked(lowering, weights, weights.shape, dtype)
    width = math.gcd(channels, target.vector_width(max(x.dtype.itemsize, 2)))
    merges = target.has_ptx and target.is_brief(0, touched_bytes([x, weights, result.output, *result.inputs]))
    group_size, lines = target.largest_group // (1 if merges else 2) or 1, math.prod(sizes) // target.batch

    def items(pixels: int) -> int:
        return lines if target.is_cpu else lines * ceil_div(length, pixels) * channels // width

    def cost(pixels: int) -> float:
        reads = ceil_div(length, pixels) * (len(_columns(op, pixels)) + window.size[-1] + pixels * 2)
        idle = _BUSY_ITEMS_PER_UNIT * target.units / (items(pixels) * target.batch)
        return reads * (1 if target.is_cpu else max(1, idle) * (1 + pixels / 16))

    counts = sorted(range(1, min(length, 8) + 1), key=cost)
    layer = f"depthwise {target.family} {x.dtype} {x.shape} {window.size} {window.strides} {window.dilations}"
    pixels = lowering.choose(layer, counts[: target.variants])
    lowering.launch(
        "product/depthwise_cpu.cl" if target.is_cpu else "product/depthwise.cl",
        inputs={"x": x, "weights": weights},
        result=result,
        work_groups=lambda frames: ceil_div(frames * items(pixels), group_size),
        group_size=group_size,
        merges=merges,
        window=window,
        zero_point=op.zero_point,
        width=width,
        pixels=pixels,
        columns=_columns(op, pixels),
    )


def _columns(op: Conv, pixels: int) -> dict[int, list[tuple[int, int]]]:
    """For each column that a block of pixels reads, the pixels and taps that use it."""
    columns: dict[int, list[tuple[int, int]]] = {}
    for pixel in range(pixels):
        for tap in range(op.window.size[-1]):
            distance = pixel * op.window.strides[-1] + tap * op.window.dilations[-1]
            columns.setdefault(distance, []).append((pixel, tap))
    return columns
