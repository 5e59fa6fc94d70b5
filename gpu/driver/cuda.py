"""The little of NVIDIA's CUDA driver that shares GPU memory between processes.

Decode workers import this, so it needs neither NumPy nor OpenCL. A GPU is CUDA's number for it.
"""

import ctypes
import functools
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from headrace.errors import DeviceError

_PINNED = _ON_DEVICE = _AS_DESCRIPTOR = 1
_READ_AND_WRITE = 3
_SLEEP_WHILE_WAITING = 4  # FFmpeg refuses a context with any other flags
_NO_FLAGS = c_uint64(0)
_DEFAULT_STREAM = None


@functools.cache
def _driver() -> Any:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise DeviceError("NVIDIA's libcuda.so.1 is not installed") from None
    if status := driver.cuInit(0):
        raise DeviceError(f"cuInit failed with CUDA's error {status}")
    return driver


def _call(name: str, *arguments: object) -> None:
    driver = _driver()
    try:
        status = getattr(driver, name)(*arguments)
    except AttributeError:
        raise DeviceError(f"NVIDIA's driver is too old to have {name}") from None
    if status:
        text = c_char_p(b"an unknown error")
        driver.cuGetErrorString(status, byref(text))
        raise DeviceError(f"{name} failed: {(text.value or b'error %d' % status).decode()}")


def find_gpu(uuid: bytes) -> int:
    """OpenCL and CUDA list a machine's GPUs in different orders."""
    count, found = c_int(), ctypes.create_string_buffer(len(uuid))
    _call("cuDeviceGetCount", byref(count))
    for gpu in range(count.value):
        _call("cuDeviceGetUuid_v2", found, gpu)
        if found.raw == uuid:
            return gpu
    raise DeviceError("CUDA does not list this GPU")


def allocate(gpu: int, size: int) -> tuple[int, int]:
    """A descriptor of new memory, which lasts while anything refers to it, and its size after rounding up.

    This needs no CUDA context, which would take hundreds of megabytes.
    """
    properties = (c_int * 8)(_PINNED, _AS_DESCRIPTOR, _ON_DEVICE, gpu)  # CUmemAllocationProp
    granule, handle, descriptor = c_size_t(), c_uint64(), c_int()
    _call("cuMemGetAllocationGranularity", byref(granule), properties, 0)
    size += -size % granule.value
    _call("cuMemCreate", byref(handle), c_size_t(size), properties, _NO_FLAGS)
    try:
        _call("cuMemExportToShareableHandle", byref(descriptor), handle, _AS_DESCRIPTOR, _NO_FLAGS)
    finally:
        _call("cuMemRelease", handle)
    return descriptor.value, size


def enter(gpu: int) -> None:
    """Make this thread work in the GPU's primary context, as FFmpeg's decoders do."""
    _call("cuCtxSetCurrent", _primary_context(gpu))


@functools.cache
def _primary_context(gpu: int) -> c_void_p:
    """Kept until the process ends, as making one takes a good part of a second."""
    context = c_void_p()
    _call("cuDevicePrimaryCtxSetFlags_v2", gpu, _SLEEP_WHILE_WAITING)
    _call("cuDevicePrimaryCtxRetain", byref(context), gpu)
    return context


def map_memory(gpu: int, descriptor: int, size: int) -> int:
    """The address, in this process, of what `allocate` made in any."""
    handle, address, zero = c_uint64(), c_uint64(), c_size_t(0)
    _call("cuMemImportFromShareableHandle", byref(handle), c_void_p(descriptor), _AS_DESCRIPTOR)
    try:
        _call("cuMemAddressReserve", byref(address), c_size_t(size), zero, zero, _NO_FLAGS)
        _call("cuMemMap", address, c_size_t(size), zero, handle, _NO_FLAGS)
    finally:
        _call("cuMemRelease", handle)
    access = (c_int * 3)(_ON_DEVICE, gpu, _READ_AND_WRITE)  # CUmemAccessDesc
    _call("cuMemSetAccess", address, c_size_t(size), access, c_size_t(1))
    return address.value


def unmap_memory(address: int, size: int) -> None:
    _call("cuMemUnmap", c_uint64(address), c_size_t(size))
    _call("cuMemAddressFree", c_uint64(address), c_size_t(size))


def start_copy(to: int, source: int, size: int) -> None:
    """From GPU memory to an address there or on the host.

    FFmpeg fills and reuses its frames on the same stream, so a frame may be dropped straight after this.
    """
    _call("cuMemcpyAsync", c_uint64(to), c_uint64(source), c_size_t(size), _DEFAULT_STREAM)


def finish_copies() -> None:
    _call("cuStreamSynchronize", _DEFAULT_STREAM)
