"""NVIDIA's driver and decoder, played by host memory and FFmpeg's software decoders.

It is as strict as the real ones where a mistake would otherwise pass: copies arrive only when they are
waited for, a thread needs a context, and memory is mapped whole. Decode workers import this too.
"""

import ctypes
import mmap
import os
import threading
import time
from types import SimpleNamespace

import av

from headrace.gpu.driver import cuda
from headrace.stages.sources.worker.video import Video

FAILS, SECONDS_IN_SOFTWARE = "STAND_IN_FAILS", "STAND_IN_SECONDS_IN_SOFTWARE"  # environment variables
UUID = bytes(range(16))
_GRANULE, _PITCH = 2**16, 512
_CODECS = {"h264", "hevc"}
_FORMATS = {"yuv420p": "nv12", "yuv420p10le": "p010le"}


def _address(memory):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _give(reference, value):
    reference._obj.value = value


class Driver:
    """libcuda, with two GPUs. A handle is a descriptor."""

    def __init__(self):
        self._thread, self._lock = threading.local(), threading.Lock()
        self._mapped, self._copies = {}, []

    def __getattr__(self, name):
        function = object.__getattribute__(self, f"_{name}")
        return lambda *arguments: 2 if name == os.environ.get(FAILS) else function(*arguments) or 0

    def _cuGetErrorString(self, status, text):
        _give(text, b"out of memory")

    def _cuDeviceGetCount(self, count):
        _give(count, 2)

    def _cuDeviceGetUuid_v2(self, uuid, gpu):
        uuid.raw = UUID if gpu == 1 else UUID[::-1]

    def _cuDevicePrimaryCtxSetFlags_v2(self, gpu, flags):
        assert (gpu, flags) == (1, 4)

    def _cuDevicePrimaryCtxRetain(self, context, gpu):
        _give(context, 7)

    def _cuCtxSetCurrent(self, context):
        self._thread.context = context.value

    def _cuMemGetAllocationGranularity(self, granule, properties, option):
        _give(granule, _GRANULE)

    def _cuMemCreate(self, handle, size, properties, flags):
        assert size.value % _GRANULE == 0 and properties[3] == 1
        _give(handle, descriptor := os.memfd_create("stand-in"))
        os.ftruncate(descriptor, size.value)

    def _cuMemExportToShareableHandle(self, descriptor, handle, kind, flags):
        _give(descriptor, os.dup(handle.value))

    def _cuMemImportFromShareableHandle(self, handle, descriptor, kind):
        _give(handle, os.dup(descriptor.value))

    def _cuMemRelease(self, handle):
        os.close(handle.value)

    def _cuMemAddressReserve(self, address, size, alignment, wish, flags):
        reserved = mmap.mmap(-1, size.value)
        self._mapped[_address(reserved)] = reserved
        _give(address, _address(reserved))

    def _cuMemMap(self, address, size, offset, handle, flags):
        assert size.value == os.fstat(handle.value).st_size
        access, fixed = mmap.PROT_READ | mmap.PROT_WRITE, 0x10
        where = ctypes.c_void_p(address.value)
        ctypes.CDLL(None).mmap(where, size, access, mmap.MAP_SHARED | fixed, handle.value, offset)

    def _cuMemSetAccess(self, address, size, access, count):
        assert list(access) == [1, 1, 3]

    def _cuMemUnmap(self, address, size):
        with self._lock:
            assert not any(0 <= to - address.value < size.value for to, _ in self._copies)

    def _cuMemAddressFree(self, address, size):
        self._mapped.pop(address.value).close()

    def _cuMemcpyAsync(self, to, source, size, stream):
        assert self._thread.context == 7
        with self._lock:
            self._copies.append((to.value, ctypes.string_at(source.value, size.value)))

    def _cuStreamSynchronize(self, stream):
        with self._lock:
            for to, data in self._copies:
                ctypes.memmove(to, data, len(data))
            self._copies.clear()


class _FrameOnGpu:
    def __init__(self, frame):
        self._frame = frame = frame.reformat(format=_FORMATS.get(frame.format.name, frame.format.name))
        self.sw_format, self.format = frame.format, SimpleNamespace(name="cuda")
        pitch = frame.planes[0].line_size + -frame.planes[0].line_size % _PITCH
        spare_rows = 8  # as the coded height is a multiple of 16
        self._memory = bytearray(sum(pitch * (plane.height + spare_rows) for plane in frame.planes))
        self.planes, at = [], 0
        for plane in frame.planes:
            data, line = bytes(plane), plane.line_size
            for row in range(plane.height):
                self._memory[at + row * pitch : at + row * pitch + line] = data[row * line : (row + 1) * line]
            address, size = _address(self._memory) + at, pitch * plane.height
            self.planes.append(SimpleNamespace(buffer_ptr=address, buffer_size=size, line_size=pitch))
            at += size + pitch * spare_rows

    def __getattr__(self, name):
        return getattr(self._frame, name)


def install_in_worker():
    driver, real_open, real_read = Driver(), av.open, Video._read

    def open_in_software(*arguments, hwaccel=None, **settings):
        container = real_open(*arguments, **settings)
        if hwaccel and container.streams.video[0].codec_context.name not in _CODECS:
            container.close()
            raise RuntimeError("Hardware accelerated decode requested but no stream is compatible")
        return container

    def read(video, decoded):
        if video._hwaccel is None:
            time.sleep(float(os.environ.get(SECONDS_IN_SOFTWARE, 0)))
        elif video._hwaccel.is_hw_owned and decoded.frame is not None:
            decoded = decoded._replace(frame=_FrameOnGpu(decoded.frame))
        return real_read(video, decoded)

    cuda._driver, av.open, Video._read = lambda: driver, open_in_software, read
