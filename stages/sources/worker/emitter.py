"""Number, sample and pace a job's frames, and send them to the pipeline."""

import time
from collections.abc import Callable

from headrace.errors import SourceError
from headrace.stages.sources.worker.gpu_memory import GpuPlanes
from headrace.stages.sources.worker.link import PipelineLink
from headrace.stages.sources.worker.messages import (
    DamagedPacket,
    Ended,
    Failed,
    Format,
    Job,
    Lost,
    Opened,
    Progress,
)
from headrace.stages.sources.worker.pixels import Planes
from headrace.stages.sources.worker.sampler import Sampler
from headrace.stages.sources.worker.timeline import DEFAULT_STEP

_LONGEST_PAUSE = 10.0  # a longer gap in a paced source is a broken timestamp
_LONGEST_CATCH_UP = 1.0


class NeedsSoftware(SourceError):
    """The GPU's decoder stumbled over a recording that the cores may decode instead."""


class BrokenOff(SourceError):
    """Trying again may help."""


class ReachedEnd(Exception):
    """A frame lies at or after the job's `end`."""


class Emitter:
    def __init__(self, job: Job, link: PipelineLink) -> None:
        self.job, self.link = job, link
        self.has_frames = False  # those before `start` too
        self._is_paced = self._sends_runs = False
        self._step = DEFAULT_STEP
        self._sampler = Sampler(job)
        self._position = job.origin  # after the last frame that has been dealt with
        self._time_zero: float | None = None  # on the monotonic clock
        self._format: Format | None = None
        self._report_interval = min(0.5, job.timeout / 4)
        self._next_report = 0.0

    @property
    def time_reached(self) -> float:
        """By the source's own clock."""
        return self._sampler.own_time

    @property
    def time_shift(self) -> float:
        """From the source's own clock to the stream's."""
        return self._sampler.shift or 0.0

    @property
    def is_under_way(self) -> bool:
        """It is past the frames that lie before `start`, and those that an earlier job has sent."""
        return self._sampler.has_started and self._position.frame > self.job.resume

    def open(self, opened: Opened, step: float, *, comes_in_bursts: bool) -> None:
        self._step, self._is_paced = step, self.job.live and comes_in_bursts
        # Only a local file never falls silent with frames in hand.
        self._sends_runs = self.job.kind == "file" and opened.is_recording and not self.job.live
        self.link.send(opened)

    def frame(
        self, stamp: float | None, read: Callable[[], Planes | GpuPlanes | str], file_name: str | None = None
    ) -> None:
        """One decoded frame. `read` gives its planes or why it has none, and is called only if it is sent."""
        self.has_frames, sampler = True, self._sampler
        is_wanted = sampler.place(stamp, self._step)
        if sampler.is_past_end:
            raise ReachedEnd
        following, now = sampler.position
        if sampler.has_started and following > self.job.resume and now is not None:
            self._pace(now)
            if is_wanted:
                self._send(following - 1, now, read(), file_name)
        self._position = sampler.position
        self.show_life()

    def show_life(self) -> None:
        """Tell the watchdog that video is coming, while none of it is sent, and notice a hang-up."""
        if time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + self._report_interval
            self.link.send(Progress(self._position))
            self.link.listen()

    def damaged_packet(self) -> None:
        if self._position.frame >= self.job.resume:
            self.link.send(DamagedPacket())

    def end(self) -> None:
        if not self._sampler.has_started or self._position.time is None:
            if self._sampler.is_past_end:
                raise SourceError("it has no frame between start and end. Give a later end")
            raise SourceError(f"it ends before start={self.job.start:g} s. Give an earlier start")
        self._pace(self._position.time + self._step)
        self.link.send(Progress(self._position))
        self.link.send(Ended(self._step, self._sampler.is_past_end))

    def fail(self, error: SourceError) -> None:
        self.link.send(Progress(self._position))
        self.link.send(Failed(str(error), isinstance(error, BrokenOff), isinstance(error, NeedsSoftware)))

    def _send(self, index: int, now: float, planes: Planes | GpuPlanes | str, file_name: str | None) -> None:
        if isinstance(planes, str):
            return self.link.send(Lost(index, planes))
        arrival = time.time()
        lease = self.link.store(planes, self.job.allowance)
        if (form := Format(planes.layout, planes.size, file_name)) != self._format:
            self._format = form
            self.link.send(form)
        self._next_report = time.monotonic() + self._report_interval
        return self.link.send_frame((lease, index, now, arrival), may_wait=self._sends_runs)

    def _pace(self, due: float) -> None:
        if not self._is_paced:
            return
        start_if_on_time = time.monotonic() - due
        if (
            self._time_zero is None
            or not -_LONGEST_CATCH_UP < self._time_zero - start_if_on_time < _LONGEST_PAUSE
        ):
            self._time_zero = start_if_on_time
        while (wait := self._time_zero + due - time.monotonic()) > 0:
            self.link.listen(min(wait, self._report_interval))
            self.show_life()
