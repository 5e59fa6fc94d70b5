"""Layers that only move elements, and the argument checks that all layers share."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

from headrace.errors import ModelError
from headrace.graph.op import expect
from headrace.graph.ops.movement import Broadcast, Concat, Pad, Slice
from headrace.graph.tensor import Tensor
from headrace.graph.writer import GraphWriter

PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


def require(writer: GraphWriter, holds: bool, expected: str, found: object) -> None:
    """Check one argument of a layer. The error names the node being written."""
    try:
        expect(holds, expected, found.type if isinstance(found, Tensor) else found)
    except ModelError as error:
        raise ModelError(f"Node {writer.scope!r}: {error}.") from None


def require_spatial(writer: GraphWriter, x: Tensor) -> None:
    require(writer, x.rank >= 3, "an input with batch, channel and spatial axes", x)


def positive_axis(writer: GraphWriter, axis: int, rank: int) -> int:
    require(writer, -rank <= axis < rank, f"an axis from {-rank} to {rank - 1}", axis)
    return axis % rank


def positive_axes(writer: GraphWriter, axes: Sequence[int], rank: int) -> list[int]:
    positive = [positive_axis(writer, axis, rank) for axis in axes]
    require(writer, len(set(positive)) == len(positive), "distinct axes", list(axes))
    return positive


def reshape(writer: GraphWriter, x: Tensor, shape: Sequence[int]) -> Tensor:
    """One size may be -1, which stands for all that the others leave."""
    if -1 in shape:
        known = -math.prod(shape)
        fits = list(shape).count(-1) == 1 and known > 0 and x.type.size % known == 0
        require(writer, fits, f"a shape with the {x.type.size} elements of {x.type}", list(shape))
        shape = [x.type.size // known if size == -1 else size for size in shape]
    return writer.reshape(x, shape)


def flatten(writer: GraphWriter, x: Tensor, axis: int = 1) -> Tensor:
    """A matrix whose columns are the axes from `axis` on."""
    require(writer, -x.rank <= axis <= x.rank, f"an axis from {-x.rank} to {x.rank}", axis)
    return writer.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def squeeze(writer: GraphWriter, x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """Drop those axes, or every axis of size 1."""
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = ones if axes is None else positive_axes(writer, axes, x.rank)
    require(writer, set(dropped) <= set(ones), f"size 1 along axes {dropped}", x)
    return writer.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def unsqueeze(writer: GraphWriter, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Add axes of size 1, at those places of the result."""
    shape = list(x.shape)
    for axis in sorted(positive_axes(writer, axes, x.rank + len(axes))):
        shape.insert(axis, 1)
    return writer.reshape(x, shape)


def move_axis(writer: GraphWriter, x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.rank))
    moved = order.pop(positive_axis(writer, source, x.rank))
    order.insert(positive_axis(writer, destination, x.rank), moved)
    return writer.transpose(x, order)


def channels_first(writer: GraphWriter, x: Tensor) -> Tensor:
    return move_axis(writer, x, -1, 1)


def channels_last(writer: GraphWriter, x: Tensor) -> Tensor:
    return move_axis(writer, x, 1, -1)


def along_axis(writer: GraphWriter, values: Tensor, x: Tensor, axis: int = 1) -> Tensor:
    """One value, or one per index of an axis of x, shaped to broadcast against x."""
    axis = positive_axis(writer, axis, x.rank)
    count = values.type.size
    require(writer, count in (1, x.shape[axis]), f"one value per index of axis {axis} of {x.type}", values)
    return writer.reshape(values, () if count == 1 else (count,) + (1,) * (x.rank - axis - 1))


def broadcast(writer: GraphWriter, x: Tensor, shape: Sequence[int]) -> Tensor:
    return x if x.shape == tuple(shape) else writer.apply(Broadcast(shape), x)


def tile(writer: GraphWriter, x: Tensor, repeats: Sequence[int]) -> Tensor:
    valid = len(repeats) == x.rank and all(count >= 0 for count in repeats)
    require(writer, valid, f"a count for each axis of {x.type}", list(repeats))
    for axis, count in enumerate(repeats):
        outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if count != 1:
            copies = broadcast(writer, unsqueeze(writer, x, [axis]), (*outer, count, size, *inner))
            x = writer.reshape(copies, (*outer, count * size, *inner))
    return x


def sliced(writer: GraphWriter, x: Tensor, slices: dict[int, slice]) -> Tensor:
    """Python's slices, by axis."""
    require(writer, all(each.step != 0 for each in slices.values()), "steps other than 0", 0)
    axes = positive_axes(writer, list(slices), x.rank)
    op = Slice.of(x.shape, dict(zip(axes, slices.values(), strict=True)))
    return x if op == Slice.of(x.shape, {}) else writer.apply(op, x)


def split(writer: GraphWriter, x: Tensor, parts: int | Sequence[int], axis: int) -> list[Tensor]:
    """That many equal parts, or parts of those sizes."""
    total = x.shape[positive_axis(writer, axis, x.rank)]
    if isinstance(parts, int):
        require(writer, 0 < parts <= max(total, 1) and total % parts == 0, f"a divisor of {total}", parts)
        parts = [total // parts] * parts
    valid = sum(parts) == total and all(size >= 0 for size in parts)
    require(writer, valid, f"sizes that add up to {total}", list(parts))
    edges = itertools.accumulate(parts, initial=0)
    return [sliced(writer, x, {axis: slice(start, stop)}) for start, stop in itertools.pairwise(edges)]


def concat(writer: GraphWriter, tensors: Sequence[Tensor], axis: int) -> Tensor:
    require(writer, len(tensors) > 0, "at least one input", "none")
    op = Concat(positive_axis(writer, axis, tensors[0].rank))
    return tensors[0] if len(tensors) == 1 else writer.apply(op, *tensors)


def stack(writer: GraphWriter, tensors: Sequence[Tensor], axis: int) -> Tensor:
    return concat(writer, [unsqueeze(writer, each, [axis]) for each in tensors], axis)


def unstack(writer: GraphWriter, x: Tensor, axis: int) -> list[Tensor]:
    count = x.shape[positive_axis(writer, axis, x.rank)]
    return [squeeze(writer, part, [axis]) for part in split(writer, x, count, axis)]


def pad(
    writer: GraphWriter,
    x: Tensor,
    before: Sequence[int],
    after: Sequence[int],
    mode: PadMode = "constant",
    value: float | None = None,
) -> Tensor:
    """Negative pads crop first. `value` is as stored, and by default stands for a real 0."""
    pads = [list(before), list(after)]
    require(writer, len(before) == len(after) == x.rank, f"two pads for each axis of {x.type}", pads)
    shape = [sum(sizes) for sizes in zip(x.shape, before, after, strict=True)]
    require(writer, min(shape, default=0) >= 0, f"crops inside {x.type}", pads)
    kept = {
        axis: slice(max(-before[axis], 0), max(size + min(after[axis], 0), 0))
        for axis, size in enumerate(x.shape)
    }
    x = sliced(writer, x, kept)
    if x.shape == tuple(shape):
        return x
    if value is None:
        value = x.type.quantization.zero_point[0] if x.type.quantization else 0
    # A crop at one end may reach into the padding of the other.
    first = [min(max(count, 0), size) for count, size in zip(before, shape, strict=True)]
    last = [size - count - left for size, count, left in zip(shape, first, x.shape, strict=True)]
    return writer.apply(Pad(first, last, mode, value), x)


def regroup(
    writer: GraphWriter, x: Tensor, factors: Sequence[int], order: Sequence[int], shape: Sequence[int]
) -> Tensor:
    """Reshape to `factors`, transpose to `order`, and reshape to `shape`."""
    kept = [axis for axis, size in enumerate(factors) if size != 1]  # keeps the rank within the limit
    x = writer.reshape(x, [factors[axis] for axis in kept])
    return writer.reshape(writer.transpose(x, [kept.index(axis) for axis in order if axis in kept]), shape)


def channel_shuffle(writer: GraphWriter, x: Tensor, groups: int, axis: int = 1) -> Tensor:
    axis = positive_axis(writer, axis, x.rank)
    channels = x.shape[axis]
    require(writer, groups > 0 and channels % groups == 0, f"groups that divide {channels}", groups)
    factors = (*x.shape[:axis], groups, channels // groups, *x.shape[axis + 1 :])
    return regroup(writer, x, factors, (*range(axis), axis + 1, axis, *range(axis + 2, x.rank + 1)), x.shape)


def depth_to_space(writer: GraphWriter, x: Tensor, block: int, mode: str = "DCR") -> Tensor:
    """In mode DCR the channel varies fastest within the depth; in CRD (PixelShuffle), the column."""
    require(writer, mode in ("DCR", "CRD"), "mode DCR or CRD", repr(mode))
    fits = x.rank == 4 and block > 0 and x.shape[1] % block**2 == 0
    require(writer, fits, f"four axes, and channels that fill blocks of {block} by {block}", x)
    batch, depth, height, width = x.shape
    channels = depth // block**2
    shape = (batch, channels, height * block, width * block)
    if mode == "DCR":
        return regroup(writer, x, (batch, block, block, channels, height, width), (0, 3, 4, 1, 5, 2), shape)
    return regroup(writer, x, (batch, channels, block, block, height, width), (0, 1, 4, 2, 5, 3), shape)


def space_to_depth(writer: GraphWriter, x: Tensor, block: int, mode: str = "DCR") -> Tensor:
    """The inverse of depth_to_space."""
    require(writer, mode in ("DCR", "CRD"), "mode DCR or CRD", repr(mode))
    fits = x.rank == 4 and block > 0 and x.shape[2] % block == x.shape[3] % block == 0
    require(writer, fits, f"four axes, with a height and width that {block} divides", x)
    batch, channels, height, width = *x.shape[:2], x.shape[2] // block, x.shape[3] // block
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    factors = (batch, channels, height, block, width, block)
    return regroup(writer, x, factors, order, (batch, channels * block**2, height, width))


def space_to_batch(
    writer: GraphWriter, x: Tensor, block: Sequence[int], before: Sequence[int], after: Sequence[int]
) -> Tensor:
    """Pad the spatial axes, then move each place within a block to a batch entry of its own."""
    _require_block(writer, x, block, before, after)
    x = pad(writer, x, (0, 0, *before), (0, 0, *after))
    counts = [size // step for size, step in zip(x.shape[2:], block, strict=True)]
    fills = math.prod(counts) * math.prod(block) == math.prod(x.shape[2:])
    require(writer, fills, f"a padded size that {list(block)} divides", list(x.shape[2:]))
    factors = (*x.shape[:2], *interleave(counts, block))
    order = (*range(3, len(factors), 2), 0, 1, *range(2, len(factors), 2))
    return regroup(writer, x, factors, order, (x.shape[0] * math.prod(block), x.shape[1], *counts))


def batch_to_space(
    writer: GraphWriter, x: Tensor, block: Sequence[int], before: Sequence[int], after: Sequence[int]
) -> Tensor:
    """The inverse of space_to_batch: `before` and `after` crop the result."""
    _require_block(writer, x, block, before, after)
    batch, rest = divmod(x.shape[0], math.prod(block))
    require(writer, rest == 0, f"a batch that {math.prod(block)} divides", x)
    rank = len(block)
    order = (rank, rank + 1, *interleave(range(rank + 2, 2 * rank + 2), range(rank)))
    spatial = [size * step for size, step in zip(x.shape[2:], block, strict=True)]
    x = regroup(writer, x, (*block, batch, *x.shape[1:]), order, (batch, x.shape[1], *spatial))
    return pad(writer, x, (0, 0, *(-crop for crop in before)), (0, 0, *(-crop for crop in after)))


def interleave(first: Sequence[int], second: Sequence[int]) -> list[int]:
    return [each for pair in zip(first, second, strict=True) for each in pair]


def _require_block(
    writer: GraphWriter, x: Tensor, block: Sequence[int], before: Sequence[int], after: Sequence[int]
) -> None:
    valid = 0 < len(block) == len(before) == len(after) == x.rank - 2
    require(
        writer,
        valid and min(block) > 0 and min(*before, *after) >= 0,
        f"a positive block size and two margins of 0 or more for each spatial axis of {x.type}",
        [list(block), list(before), list(after)],
    )
