"""Which decoder each of a stream's jobs gets: the cores, or the hardware that `hwaccel` names."""

import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from headrace.stages.sources.pool.balance import Balance, Seat
from headrace.stages.sources.pool.memory import AnySlab, Slabs
from headrace.stages.sources.source import Source
from headrace.stages.sources.worker.messages import Opened

if TYPE_CHECKING:
    from headrace.gpu.driver.devices import Device

_FRAMES_WORTH_A_NEW_JOB = 100
_GPU_BYTES_FOR_EACH_WORKER, _MOST_WORKERS = 2**33, 8  # each takes a CUDA context of hundreds of megabytes


class Hardware:
    """The decoders of the NVIDIA GPU that runs a pipeline's models, if one does."""

    def __init__(self) -> None:
        self.device: Device | None = None
        self.slabs, self.balance = Slabs(self._allocate), Balance()

    @functools.cached_property
    def gpu(self) -> int | None:
        """CUDA's number for it."""
        if self.device is None:
            return None
        from headrace.gpu.pictures import outside  # only a device needs pyopencl

        return outside.cuda_number(self.device)

    @property
    def most_workers(self) -> int:
        """That decode on it."""
        assert self.device is not None
        return min(max(self.device.cl_device.global_mem_size // _GPU_BYTES_FOR_EACH_WORKER, 1), _MOST_WORKERS)

    def _allocate(self, size: int) -> AnySlab:
        from headrace.gpu.pictures.outside import OutsideMemory

        assert self.device is not None and self.gpu is not None
        return OutsideMemory(self.device, self.gpu, size)


class DecoderChoice(NamedTuple):
    hwaccel: str | None
    gpu: int | None  # on which the frames stay
    share_on_cores: float = 1.0  # of the open streams, as far as this one can tell


class Chooser:
    """One stream's."""

    def __init__(self, source: Source, hardware: Hardware) -> None:
        self._source, self._hardware = source, hardware
        self._is_auto = source.hwaccel == "auto"
        self._seat = Seat(on_gpu=None if self._is_auto else True, uses_many_cores=not source.is_live)
        self._resumes_quickly = False

    @contextlib.contextmanager
    def job(self) -> Iterator[DecoderChoice]:
        """Its body is cut short, without an error, if the stream should go on with another decoder."""
        hwaccel, balance = self._source.hwaccel, self._hardware.balance
        if hwaccel not in ("auto", "cuda") or self._hardware.gpu is None:
            yield DecoderChoice(None if self._is_auto else hwaccel, None)
            return
        with balance.seated(self._seat):
            if self._seat.on_gpu:
                yield DecoderChoice(hwaccel, self._hardware.gpu)
            else:
                yield DecoderChoice(None, None, 1 - balance.gpu_share if self._seat.suits_gpu else 1.0)

    def opened(self, opened: Opened) -> None:
        source, seat = self._source, self._seat
        seat.total = None if source.loop else opened.total
        self._resumes_quickly = opened.resumes_quickly
        is_long_file = (
            source.kind == "file" and opened.is_recording and seat.frames_left > _FRAMES_WORTH_A_NEW_JOB
        )
        if seat.on_gpu and opened.hwaccel is None and is_long_file:
            self.leave_gpu()  # in whose worker software decoders would share one GIL

    def leave_gpu(self) -> None:
        self._seat.suits_gpu = False
        self._seat.move()

    def reached(self, frame: int, *, is_intact: bool) -> None:
        self._seat.frame = frame
        self._seat.may_move = self._is_auto and self._resumes_quickly and is_intact
