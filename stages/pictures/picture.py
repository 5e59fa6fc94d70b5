"""A decoded picture, described well enough for one kernel to read any pixel format."""

import functools
from typing import Self

import attrs
import numpy as np
from numpy.typing import NDArray

from headrace.gpu.pictures.pixels import DeviceBytes, Pixels
from headrace.stages.pictures.layout import ColourSpace, Component, PictureLayout

__all__ = ["ColourSpace", "Component", "Picture", "PictureLayout"]


@attrs.frozen(eq=False)
class Picture:
    """Pixel bytes and their layout. The bytes may be on loan from a pool, on the host or on a device."""

    data: Pixels
    layout: PictureLayout

    @classmethod
    def from_rgb(cls, rgb: NDArray[np.uint8]) -> Self:
        """Wrap an array of shape (height, width, 3), copying only if it is not contiguous."""
        height, width, _ = rgb.shape
        return cls(np.ascontiguousarray(rgb).reshape(-1), _rgb_layout(width, height))

    def detached(self) -> "Picture":
        """The same picture on the host, in bytes of its own, which outlive the loan."""
        data = self.data
        return Picture(data.download() if isinstance(data, DeviceBytes) else data.copy(), self.layout)


@functools.lru_cache(maxsize=256)
def _rgb_layout(width: int, height: int) -> PictureLayout:
    red, green, blue = (Component(offset, width * 3, 3) for offset in range(3))
    return PictureLayout(width, height, (red, green, blue), "rgb", full_range=True)
