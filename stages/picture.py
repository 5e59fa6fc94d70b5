"""A decoded picture, described well enough for one kernel to read any pixel format."""

from typing import Self

import attrs
import numpy as np
from numpy.typing import NDArray

from headrace.stages.layout import ColourSpace, Component, PictureLayout

__all__ = ["ColourSpace", "Component", "Picture", "PictureLayout"]


@attrs.frozen(eq=False)
class Picture:
    """Pixel bytes and their layout. The bytes may be on loan from a pool."""

    data: NDArray[np.uint8]  # one-dimensional and contiguous
    layout: PictureLayout
    # The long-lived, page-aligned shared memory that `data` is a slice of, starting at byte `offset`.
    # It is one object for as long as the memory is mapped, so a device can pin it once.
    mapping: NDArray[np.uint8] | None = attrs.field(default=None, repr=False)
    offset: int = 0

    @classmethod
    def from_rgb(cls, rgb: NDArray[np.uint8]) -> Self:
        """Wrap an array of shape (height, width, 3), copying only if it is not contiguous."""
        height, width, _ = rgb.shape
        red, green, blue = (Component(offset, width * 3, 3) for offset in range(3))
        layout = PictureLayout(width, height, (red, green, blue), "rgb", full_range=True)
        return cls(np.ascontiguousarray(rgb).reshape(-1), layout)
