"""How to read a picture's bytes into one row of a model's input: the preprocessing kernel's job sheet."""

import functools
import struct
from typing import Any

import attrs
import numpy as np

Triple = tuple[int, int, int]


@attrs.frozen
class InputFormat:
    """One row of a model's input."""

    width: int
    height: int
    channels: int  # 1 or 3
    channels_last: bool
    dtype: np.dtype[Any]  # integers are rounded and saturate
    is_warped: bool = False  # its rows may lie at any angle in their pictures, which takes a slower kernel


@attrs.frozen
class Axis:
    """One axis of the input, and the axis of the stored picture that runs along it.

    Input pixel i, from `begin` up to `end`, shows stored position origin + i * step, held between
    `low` and `high`. Subsampled components repeat their samples, as FFmpeg's default conversion does.
    A warped row adds j * shear, for pixel j of the other axis, and shows padding beyond `low` and `high`.
    """

    begin: int
    end: int
    origin: float
    step: float
    low: int
    high: int
    strides: Triple  # bytes from sample to sample, for each component
    shifts: Triple  # log2 of the subsampling
    counts: Triple  # samples
    shear: float = 0.0

    def pack(self) -> bytes:
        floats = self.origin, self.step, self.shear, self.low, self.high
        return struct.pack(
            "=2i5f9i", self.begin, self.end, *floats, *self.strides, *self.shifts, *self.counts
        )


@attrs.frozen
class Sampling:
    """Channel c of a stored pixel is colour[c] . (three samples, 1), rounded to a level from 0 to 255.

    Those levels are resized, padded with pad[c], and become level * gain[c] + bias[c].
    """

    x: Axis
    y: Axis
    offsets: Triple
    sample_bytes: int  # 1, or 2 for little-endian words
    colour: tuple[tuple[float, ...], ...]  # 3 x 4
    pad: tuple[float, ...]
    gain: tuple[float, ...]
    bias: tuple[float, ...]

    @functools.cached_property
    def extent(self) -> int:
        """How many bytes the picture must have."""
        x, y = self.x, self.y
        return self.sample_bytes + _last_sample(self.offsets, x.strides, x.counts, y.strides, y.counts)

    @functools.cached_property
    def packed(self) -> bytes:
        """The kernel's struct Sampling."""
        floats = sum(self.colour, ()) + self.pad + self.gain + self.bias
        return (
            self.x.pack() + self.y.pack() + struct.pack("=4i21f", *self.offsets, self.sample_bytes, *floats)
        )


@functools.lru_cache(maxsize=256)  # every crop has a Sampling of its own
def _last_sample(offsets: Triple, across: Triple, columns: Triple, down: Triple, rows: Triple) -> int:
    return max(offsets[i] + across[i] * (columns[i] - 1) + down[i] * (rows[i] - 1) for i in range(3))
