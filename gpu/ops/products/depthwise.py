"""Convolutions in which each channel has its own window and nothing else."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from headrace.gpu.compiler.epilogue import Epilogue
from headrace.gpu.compiler.launch import touched_bytes
from headrace.gpu.compiler.layout import allocate
from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.padding import repacked
from headrace.gpu.compiler.target import Target
from headrace.gpu.compiler.views import View, ceil_div
from headrace.graph.ops.products import Conv
from headrace.graph.ops.reduction import Reduce
from headrace.graph.ops.window import Window

MAX_WINDOW = 15  # along the last axis, which the kernel unrolls
_BUSY_ITEMS_PER_UNIT = 384
_MOST_PIXELS = 8
_LEAST_POOLED = 6  # pixels in a block
_MOST_UNROLLED = 3000  # multiplications
_SPARE_REGISTERS = 40


class Block(NamedTuple):
    """What one work-item of a GPU computes."""

    lines: int
    pixels: int
    width: int  # channels

    def __str__(self) -> str:
        return f"{self.lines}x{self.pixels}x{self.width}"

    def count(self, shape: tuple[int, ...]) -> int:
        return math.prod(shape[:-3]) * math.prod(map(ceil_div, shape[-3:], self))


def convolve(lowering: Lowering, x: View, weights: View, result: Epilogue, op: Conv) -> None:
    """Every view has its channels last: x [frames, batch, *spatial, C] and weights [frames, *window, C]."""
    target, window = lowering.target, op.window
    *sizes, length, channels = result.shape
    dtype = np.dtype(np.float32 if x.dtype.kind == "f" else np.int32)
    weights = repacked(lowering, weights, weights.shape, dtype)
    width = math.gcd(channels, target.vector_width(max(x.dtype.itemsize, 2)))
    merges = target.has_ptx and target.is_brief(0, touched_bytes([x, weights, result.output, *result.inputs]))
    group_size = target.largest_group // (1 if merges else 2) or 1
    layer = f"depthwise {target.family} {x.dtype} {x.shape} {window.size} {window.strides} {window.dilations}"
    if target.is_cpu:
        block = Block(1, lowering.choose(layer, _pixel_counts(window, length)[: target.variants]), width)
        items = math.prod(sizes) // target.batch
    else:
        blocks = _blocks(window, result.shape, width, target, merges)
        block = lowering.choose(layer, blocks[: target.variants])
        items = block.count(result.shape) // target.batch
    outputs, share = _pooling(lowering, result, block)
    lowering.launch(
        "product/depthwise_cpu.cl" if target.is_cpu else "product/depthwise.cl",
        inputs={"x": x, "weights": weights},
        outputs=outputs,
        result=result,
        work_groups=lambda frames: ceil_div(frames * items, group_size),
        group_size=group_size,
        merges=merges,
        share=share,
        window=window,
        zero_point=op.zero_point,
        **block._asdict(),
        rows=_uses(window, -2, block.lines) if block.lines > 1 else {0: [(0, 0)]},
        columns=_uses(window, -1, block.pixels),
    )


def _pooling(lowering: Lowering, result: Epilogue, block: Block) -> tuple[dict[str, View], float]:
    """Where to leave each block's sum, and its factor, if the whole picture's mean is wanted too.

    That spares squeeze-and-excite a pass over the picture.
    """
    rank = result.output.rank
    mean = Reduce("mean", tuple(range(2, rank - 1)))
    readers = [node for node in lowering.result_readers() if node.op == mean]
    is_worth_it = block.lines * block.pixels >= _LEAST_POOLED and not lowering.target.is_cpu
    if not (readers and is_worth_it and result.can_finish_in_place and result.dtype.kind == "f"):
        return {}, 0
    *outer, lines, length, channels = result.shape
    shape = (*outer, ceil_div(lines, block.lines), ceil_div(length, block.pixels), channels)
    totals = allocate(shape, np.dtype(np.float32))
    lowering.partial_sums[readers[0]] = totals.transposed([0, 1, rank - 1, *range(2, rank - 1)])
    return {"totals": totals}, totals.size / result.output.size


def _pixel_counts(window: Window, length: int) -> list[int]:
    """For a CPU, the likely fastest first."""

    def reads(pixels: int) -> int:
        return ceil_div(length, pixels) * (len(_uses(window, -1, pixels)) + window.size[-1] + pixels * 2)

    return sorted(range(1, min(length, _MOST_PIXELS) + 1), key=reads)


def _blocks(window: Window, shape: tuple[int, ...], widest: int, target: Target, merges: bool) -> list[Block]:
    """Those that fit a GPU's registers, the likely fastest first."""
    taps, across = math.prod(window.size), window.size[-1]

    def reads(block: Block) -> int:
        down = taps // across
        if block.lines > 1:
            down = down // window.size[-2] * len(_uses(window, -2, block.lines))
        return down * len(_uses(window, -1, block.pixels))

    def registers(block: Block) -> int:
        return block.width * (block.lines * (block.pixels + across) + block.pixels) + _SPARE_REGISTERS

    def cost(block: Block) -> float:
        sums = math.prod(block)
        work = sums * (taps + 8) + (reads(block) + 2 * taps) * (2 * block.width + 3) + 60
        idle = _BUSY_ITEMS_PER_UNIT * target.units / block.count(shape)
        return block.count(shape) * work * max(1, idle) * (1 + registers(block) / 512)

    counts = range(1, min(shape[-3], 4) + 1) if window.rank > 1 else [1]
    blocks = itertools.starmap(
        Block,
        itertools.product(
            counts,
            range(1, min(shape[-2], _MOST_PIXELS) + 1),
            sorted({math.gcd(widest, n) for n in (2, 4, 8)}),
        ),
    )
    most = min(target.limits.registers, 128 if merges else 200)
    fitting = [
        block
        for block in blocks
        if block.lines * block.pixels == 1
        or (registers(block) <= most and (block.lines == 1 or math.prod(block) * taps <= _MOST_UNROLLED))
    ]
    return sorted(fitting, key=cost)


def _uses(window: Window, axis: int, count: int) -> dict[int, list[tuple[int, int]]]:
    """For each distance along the axis at which so many neighbours read, which of them do, with which tap."""
    uses: dict[int, list[tuple[int, int]]] = {}
    for neighbour, tap in itertools.product(range(count), range(window.size[axis])):
        distance = neighbour * window.strides[axis] + tap * window.dilations[axis]
        uses.setdefault(distance, []).append((neighbour, tap))
    return uses
