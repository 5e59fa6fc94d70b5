"""Layers that rearrange or resample elements. Axes count as in NumPy, on the tensor as it is stored."""

from collections.abc import Sequence
from typing import Literal, Unpack

import numpy as np

from headrace.graph.builder.arguments import Bound
from headrace.graph.builder.core import Structure
from headrace.graph.builder.layer import Options, margins, pair
from headrace.graph.builder.products import Size
from headrace.graph.layers import rearrange
from headrace.graph.layers.resize import Border, Coordinates, Interpolation, Mode, Rounding, resize
from headrace.graph.op import expect
from headrace.graph.ops.pooling import value_range
from headrace.graph.tensor import Tensor

BlockOrder = Literal["DCR", "CRD"]


class Movement(Structure):
    def concatenate(self, tensors: Sequence[Tensor], axis: int, **options: Unpack[Options]) -> Tensor:
        with self._layer("concatenate", options) as layer:
            return layer.output(rearrange.concat(layer.writer, list(map(layer.real, tensors)), axis))

    def stack(self, tensors: Sequence[Tensor], axis: int, **options: Unpack[Options]) -> Tensor:
        """Join tensors of one shape along a new axis."""
        with self._layer("stack", options) as layer:
            return layer.output(rearrange.stack(layer.writer, list(map(layer.real, tensors)), axis))

    def split(
        self, x: Tensor, parts: int | Sequence[int], axis: int, **options: Unpack[Options]
    ) -> list[Tensor]:
        """That many equal parts, or parts of those sizes. The options apply to each."""
        with self._layer("split", options) as layer:
            return list(map(layer.output, rearrange.split(layer.writer, layer.real(x), parts, axis)))

    def slice(
        self, x: Tensor, begin: Sequence[int], size: Sequence[int], **options: Unpack[Options]
    ) -> Tensor:
        """The block of that size from `begin` on. A size of -1 reaches the end."""
        with self._layer("slice", options) as layer:
            x = layer.real(x)
            found = f"begin {list(begin)} and size {list(size)}"
            expect(len(begin) == len(size) == x.rank, f"a begin and a size for each axis of {x.type}", found)
            ranges = {}
            for axis, (start, count, total) in enumerate(zip(begin, size, x.shape, strict=True)):
                ranges[axis] = slice(start, total if count == -1 else start + count)
                expect(0 <= start < ranges[axis].stop <= total, f"a block inside {x.type}", found)
            return layer.output(rearrange.sliced(layer.writer, x, ranges))

    def strided_slice(
        self,
        x: Tensor,
        begin: Sequence[int | None],
        end: Sequence[int | None],
        strides: Sequence[int] | None = None,
        *,
        begin_mask: int = 0,
        end_mask: int = 0,
        shrink_mask: int = 0,
        **options: Unpack[Options],
    ) -> Tensor:
        """Python's slices of the first axes. Bit i of a mask is axis i: open that bound, or drop the axis."""
        with self._layer("strided_slice", options) as layer:
            x, steps = layer.real(x), [1] * len(begin) if strides is None else strides
            fits = len(begin) == len(end) == len(steps) <= x.rank
            expect(fits, f"as many begins, ends and strides, for axes of {x.type}", [begin, end, steps])
            masks = [begin_mask, end_mask, shrink_mask]
            expect(all(0 <= mask < 2 ** len(begin) for mask in masks), f"masks of {len(begin)} bits", masks)
            ranges, dropped = {}, []
            for axis, (start, stop, step) in enumerate(zip(begin, end, steps, strict=True)):
                start, stop = (
                    None if begin_mask >> axis & 1 else start,
                    None if end_mask >> axis & 1 else stop,
                )
                ranges[axis] = slice(start, stop, step)
                if shrink_mask >> axis & 1:
                    index, size = start or 0, x.shape[axis]
                    expect(-size <= index < size, f"an index inside axis {axis} of {x.type}", index)
                    ranges[axis] = slice(index % size, index % size + 1)
                    dropped.append(axis)
            y = rearrange.sliced(layer.writer, x, ranges)
            expect(y.type.size > 0, f"ranges that select something of {x.type}", y.type)
            return layer.output(rearrange.squeeze(layer.writer, y, dropped))

    def pad(
        self, x: Tensor, pads: Sequence[tuple[int, int]], *, value: Bound = 0, **options: Unpack[Options]
    ) -> Tensor:
        """Add (before, after) elements along each axis. `value` is a real value."""
        with self._layer("pad", options) as layer:
            x = layer.real(x)
            if x.dtype.kind != "f":
                low, high = value_range(x.dtype)
                expect(
                    low <= value <= high and value == int(value), f"a value that {x.dtype} can hold", value
                )
            before, after = [each[0] for each in pads], [each[1] for each in pads]
            return layer.output(rearrange.pad(layer.writer, x, before, after, value=value))

    def permute(self, x: Tensor, order: Sequence[int], **options: Unpack[Options]) -> Tensor:
        """Output axis i is input axis order[i]."""
        with self._layer("permute", options) as layer:
            x = layer.real(x)
            return layer.output(
                layer.writer.transpose(x, rearrange.positive_axes(layer.writer, order, x.rank))
            )

    def reshape(self, x: Tensor, sizes: Sequence[int], **options: Unpack[Options]) -> Tensor:
        """One size may be -1."""
        with self._layer("reshape", options) as layer:
            return layer.output(rearrange.reshape(layer.writer, layer.real(x), sizes))

    def flatten(self, x: Tensor, axis: int = 1, **options: Unpack[Options]) -> Tensor:
        """A matrix whose columns are the axes from `axis` on, in the order stored."""
        with self._layer("flatten", options) as layer:
            return layer.output(rearrange.flatten(layer.writer, layer.real(x), axis))

    def channel_shuffle(self, x: Tensor, groups: int, **options: Unpack[Options]) -> Tensor:
        with self._layer("channel_shuffle", options) as layer:
            return layer.output(
                rearrange.channel_shuffle(layer.writer, layer.real(x), groups, layer.channel_axis)
            )

    def depth_to_space(
        self, x: Tensor, block: int, *, mode: BlockOrder = "DCR", **options: Unpack[Options]
    ) -> Tensor:
        """Mode CRD is PyTorch's PixelShuffle."""
        with self._layer("depth_to_space", options) as layer:
            return layer.output(rearrange.depth_to_space(layer.writer, layer.planar(x), block, mode))

    def space_to_depth(self, x: Tensor, block: int, **options: Unpack[Options]) -> Tensor:
        with self._layer("space_to_depth", options) as layer:
            return layer.output(rearrange.space_to_depth(layer.writer, layer.planar(x), block))

    def reorg(self, x: Tensor, stride: int, **options: Unpack[Options]) -> Tensor:
        """Arm's name for space_to_depth. Darknet's reorg has the same shape in another order."""
        return self.space_to_depth(x, stride, **options)

    def space_to_batch(self, x: Tensor, block: Size, *, pad: Size = 0, **options: Unpack[Options]) -> Tensor:
        with self._layer("space_to_batch", options) as layer:
            sizes = pair(block, "a block"), *margins(pad, "pads")
            return layer.output(rearrange.space_to_batch(layer.writer, layer.planar(x), *sizes))

    def batch_to_space(self, x: Tensor, block: Size, *, crop: Size = 0, **options: Unpack[Options]) -> Tensor:
        """The inverse of space_to_batch. `crop` is taken from the enlarged map."""
        with self._layer("batch_to_space", options) as layer:
            sizes = pair(block, "a block"), *margins(crop, "crops")
            return layer.output(rearrange.batch_to_space(layer.writer, layer.planar(x), *sizes))

    def resize(
        self,
        x: Tensor,
        size: Size | None = None,
        *,
        scale: float | Sequence[float] | None = None,
        mode: Mode = "nearest",
        coordinates: Coordinates = "half_pixel",
        rounding: Rounding = "round_prefer_floor",
        border: Border = "edge",
        **options: Unpack[Options],
    ) -> Tensor:
        """Resize a map to (height, width), or to its size times `scale`, truncated. The names are ONNX's."""
        with self._layer("resize", options) as layer:
            x = layer.planar(x)
            expect((size is None) != (scale is None), "either a size or a scale", f"{size} and {scale}")
            if size is None:
                factors = np.ravel(np.asarray(scale, float))
                valid = len(factors) in (1, 2) and all(factor > 0 for factor in factors)
                expect(valid, "a positive scale, or one each for height and width", scale)
                size = (np.float32(factors) * np.array(x.shape[2:], np.float32)).astype(int).tolist()
            sizes = dict(zip((2, 3), pair(size, "a size"), strict=True))
            return layer.output(
                resize(layer.writer, x, sizes, Interpolation(mode, coordinates, rounding, border))
            )
