"""A decoded picture, described well enough for one kernel to read any pixel format."""

import functools
from typing import Self

import attrs
import numpy as np
from numpy.typing import NDArray

from headrace.stages.pictures.layout import ColourSpace, Component, PictureLayout

__all__ = ["ColourSpace", "Component", "Picture", "PictureLayout"]


@attrs.frozen(eq=False)
class Picture:
    """Pixel bytes and their layout. The bytes may be on loan from a pool."""

    data: NDArray[np.uint8]  # one-dimensional and contiguous
    layout: PictureLayout

    @classmethod
    def from_rgb(cls, rgb: NDArray[np.uint8]) -> Self:
        """Wrap an array of shape (height, width, 3), copying only if it is not contiguous."""
        height, width, _ = rgb.shape
        return cls(np.ascontiguousarray(rgb).reshape(-1), _rgb_layout(width, height))


@functools.lru_cache(maxsize=256)
def _rgb_layout(width: int, height: int) -> PictureLayout:
    red, green, blue = (Component(offset, width * 3, 3) for offset in range(3))
    return PictureLayout(width, height, (red, green, blue), "rgb", full_range=True)
