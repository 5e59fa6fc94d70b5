"""The OpenCL calls that PyOpenCL lacks, or makes at too high a price, through the loader that it uses."""

import ctypes
import functools
import os
import struct
from collections.abc import Iterable, Sequence
from ctypes import byref, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

import pyopencl as cl

from headrace.errors import DeviceError
from headrace.gpu.driver.devices import Device
from headrace.system import native

_DEVICE_UUID = 0x106A
_OPAQUE_DESCRIPTOR = 0x2060
_DEVICE_LIST, _END = 0x2051, 0
_GRID = struct.Struct("9N")

_Sizes = tuple[int, ...]
Grid = tuple[_Sizes, _Sizes, _Sizes | None]  # its size, group and offset


def write(queue: cl.CommandQueue, buffer: cl.Buffer, offset: int, address: int, size: int) -> None:
    """Start a copy from pinned memory, which the caller keeps alive until the queue has passed it.

    PyOpenCL would make an event and give up the GIL, and getting that back can take milliseconds.
    """
    status = _write()(queue.int_ptr, buffer.int_ptr, False, offset, size, address, 0, None, None)
    if status:
        raise DeviceError(f"An upload failed with OpenCL's error {status}. Try a smaller batch.")


def set_int(kernel: cl.Kernel, index: int, value: int) -> None:
    """PyOpenCL finds out that an argument is a number by throwing C++ exceptions, which are slow."""
    number = c_int32(value)
    size = c_size_t(ctypes.sizeof(number))
    if status := _loader().clSetKernelArg(c_void_p(kernel.int_ptr), index, size, byref(number)):
        raise DeviceError(f"Setting a kernel's argument failed with OpenCL's error {status}.")


def packed(grids: Iterable[Grid]) -> bytes:
    """For `Launches.enqueue`."""
    return b"".join(
        _GRID.pack(*_whole(size), *_whole(group), *_whole(offset or ())) for size, group, offset in grids
    )


def _whole(sizes: _Sizes) -> _Sizes:
    return (*sizes, 0, 0, 0)[:3]


class Launches:
    """Kernels that are enqueued without events, which would take a quarter of the time on NVIDIA's driver.

    The caller keeps the queue and the kernels alive.
    """

    def __init__(self, queue: cl.CommandQueue, kernels: Sequence[cl.Kernel], grids: Sequence[Grid]) -> None:
        """Later grids have the same axes as these, and an offset where these have one."""
        self._grids = ctypes.create_string_buffer(_GRID.size * len(kernels))
        self._arguments = []
        for place, (kernel, (axes, _, has_offset)) in enumerate(zip(kernels, grids, strict=True)):
            size, group, offset = (
                byref(self._grids, _GRID.size * (3 * place + each) // 3) for each in range(3)
            )
            handles, grid = (
                (c_void_p(queue.int_ptr), c_void_p(kernel.int_ptr)),
                (has_offset and offset, size, group),
            )
            self._arguments.append((*handles, len(axes), *grid, 0, None, None))

    def enqueue(self, grids: bytes) -> None:
        self._grids.raw, enqueue = grids, _loader().clEnqueueNDRangeKernel
        for arguments in self._arguments:
            if status := enqueue(*arguments):
                raise DeviceError(f"A launch failed with OpenCL's error {status}. Try a smaller batch.")


def uuid_of(device: Device) -> bytes | None:
    """The name by which other APIs know the device, if its driver tells."""
    uuid = ctypes.create_string_buffer(16)
    handle = c_void_p(device.cl_device.int_ptr)
    status = _loader().clGetDeviceInfo(handle, _DEVICE_UUID, c_size_t(len(uuid)), uuid, None)
    return None if status else uuid.raw


def import_memory(device: Device, descriptor: int, size: int) -> cl.Buffer:
    """A buffer over memory that another API has exported. The descriptor stays the caller's."""
    if "cl_khr_external_memory_opaque_fd" not in device.cl_device.extensions.split():
        raise DeviceError("the OpenCL driver lacks cl_khr_external_memory_opaque_fd")
    create = ctypes.CDLL(cl._cl.__file__).clCreateBufferWithProperties
    create.restype = c_void_p
    given, status = os.dup(descriptor), c_int32()  # the driver owns a descriptor that it has imported
    properties = (c_uint64 * 6)(_OPAQUE_DESCRIPTOR, given, _DEVICE_LIST, device.cl_device.int_ptr, _END, _END)
    context, flags = c_void_p(device.context.int_ptr), c_uint64(cl.mem_flags.READ_WRITE)
    handle = create(context, properties, flags, c_size_t(size), None, byref(status))
    if status.value:
        os.close(given)
        raise DeviceError(f"importing memory failed with OpenCL's error {status.value}")
    buffer: Any = cl.Buffer.from_int_ptr(handle, retain=False)
    assert isinstance(buffer, cl.Buffer)
    return buffer


@functools.cache
def _loader() -> ctypes.PyDLL:
    """Its calls keep the GIL."""
    return ctypes.PyDLL(native.library_with("clEnqueueNDRangeKernel", cl._cl.__file__))


@functools.cache
def _write() -> Any:
    function = _loader().clEnqueueWriteBuffer
    function.argtypes = [*[c_void_p] * 2, c_uint32, c_size_t, c_size_t, c_void_p, c_uint32, *[c_void_p] * 2]
    return function
