"""Where a picture's bytes lie. This needs no OpenCL, so that results can be read without it."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyopencl as cl


class DeviceMemory(Protocol):
    """Memory that a decoder writes and kernels read."""

    @property
    def buffer(self) -> "cl.Buffer": ...

    def download(self, offset: int, size: int) -> NDArray[np.uint8]:
        """A copy on the host. Blocks."""


class DeviceBytes(NamedTuple):
    """A stretch of a device's memory."""

    memory: DeviceMemory
    offset: int
    size: int

    def download(self) -> NDArray[np.uint8]:
        return self.memory.download(self.offset, self.size)


Pixels = NDArray[np.uint8] | DeviceBytes  # an array is one-dimensional and contiguous


def on_host(pixels: Pixels) -> NDArray[np.uint8]:
    """An array as it is, or a copy from the device."""
    return pixels.download() if isinstance(pixels, DeviceBytes) else pixels
