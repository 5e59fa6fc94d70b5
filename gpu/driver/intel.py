"""Intel's driver for x86-64 CPUs, as pip installs it: where the OpenCL loader does not look.

Listing it would need an administrator on Windows, and the loader there ignores an administrator's variables.
But a loader only passes each call on to the driver of its first argument, so a platform's handle is enough.
"""

import ctypes
import importlib.metadata
from collections.abc import Sequence
from pathlib import Path

import pyopencl as cl

from headrace.log import get_logger

_PLATFORM = "Intel(R) OpenCL"
_LIBRARIES = ("intelocl64.dll", "libintelocl.so")
_log = get_logger(__name__)


def packaged_platforms(listed: Sequence[cl.Platform]) -> list[cl.Platform]:
    """None if it is not installed, or if the system has a copy too, since two cannot share a process."""
    if (library := _library()) is None or any(map(_is_for_cpus, listed)):
        return []
    try:
        driver = ctypes.CDLL(str(library))
    except OSError as error:
        _log.warning("driver skipped", driver=_PLATFORM, reason=str(error))
        return []
    handle = ctypes.c_void_p()
    driver.clGetPlatformIDs(1, ctypes.byref(handle), None)
    return [cl.Platform.from_int_ptr(handle.value)] if handle.value else []


def _is_for_cpus(platform: cl.Platform) -> bool:
    return platform.name == _PLATFORM and any(
        each.type & cl.device_type.CPU for each in platform.get_devices()
    )


def _library() -> Path | None:
    try:
        files = importlib.metadata.files("intel-opencl-rt") or []
    except importlib.metadata.PackageNotFoundError:
        return None
    return next((Path(each.locate()).resolve() for each in files if each.name in _LIBRARIES), None)
