"""Operators that only move or make elements. They work on quantised tensors as stored."""

import functools
import math
from collections.abc import Callable

import numpy as np
from tflite import MirrorPadMode

from headrace.graph.importers.tflite.call import Call, Converter
from headrace.graph.layers import activations, indexing, rearrange
from headrace.graph.op import expect
from headrace.graph.tensor import Tensor


def _reshape(call: Call) -> Tensor:
    if call.has(1) and call.stored(1).rank == 1:
        shape = call.integers(1)
    else:
        shape = call.option("NewShape") or []
        shape = [] if shape == [0] else shape  # how old converters wrote a scalar's shape
    return rearrange.reshape(call.writer, call.stored(), shape)


def _transpose(call: Call) -> Tensor:
    x = call.stored()
    return call.writer.transpose(x, rearrange.positive_axes(call.writer, call.integers(1, x.rank), x.rank))


def _concatenate(call: Call) -> Tensor:
    parts = [call.finish(part) for part in call.all_real()]  # each may have a scale of its own
    expect(call.option("FusedActivationFunction") == 0, "no fused activation", "one")
    return rearrange.concat(call.writer, parts, call.option("Axis"))


def _pack(call: Call) -> Tensor:
    return rearrange.stack(call.writer, [call.finish(part) for part in call.all_real()], call.option("Axis"))


def _unpack(call: Call) -> list[Tensor]:
    x = call.stored()
    count = x.shape[rearrange.positive_axis(call.writer, call.option("Axis"), x.rank)]
    expect(count == len(call.operator.outputs), f"{count} outputs", len(call.operator.outputs))
    return rearrange.unstack(call.writer, x, call.option("Axis"))


def _split(call: Call) -> list[Tensor]:
    return rearrange.split(call.writer, call.stored(1), len(call.operator.outputs), call.integer(0))


def _split_by_sizes(call: Call) -> list[Tensor]:
    x, sizes = call.stored(), call.integers(1, len(call.operator.outputs))
    axis = rearrange.positive_axis(call.writer, call.integer(2), x.rank)
    rest = x.shape[axis] - sum(size for size in sizes if size != -1)
    return rearrange.split(call.writer, x, [rest if size == -1 else size for size in sizes], axis)


def _slice(call: Call) -> Tensor:
    x = call.stored()
    slices = {}
    for axis, (start, count) in enumerate(
        zip(call.integers(1, x.rank), call.integers(2, x.rank), strict=True)
    ):
        stop = x.shape[axis] if count == -1 else start + count
        expect(0 <= start <= stop <= x.shape[axis], f"a range inside axis {axis} of {x.type}", [start, stop])
        slices[axis] = slice(start, stop)
    return rearrange.sliced(call.writer, x, slices)


def _strided_slice(call: Call) -> Tensor:
    writer, x, begins = call.writer, call.stored(), call.integers(1)
    ends, steps = call.integers(2, len(begins)), call.integers(3, len(begins))

    def flagged(mask: str) -> set[int]:
        return {place for place in range(len(begins)) if call.option(f"{mask}Mask") >> place & 1}

    ellipsis = flagged("Ellipsis")
    added = flagged("NewAxis") - ellipsis
    skipped = x.rank - (len(begins) - len(added) - len(ellipsis))
    expect(len(ellipsis) <= 1 and skipped >= 0, f"at most one range per axis of {x.type}", begins)
    axes = {
        place: place + (skipped - 1) * any(place > each for each in ellipsis) for place in range(len(begins))
    }
    x = rearrange.unsqueeze(writer, x, [axes[place] for place in added])
    slices, dropped = {}, []
    for place in axes.keys() - ellipsis - added:
        axis, begin = axes[place], None if place in flagged("Begin") else begins[place]
        if place in flagged("ShrinkAxis"):
            index = begin or 0
            expect(-x.shape[axis] <= index < x.shape[axis], f"an index into axis {axis} of {x.type}", index)
            slices[axis] = slice(index, index + 1 or None)
            dropped.append(axis)
        elif call.option("Offset"):
            start = slice(begin, None, steps[place] or 1).indices(x.shape[axis])[0]
            end = None if place in flagged("End") or start + ends[place] < 0 else start + ends[place]
            slices[axis] = slice(start, end, steps[place])
        else:
            slices[axis] = slice(begin, None if place in flagged("End") else ends[place], steps[place])
    return rearrange.squeeze(writer, rearrange.sliced(writer, x, slices), dropped)


def _reverse(call: Call) -> Tensor:
    return rearrange.sliced(
        call.writer, call.stored(), dict.fromkeys(call.integers(1), slice(None, None, -1))
    )


def _margins(call: Call, index: int, axes: int) -> tuple[list[int], list[int]]:
    pairs = call.integers(index, 2 * axes)
    expect(min(pairs, default=0) >= 0, "margins that are not negative", pairs)
    return pairs[::2], pairs[1::2]


def _pad(call: Call) -> Tensor:
    x, value = call.stored(), None
    if call.has(2):
        fill = call.stored(2)
        expect(fill.value is not None and fill.type.size == 1, "one constant to pad with", fill.type)
        expect(fill.dtype == x.dtype, f"a {x.dtype} to pad with", fill.type)
        value = np.asarray(fill.value).item()
    return rearrange.pad(call.writer, x, *_margins(call, 1, x.rank), value=value)


def _mirror_pad(call: Call) -> Tensor:
    x, mode = call.stored(), call.option("Mode")
    expect(mode in (MirrorPadMode.REFLECT, MirrorPadMode.SYMMETRIC), "a known mode", f"number {mode}")
    before, after = _margins(call, 1, x.rank)
    return rearrange.pad(call.writer, x, before, after, "symmetric" if mode else "reflect")


def _by_depth(layer: Callable[..., Tensor], call: Call) -> Tensor:
    x = rearrange.channels_first(call.writer, call.stored())
    return rearrange.channels_last(call.writer, layer(call.writer, x, call.option("BlockSize")))


def _by_batch(layer: Callable[..., Tensor], call: Call) -> Tensor:
    x, block = rearrange.channels_first(call.writer, call.stored()), call.integers(1)
    return rearrange.channels_last(call.writer, layer(call.writer, x, block, *_margins(call, 2, len(block))))


def _zeros_like(call: Call) -> Tensor:
    x = call.real()
    return rearrange.broadcast(call.writer, call.writer.constant(0, x.dtype), x.shape)


def _range(call: Call) -> Tensor:
    writer, (start, limit, step) = call.writer, map(call.number, range(3))
    expect(step != 0 and (limit - start) / step >= 0, "a step that leads to the limit", step)
    places = writer.cast(indexing.positions(writer, math.ceil((limit - start) / step)), call.stored().dtype)
    return activations.linear(writer, places, step, start)


def _one_hot(call: Call) -> Tensor:
    writer, indices, depth = call.writer, call.stored(), call.integer(1)
    axis = rearrange.positive_axis(writer, call.option("Axis"), indices.rank + 1)
    classes = writer.cast(indexing.positions(writer, depth, indices.rank - axis), indices.dtype)
    hot = writer.map("equal", rearrange.unsqueeze(writer, indices, [axis]), classes)
    return writer.map("where", hot, call.stored(2), call.stored(3))


CONVERTERS: dict[str, Converter] = {
    "BATCH_TO_SPACE_ND": functools.partial(_by_batch, rearrange.batch_to_space),
    "BROADCAST_TO": lambda call: rearrange.broadcast(call.writer, call.stored(), call.integers(1)),
    "CONCATENATION": _concatenate,
    "DENSIFY": Call.stored,  # the reader has expanded it
    "DEPTH_TO_SPACE": functools.partial(_by_depth, rearrange.depth_to_space),
    "EXPAND_DIMS": lambda call: rearrange.unsqueeze(call.writer, call.stored(), [call.integer(1)]),
    "FILL": lambda call: rearrange.broadcast(call.writer, call.stored(1), call.integers(0)),
    "MIRROR_PAD": _mirror_pad,
    "ONE_HOT": _one_hot,
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "RANGE": _range,
    "RANK": lambda call: call.writer.constant(call.stored().rank, np.int32),
    "RESHAPE": _reshape,
    "REVERSE_V2": _reverse,
    "SHAPE": lambda call: call.writer.cast(
        call.writer.constant(call.stored().shape, np.int64), call.output_type().dtype
    ),
    "SLICE": _slice,
    "SPACE_TO_BATCH_ND": functools.partial(_by_batch, rearrange.space_to_batch),
    "SPACE_TO_DEPTH": functools.partial(_by_depth, rearrange.space_to_depth),
    "SPLIT": _split,
    "SPLIT_V": _split_by_sizes,
    "SQUEEZE": lambda call: rearrange.squeeze(call.writer, call.stored(), call.option("SqueezeDims") or None),
    "STRIDED_SLICE": _strided_slice,
    "TILE": lambda call: rearrange.tile(call.writer, call.stored(), call.integers(1)),
    "TRANSPOSE": _transpose,
    "UNPACK": _unpack,
    "ZEROS_LIKE": _zeros_like,
}
