"""Frames that NVIDIA's decoder has left on the GPU, and the pipeline's memory there that they go into."""

import ctypes
from typing import NamedTuple

from headrace.gpu.driver import cuda
from headrace.stages.pictures.layout import PictureLayout


class GpuPlanes(NamedTuple):
    """A frame's planes, in `size` bytes of GPU memory that `layout` describes."""

    layout: PictureLayout
    size: int
    gpu: int
    address: int
    owner: object  # the frame

    def copy_into(self, block: memoryview) -> None:
        """To the host, for a pipeline that cannot share the GPU's memory."""
        cuda.start_copy(ctypes.addressof(ctypes.c_char.from_buffer(block)), self.address, self.size)
        cuda.finish_copies()


class GpuMemory:
    def __init__(self, gpu: int, descriptor: int, size: int) -> None:
        self._address, self._size = cuda.map_memory(gpu, descriptor, size), size
        self._is_copying = False

    def start_copy(self, planes: GpuPlanes, offset: int) -> None:
        self._is_copying = True
        cuda.start_copy(self._address + offset, planes.address, planes.size)

    def finish_copies(self) -> None:
        """OpenCL knows nothing of them, so the pipeline may hear of a frame only after this."""
        if self._is_copying:
            self._is_copying = False
            cuda.finish_copies()

    def close(self) -> None:
        self.finish_copies()
        cuda.unmap_memory(self._address, self._size)
