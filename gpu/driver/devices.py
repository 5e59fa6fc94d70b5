"""Finds OpenCL devices and chooses one."""

import ctypes
import functools
import os
import re
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import pyopencl as cl

from headrace.cores import limit_pocl_threads
from headrace.errors import DeviceError, UsageError
from headrace.gpu.driver.intel import packaged_platforms
from headrace.gpu.driver.limits import Limits
from headrace.log import get_logger

_NVIDIA_LIBRARY = "libnvidia-opencl.so.1"
_POCL = "Portable Computing Language"
_PACKAGED_POCL = "3.0-rc2"  # the `cpu` extra's
_NO_DEVICE = (
    "No OpenCL device was found. Install the driver for your hardware: intel-opencl-icd (Intel GPUs), "
    "mesa-opencl-icd or rocm-opencl-runtime (AMD), NVIDIA's display driver, or pocl-opencl-icd (any CPU; "
    'on x86-64, under Linux or Windows, also: pip install "headrace[cpu]").'
)
_RUSTICL_IS_OFF = (
    "Mesa's rusticl is installed but offers no GPU until RUSTICL_ENABLE names the GPU's driver, such as "
    "RUSTICL_ENABLE=radeonsi (AMD), panfrost (Mali) or iris (Intel)."
)
_NVIDIA_IN_WSL = "NVIDIA has no OpenCL driver for WSL: use its GPUs from Windows itself, or from Linux."
_WSL_CUDA = Path("/usr/lib/wsl/lib/libcuda.so.1")
_RENDER_NODES = Path("/dev/dri")
_LEAST_VERSION = (1, 2)
_FORKED = (
    "This process was forked from one that had already started OpenCL, and no driver survives a fork. "
    "Start it with multiprocessing's 'spawn' or 'forkserver' method, or let the parent do no more than "
    "headrace.load(), and run the model only after the fork in each worker."
)

_log = get_logger(__name__)
_lock = threading.RLock()
_owner: int | None = None  # the process that started the drivers


@attrs.frozen(eq=False)
class Device:
    index: int
    cl_device: cl.Device

    @functools.cached_property
    def limits(self) -> Limits:
        return Limits.of(self.cl_device)

    @property
    def name(self) -> str:
        return self.cl_device.name.strip()

    @property
    def driver(self) -> str:
        return f"{self.cl_device.platform.name.strip()} {self.cl_device.driver_version.strip()}"

    @property
    def is_gpu(self) -> bool:
        return bool(self.cl_device.type & cl.device_type.GPU)

    @property
    def is_outdated(self) -> bool:
        return _version(self.cl_device) < _LEAST_VERSION

    @property
    def is_pocl(self) -> bool:
        return self.driver.startswith(_POCL)

    @property
    def context(self) -> cl.Context:
        with _lock:
            return _context(self)

    @staticmethod
    def check_process() -> None:
        """In a forked child, a call to the driver would wait for ever for threads that are gone."""
        if _owner not in (None, os.getpid()):
            raise DeviceError(_FORKED)

    def new_queue(self, profile: bool = False) -> cl.CommandQueue:
        properties: Any = cl.command_queue_properties.PROFILING_ENABLE if profile else 0
        return cl.CommandQueue(self.context, self.cl_device, properties)


@functools.cache
def _context(device: Device) -> cl.Context:
    try:
        return cl.Context([device.cl_device])
    except cl.Error as error:
        raise DeviceError(
            f"Cannot open {device.name} ({error}). Check its driver, or choose another."
        ) from None


def list_devices() -> tuple[Device, ...]:
    """Every usable device, the best first."""
    global _owner
    Device.check_process()
    _owner = os.getpid()
    with _lock:
        return _discover()


def require_devices() -> tuple[Device, ...]:
    if devices := list_devices():
        return devices
    raise DeviceError(" ".join([_NO_DEVICE, *advice()]))


def advice() -> list[str]:
    """Why a GPU that this machine seems to have is of no use, if none is."""
    if any(device.is_gpu and not device.is_outdated for device in list_devices()):
        return []
    has_rusticl = any(platform.name == "rusticl" for platform in _listed_platforms())
    reasons = {_RUSTICL_IS_OFF: has_rusticl and _RENDER_NODES.exists(), _NVIDIA_IN_WSL: _WSL_CUDA.exists()}
    return [reason for reason, applies in reasons.items() if applies]


def select_device(wanted: str | int | None = None) -> Device:
    """A device by its index, by part of its name, by 'gpu' or 'cpu', or else the best one."""
    devices = require_devices()
    text = "0" if wanted is None or wanted == "auto" else str(wanted).strip().casefold()
    for device in devices:
        if text.isdecimal():
            matches = int(text) == device.index
        elif text in ("gpu", "cpu"):
            matches = device.is_gpu == (text == "gpu")
        else:
            matches = text in f"{device.name} {device.driver}".casefold()
        if matches:
            _announce(device)
            return device
    known = "; ".join(f"{device.index}: {device.name}" for device in devices)
    raise UsageError(
        " ".join([f"No device matches {wanted!r}. Choose one by index or name: {known}.", *advice()])
    )


def select_devices(wanted: str | Sequence[str | int]) -> list[Device]:
    """Every device for "all", or else one for each name in the list."""
    names = [device.index for device in _once_each(require_devices())] if wanted == "all" else wanted
    devices = list(map(select_device, names))
    if not devices or len(set(devices)) < len(devices):
        raise UsageError(
            f"device is {wanted!r}, which names {'a device twice' if devices else 'none'}. "
            "List each once, by its index in `headrace devices`, or pass 'all'."
        )
    return devices


def _once_each(devices: Sequence[Device]) -> list[Device]:
    """Several drivers may offer the same CPU. The best of them has it."""
    cpus = [each for each in devices if each.cl_device.type & cl.device_type.CPU]
    return [each for each in devices if each not in cpus or each.driver == cpus[0].driver]


@functools.cache
def _announce(device: Device) -> None:
    _log.info("device", name=device.name, kind="GPU" if device.is_gpu else "CPU", driver=device.driver)
    for reason in advice():
        _log.warning("no GPU in use", reason=reason)


@functools.cache
def _discover() -> tuple[Device, ...]:
    limit_pocl_threads()
    listed = _platforms()
    found = [
        device
        for platform in [*listed, *packaged_platforms(listed)]
        for device in _devices_of(platform)
        if device.available and device.compiler_available and _knows_this_cpu(device)
    ]
    return tuple(Device(index, each) for index, each in enumerate(sorted(found, key=_merit, reverse=True)))


def _knows_this_cpu(device: cl.Device) -> bool:
    """The packaged PoCL offers CPUs that are newer than its compiler, such as Zen 5, and builds nothing."""
    if device.driver_version != _PACKAGED_POCL:
        return True
    try:
        cl.Program(cl.Context([device]), "kernel void nothing() {}").build()
    except cl.Error as error:
        _log.debug("driver skipped", driver=_POCL, reason=str(error))
        return False
    return True


def _merit(device: cl.Device) -> tuple[bool, bool, bool, bool, bool, int, str]:
    """Mesa's Clover stops at OpenCL 1.1, and its llvmpipe uses a CPU as a slow GPU.

    Of the drivers for a CPU, PoCL compiles our kernels in a quarter of the time that Intel's needs.
    """
    is_gpu = bool(device.type & cl.device_type.GPU)
    is_discrete = is_gpu and not device.host_unified_memory
    is_native = not device.name.startswith("llvmpipe")
    is_current = _version(device) >= _LEAST_VERSION
    is_pocl_cpu = not is_gpu and device.platform.name == _POCL
    return (
        is_current,
        is_native,
        is_gpu,
        is_discrete,
        is_pocl_cpu,
        device.max_compute_units,
        device.driver_version,
    )


def _version(device: cl.Device) -> tuple[int, ...]:
    """The standard has it reported as "OpenCL major.minor anything"."""
    return tuple(map(int, re.findall(r"\d+", device.version)[:2]))


def _devices_of(platform: cl.Platform) -> list[cl.Device]:
    try:
        return list(platform.get_devices())
    except cl.Error as error:
        _log.warning("driver skipped", driver=platform.name, reason=str(error))
        return []


def _platforms() -> list[cl.Platform]:
    """GPU containers often have NVIDIA's driver but not the file that tells the ICD loader about it."""
    entries = sorted(Path("/etc/OpenCL/vendors").glob("*.icd"))
    if "OCL_ICD_VENDORS" in os.environ or not _has_unlisted_nvidia_driver(entries):
        return _listed_platforms()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nvidia.icd").write_text(_NVIDIA_LIBRARY)
        for entry in entries:
            Path(folder, entry.name).symlink_to(entry)
        os.environ["OCL_ICD_VENDORS"] = folder
        try:
            return _listed_platforms()  # the loader reads the folder once, now
        finally:
            del os.environ["OCL_ICD_VENDORS"]


def _has_unlisted_nvidia_driver(entries: list[Path]) -> bool:
    if sys.platform != "linux" or any("nvidia" in entry.name for entry in entries):
        return False
    try:
        ctypes.CDLL(_NVIDIA_LIBRARY)
    except OSError:
        return False
    return True


def _listed_platforms() -> list[cl.Platform]:
    try:
        return list(cl.get_platforms())
    except cl.LogicError:  # the loader's way to say that there are none
        return []
