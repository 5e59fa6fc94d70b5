"""A camera's connection on the replica that it moves to, which may be opened while the old one still runs."""

import math
from time import monotonic

from headrace.pipeline.intake import Intake
from headrace.pipeline.item import Item, release
from headrace.stages.sources.capture import Capture
from headrace.stages.sources.cursor import Bookmark, Cursor
from headrace.stages.sources.worker.messages import Position

_SETTLING_SECONDS = 0.5  # a connection starts with a burst of older frames


class Newcomer(Cursor):
    """Until `take_over` it throws its frames away. Then it numbers and times them as the old one's sequel."""

    def __init__(self, location: str, bookmark: Bookmark) -> None:
        super().__init__(location, bookmark, gives_bookmarks=True)
        self._first_seen = math.inf
        self._frames_ahead: int | None = None
        self._seconds_ahead = 0.0
        self._old: tuple[Cursor, int] | None = None  # with its generation, until the first frame after it

    @property
    def has_video(self) -> bool:
        return self._last_seen - self._first_seen >= _SETTLING_SECONDS

    def take_over(self, stream: Intake[Capture], bookmark: Bookmark) -> None:
        self._frames_ahead = bookmark.position.frame - self.position.frame
        self._old = Cursor(self.location, bookmark), stream.generation
        stream.received = stream.skipped = stream.failed = stream.damaged = stream.reconnects = 0

    def begin_lap(self, stream: Intake[Capture], gap: float) -> None:
        super().begin_lap(stream, gap)
        if self._old is not None:  # whether tracks outlive the wait for a first frame depends on its length
            stream.generation = self._old[1]

    def offer(self, stream: Intake[Capture], run: list[Item[Capture]]) -> None:
        if self._frames_ahead is None:
            self._first_seen = min(self._first_seen, monotonic())
            release(run)
            return stream.skip(len(run))
        if self._old is not None:
            (old, _), self._old = self._old, None
            if old.position.time is not None:
                self._seconds_ahead = stream.clock_lead = old.position.time + old.time_away - run[0].time
        for item in run:
            item.index += self._frames_ahead
            item.time += self._seconds_ahead
        return stream.offer(*run)

    def bookmark(self) -> Bookmark:
        frame, time = self.position.frame + (self._frames_ahead or 0), self.position.time
        if self._old is not None:
            old = self._old[0].bookmark()
            return old._replace(position=Position(frame, old.position.time))
        position = Position(frame, None if time is None else time + self._seconds_ahead)
        return super().bookmark()._replace(position=position)
