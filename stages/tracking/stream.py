"""What is remembered of one stream: its tracks, and its clock."""

import collections

import numpy as np

from headrace.stages.pictures.overlap import Flags, Floats
from headrace.stages.pictures.transform import Size
from headrace.stages.results.boxes import NO_TRACK
from headrace.stages.tracking.tracks import NO_TRACKS, Tracks

_FIRST_STEP = 1 / 25
_STEPS_REMEMBERED = 16
_STEPS_IN_A_STALL = 20


def is_overdue(tracks: Tracks, now: Floats | float, lost_seconds: float) -> Flags:
    overdue: Flags = now - tracks.last_seen > lost_seconds + 1e-9
    return overdue


class StreamTracks:
    """Ids count from 1, and none is given out twice."""

    def __init__(self, lost_seconds: float) -> None:
        self._lost_seconds = lost_seconds
        self.table = NO_TRACKS
        self.last_id = NO_TRACK
        self.ended: list[int] = []  # that no result has listed yet
        self.clock = self.previous_clock = self.step = 0.0  # by presentation time, but always going forward
        self._steps: collections.deque[float] = collections.deque(maxlen=_STEPS_REMEMBERED)
        self._previous: tuple[float, Size, int] | None = None

    def turn_to(self, time: float, size: Size, generation: int) -> None:
        """Move on to the next frame. All tracks end with their generation, as after a reconnect."""
        previous, self._previous = self._previous, (time, size, generation)
        if previous is None:
            return
        previous_time, previous_size, previous_generation = previous
        step = time - previous_time
        usual_step = sum(self._steps) / len(self._steps) if self._steps else None
        if not step > 1e-6:
            step = usual_step or _FIRST_STEP
        self._steps.append(step)
        self.previous_clock, self.clock, self.step = self.clock, self.clock + step, step
        if generation != previous_generation:
            self._end(np.ones(self.table.shape[1], bool))
        elif usual_step is not None and step > _STEPS_IN_A_STALL * usual_step:
            self._end(is_overdue(Tracks(self.table), self.clock, self._lost_seconds))
        if size != previous_size and min(*size, *previous_size) > 0:
            Tracks(self.table).rescale(size[0] / previous_size[0], size[1] / previous_size[1])

    def take_ended(self) -> tuple[int, ...]:
        ended, self.ended = self.ended, []
        return tuple(sorted(ended))

    def _end(self, is_ending: Flags) -> None:
        self.ended += [int(each) for each in Tracks(self.table).ids[is_ending] if each != NO_TRACK]
        self.table = self.table[:, ~is_ending]
