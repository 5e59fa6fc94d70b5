"""Works out how to sample a picture for a model's input, and does it in NumPy where there is no device."""

import functools
import itertools

import numpy as np
from numpy.typing import NDArray

from headrace.gpu.pictures.pixels import Pixels, on_host
from headrace.gpu.pictures.sampling import Axis, InputFormat, Sampling, Triple
from headrace.graph.tensor import Array
from headrace.stages.pictures.feed import Feed
from headrace.stages.pictures.picture import PictureLayout
from headrace.stages.pictures.transform import Transform, View, fit_into
from headrace.stages.pictures.warp import Warp

_RED_AND_BLUE_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
_FROM_RGB = {"rgb": np.eye(3), "bgr": np.eye(3)[::-1], "grey": np.tile([0.299, 0.587, 0.114], (3, 1))}


@functools.lru_cache(maxsize=1024)
def plan_row(feed: Feed, layout: PictureLayout, view: View) -> tuple[Transform, Sampling]:
    if isinstance(view, Warp):
        whole = (0, 0, *feed.size)
        transform = Transform(whole, whole, feed.size, feed.size, view)
    else:
        transform = fit_into(
            layout.upright_size, view, feed.size, feed.fit, feed.align, layout.upright_aspect
        )
    first, second, third = (component.offset for component in layout.components)
    return transform, Sampling(
        x=_axis(layout, transform, 0),
        y=_axis(layout, transform, 1),
        offsets=(first, second, third),
        sample_bytes=1 if layout.bits <= 8 else 2,
        colour=colour_matrix(layout.colour_space, layout.full_range, layout.bits, feed.channels),
        pad=feed.pad,
        gain=feed.gain,
        bias=feed.bias,
    )


@functools.lru_cache(maxsize=256)
def _stored_axis(layout: PictureLayout, upright_axis: int) -> tuple[int, bool, Triple, Triple, Triple]:
    """The length of the stored axis, whether it runs backwards, and its strides, shifts and counts."""
    turns = layout.quarter_turns % 4
    backwards = (turns in (2, 3)) != layout.mirrored if upright_axis == 0 else turns in (1, 2)
    along_rows = upright_axis == turns % 2
    size = layout.width if along_rows else layout.height
    a, b, c = (each.sample_stride if along_rows else each.row_stride for each in layout.components)
    i, j, k = (each.shift_x if along_rows else each.shift_y for each in layout.components)
    counts = ((size - 1 >> i) + 1, (size - 1 >> j) + 1, (size - 1 >> k) + 1)
    return size, backwards, (a, b, c), (i, j, k), counts


def _axis(layout: PictureLayout, transform: Transform, upright_axis: int) -> Axis:
    size, backwards, strides, shifts, counts = _stored_axis(layout, upright_axis)
    if transform.warp is None:
        step, shear = transform.scale[upright_axis], 0.0
        origin = transform.offset[upright_axis] + step / 2 - 0.5  # from pixel centre to pixel centre
        low, high = transform.region[upright_axis], transform.region[upright_axis + 2] - 1
    else:
        row, low, high = transform.warp[upright_axis], 0, size - 1
        step, shear, origin = row[upright_axis], row[1 - upright_axis], row[2]
    if backwards:
        origin, step, shear, low, high = size - 1 - origin, -step, -shear, size - 1 - high, size - 1 - low
    begin, end = transform.visible[upright_axis::2]
    return Axis(begin, end, origin, step, low, high, strides, shifts, counts, shear)


@functools.cache
def colour_matrix(space: str, full_range: bool, bits: int, channels: str) -> tuple[tuple[float, ...], ...]:
    """From (three samples, 1) to the model's channels, in levels from 0 to 255."""
    unit = 2 ** (bits - 8)
    black, luma_span, chroma_span = (
        (0, 2**bits - 1, 2**bits - 1) if full_range else (16 * unit, 219 * unit, 224 * unit)
    )
    zeros, spans, to_rgb = np.full(3, black), np.full(3, luma_span), np.eye(3)
    if space in _RED_AND_BLUE_WEIGHTS:
        red, blue = _RED_AND_BLUE_WEIGHTS[space]
        luma = np.array([red, 1 - red - blue, blue])
        to_rgb = np.linalg.inv(
            [luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)]
        )
        zeros[1:], spans[1:] = 128 * unit, chroma_span
    linear = _FROM_RGB[channels] @ to_rgb * (255 / spans)
    return tuple(map(tuple, np.column_stack([linear, -linear @ zeros]).tolist()))


def sample(pixels: Pixels, sampling: Sampling, target: InputFormat) -> Array:
    """What the preprocessing kernel writes for one row."""
    levels = (_warped if target.is_warped else _resized)(on_host(pixels), sampling, target)
    values = levels * np.array(sampling.gain, np.float32) + np.array(sampling.bias, np.float32)
    if target.dtype.kind != "f":
        values = np.clip(np.rint(values), np.iinfo(target.dtype).min, np.iinfo(target.dtype).max)
    values = values[..., : target.channels]
    return np.ascontiguousarray(values if target.channels_last else values.transpose(2, 0, 1), target.dtype)


def _resized(data: NDArray[np.uint8], sampling: Sampling, target: InputFormat) -> Array:
    x, y = sampling.x, sampling.y
    (rows, down), (columns, across) = _taps(y), _taps(x)
    samples = [
        _plane(data, sampling, each).take(rows >> y.shifts[each], 0).take(columns >> x.shifts[each], 1)
        for each in range(3)
    ]
    left, right = np.split(_levels(samples, sampling), 2, axis=1)
    upper, lower = np.split(left + (right - left) * across[:, None], 2)
    levels = np.empty((target.height, target.width, 3), np.float32)
    levels[:] = sampling.pad
    levels[y.begin : y.end, x.begin : x.end] = upper + (lower - upper) * down[:, None, None]
    return levels


def _warped(data: NDArray[np.uint8], sampling: Sampling, target: InputFormat) -> Array:
    x, y, (j, i) = sampling.x, sampling.y, np.ogrid[: target.height, : target.width]
    along, place = x.origin + i * x.step + j * x.shear, y.origin + j * y.step + i * y.shear
    levels = np.zeros((target.height, target.width, 3), np.float32)
    for right, below in itertools.product((0, 1), repeat=2):
        column, row = np.floor(along) + right, np.floor(place) + below
        columns, rows = column.clip(x.low, x.high).astype(np.intp), row.clip(y.low, y.high).astype(np.intp)
        samples = [
            _plane(data, sampling, each)[rows >> y.shifts[each], columns >> x.shifts[each]]
            for each in range(3)
        ]
        is_inside, weight = (
            (columns == column) & (rows == row),
            (1 - abs(along - column)) * (1 - abs(place - row)),
        )
        levels += weight[..., None] * np.where(is_inside[..., None], _levels(samples, sampling), sampling.pad)
    return levels


def _taps(axis: Axis) -> tuple[Array, Array]:
    """The stored position before each shown pixel, then the one after each; and the weights of the latter."""
    position = np.clip(axis.origin + np.arange(axis.begin, axis.end) * axis.step, axis.low, axis.high)
    whole = position.astype(np.intp)
    return np.concatenate([whole, np.minimum(whole + 1, axis.high)]), (position - whole).astype(np.float32)


def _plane(data: NDArray[np.uint8], sampling: Sampling, component: int) -> Array:
    x, y = sampling.x, sampling.y
    return np.ndarray(
        (y.counts[component], x.counts[component]),
        f"<u{sampling.sample_bytes}",
        data.data,
        sampling.offsets[component],
        (y.strides[component], x.strides[component]),
    )


def _levels(samples: list[Array], sampling: Sampling) -> Array:
    colour = np.array(sampling.colour, np.float32)
    exact = np.stack(samples, -1).astype(np.float32) @ colour[:, :3].T + colour[:, 3]
    return np.asarray(np.rint(np.clip(exact, 0, 255)))
