"""Pins memory that others allocated, so that a GPU fetches from it without a copy on the host."""

import ctypes
import threading
import weakref
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from headrace.gpu.driver.devices import Device
from headrace.log import get_logger

_MOST_BYTES = 2**32
_SHARE_OF_DEVICE = 8  # a driver may set as much aside on the device

_log = get_logger(__name__)
_lock = threading.Lock()
_pins: dict[int, tuple[Device, int]] = {}  # with its size, by the id of each array


def pin(device: Device, memory: NDArray[np.uint8]) -> None:
    """For as long as the array or a view of it lives. Blocks, and nobody may write to it meanwhile.

    Past the limit it stays as it is, and uploads from it take the slower way through a staging area.
    """
    limit = min(_MOST_BYTES, device.cl_device.global_mem_size // _SHARE_OF_DEVICE)
    with _lock:
        if id(memory) in _pins or memory.size + sum(size for _, size in list(_pins.values())) > limit:
            return
        assert memory.base is not None
        twin = np.frombuffer(memory.base, np.uint8)
        access: Any = cl.map_flags.WRITE
        try:
            queue = device.new_queue()
            buffer = cl.Buffer(
                device.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=twin
            )
            mapped, _ = cl.enqueue_map_buffer(queue, buffer, access, 0, twin.shape, twin.dtype)
        except cl.Error as error:
            _log.warning("frames will be copied before upload", reason=str(error))
            return
        _pins[id(memory)] = device, memory.size
        weakref.finalize(memory, _forget, id(memory), buffer, mapped).atexit = False


def is_pinned(device: Device, view: NDArray[np.uint8]) -> bool:
    entry = _pins.get(id(view.base))
    return entry is not None and entry[0] is device


def address_of(writable: NDArray[np.uint8]) -> int:
    """Several times sooner than NumPy tells it."""
    return ctypes.addressof(ctypes.c_char.from_buffer(writable))  # type: ignore[arg-type]


def _forget(key: int, buffer: cl.Buffer, mapped: Any) -> None:
    del _pins[key]

    def unmap() -> None:  # which reads the memory, so it must outlive the command
        mapped.base.release().wait()
        buffer.release()

    # A daemon thread that comes back from PyOpenCL while Python exits aborts the process.
    threading.Thread(target=unmap, name="headrace unpin", daemon=False).start()
