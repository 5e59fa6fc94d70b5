"""Which frames of a reading count, and which of those are wanted."""

import math

from headrace.stages.sources.worker.messages import Job, Position
from headrace.stages.sources.worker.timeline import ROUNDING, Timeline, is_sampled


class Sampler:
    """It depends on nothing but the job and the stamps, so a second one can run ahead of the decoder."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._timeline = Timeline()
        self._start = job.start - ROUNDING if job.start else -math.inf
        self._counts_from = self._start if job.counts_from else -math.inf
        self._end = math.inf if job.end is None else job.end - ROUNDING
        self.shift: float | None = None
        self.own_time = 0.0  # of the last frame, by the source's own clock
        self.position = job.origin  # after the last frame that counts
        self.has_started = False  # a frame has come between `start` and `end`

    @property
    def is_past_end(self) -> bool:
        return self.own_time >= self._end

    def place(self, stamp: float | None, step: float) -> bool:
        """Go on by one frame, and say whether it is wanted."""
        job = self._job
        self.own_time = own_time = self._timeline.place(stamp, step)
        if not self._counts_from <= own_time < self._end:
            return False
        if self.shift is None:
            self.shift = 0.0 if job.origin.time is None else job.origin.time + job.gap - own_time
        (index, previous), now = self.position, own_time + self.shift
        self.position = Position(index + 1, now)
        self.has_started = own_time >= self._start
        return self.has_started and index >= job.resume and is_sampled(now, previous, job.fps)
