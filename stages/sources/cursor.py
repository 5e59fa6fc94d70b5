"""How far a decoded stream has come, so that a file resumes and a camera's count goes on."""

from time import monotonic
from typing import NamedTuple

from headrace.pipeline.intake import Intake
from headrace.pipeline.item import Item
from headrace.stages.sources.capture import Capture
from headrace.stages.sources.worker.messages import Position
from headrace.stages.sources.worker.timeline import DEFAULT_STEP


class Lap(NamedTuple):
    """One reading of a source from its start: a connection to a camera, or a round of a looped file."""

    origin: Position = Position()  # where its first frame goes
    gap: float = 0.0  # seconds between the origin's time and that frame


class Bookmark(NamedTuple):
    """A cursor as it was after some frame, with which another pipeline can go on."""

    position: Position = Position()
    is_recording: bool | None = None  # unknown until the source has been opened
    lap: Lap = Lap()
    age: float = 0.0  # seconds, which a camera's clock has to make up


START = Bookmark()


class Cursor:
    def __init__(self, location: str, bookmark: Bookmark = START, *, gives_bookmarks: bool = False) -> None:
        """`location` is resolved already, in case the program changes its folder."""
        self.location = location
        self.position, self.is_recording, self.lap, age = bookmark
        self._last_seen = monotonic() - age
        self._laps, self._gives_bookmarks = [self.lap], gives_bookmarks

    @property
    def time_away(self) -> float:
        return max(monotonic() - self._last_seen, DEFAULT_STEP)

    def begin_lap(self, stream: Intake[Capture], gap: float) -> None:
        self.lap = Lap(self.position, gap)
        stream.generation += 1
        if self._gives_bookmarks:
            self._laps.append(self.lap)

    def advance(self, stream: Intake[Capture], position: Position, frames: int) -> None:
        """Of the frames up to `position`, the caller counts so many. The others were skipped."""
        if (skipped := position.frame - self.position.frame - frames) > 0:
            stream.skip(skipped)
        self.position, self._last_seen = position, monotonic()

    def offer(self, stream: Intake[Capture], run: list[Item[Capture]]) -> None:
        stream.offer(*run)

    def bookmark(self) -> Bookmark:
        """After all that has been read."""
        return Bookmark(self.position, self.is_recording, self.lap, monotonic() - self._last_seen)

    def bookmark_after(self, frame: int, time: float) -> Bookmark:
        """From any one thread, for frames in order. Decoding may be some laps ahead of them."""
        while len(self._laps) > 1 and self._laps[1].origin.frame <= frame:
            del self._laps[0]
        return Bookmark(Position(frame + 1, time), bool(self.is_recording), self._laps[0])
