"""What is remembered of one stream: its tracks, its habits, and its clock."""

import collections
import math

from headrace.stages.pictures.overlap import Flags, Indices
from headrace.stages.pictures.transform import Size
from headrace.stages.results.boxes import NO_TRACK
from headrace.stages.tracking.habits import Habits
from headrace.stages.tracking.looks import Looks
from headrace.stages.tracking.tracks import NO_TRACKS, Tracks

_FIRST_STEP = 1 / 25
_STEPS_REMEMBERED = 16
_STEPS_IN_A_STALL = 20


class StreamTracks:
    """Ids count from 1, and none is given out twice. Times are presentation times, but always go forward."""

    def __init__(self, lost_seconds: float, last_id: int = NO_TRACK) -> None:
        self._lost_seconds = lost_seconds
        self.table, self.habits, self.looks = NO_TRACKS, Habits(), Looks()
        self.ended: list[int] = []  # that no result has listed yet
        self.step = 0.0  # the seconds since the last frame
        self.unwatched = 0.0  # the seconds since the last frame that was not still
        self.clock = 0.0
        self.last_ids: Indices | None = None  # of that frame's boxes
        self._last_id = last_id
        self._steps: collections.deque[float] = collections.deque(maxlen=_STEPS_REMEMBERED)
        self._previous: tuple[float, Size, int] | None = None

    def turn_to(self, time: float, size: Size, generation: int) -> None:
        """Move on to the next frame. All tracks end with their generation, as after a reconnect."""
        previous, self._previous = self._previous, (time, size, generation)
        if previous is None:
            return
        previous_time, previous_size, previous_generation = previous
        if not 1e-6 < (step := time - previous_time) < math.inf:
            step = self._usual_step(_FIRST_STEP)
        is_stall = step > self._lost_seconds and step > _STEPS_IN_A_STALL * self._usual_step(step)
        self._steps.append(step)
        self.step = step
        self.unwatched += step
        self.clock += step
        if is_stall or generation != previous_generation:
            self.ended += [int(each) for each in Tracks(self.table).ids if each != NO_TRACK]
            self.table, self.last_ids = NO_TRACKS, None
        if size != previous_size and min(*size, *previous_size) > 0:
            Tracks(self.table).rescale(size[0] / previous_size[0], size[1] / previous_size[1])

    def new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def confirm(self, ids: Indices, is_strong: Flags) -> None:
        """A still frame is a second sighting of the last one's new objects, which come last in the table."""
        waiting, known = (is_strong & (ids == NO_TRACK)).nonzero()[0], Tracks(self.table).ids
        ids[waiting] = known[known == NO_TRACK] = [self.new_id() for _ in waiting]

    def take_ended(self) -> tuple[int, ...]:
        ended, self.ended = self.ended, []
        self.looks.forget(ended)
        return tuple(sorted(ended))

    def _usual_step(self, first: float) -> float:
        return sum(self._steps) / len(self._steps) if self._steps else first
