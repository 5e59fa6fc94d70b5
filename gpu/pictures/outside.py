"""GPU memory that another process writes through CUDA, and that our kernels read."""

import functools
import os
import weakref

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from headrace.errors import DeviceError
from headrace.gpu.driver import cuda, direct
from headrace.gpu.driver.devices import Device
from headrace.gpu.pictures.pixels import DeviceBytes


def cuda_number(device: Device) -> int | None:
    """CUDA's number for the device, or None if CUDA does not know it."""
    try:
        uuid = direct.uuid_of(device) if "NVIDIA" in device.cl_device.platform.vendor else None
        return None if uuid is None else cuda.find_gpu(uuid)
    except DeviceError:
        return None


class OutsideMemory:
    """Making one blocks, and raises DeviceError where the drivers cannot share memory or have none left.

    The writer finishes a stretch before it names it, and leaves it alone until it is given back. OpenCL's
    acquire and release are not used: they hand over a whole buffer, and both sides use this one at once.
    """

    def __init__(self, device: Device, gpu: int, size: int) -> None:
        self.descriptor, self.size = cuda.allocate(gpu, size)
        self.close = weakref.finalize(self, os.close, self.descriptor)
        self.buffer = direct.import_memory(device, self.descriptor, self.size)
        self._queue = _download_queue(device)

    def part(self, offset: int, size: int) -> DeviceBytes:
        return DeviceBytes(self, offset, size)

    def download(self, offset: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        cl.enqueue_copy(self._queue, data, self.buffer, src_offset=offset)
        return data


@functools.cache
def _download_queue(device: Device) -> cl.CommandQueue:
    return device.new_queue()
