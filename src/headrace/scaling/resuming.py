"""Go on with a decoded stream in another pipeline, after its last delivered frame."""

import bisect
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from headrace.pipeline.stream import Item, Stream
from headrace.stages.sources.pool.decoded import DecodedReader
from headrace.stages.sources.pool.workers import Workers
from headrace.stages.sources.source import Source
from headrace.stages.sources.worker.messages import Allowance, Position

Lap = tuple[int, float | None, float]  # the position at which a reading began, and its gap


class Bookmark(NamedTuple):
    frame: int  # the next one
    time: float  # of the frame before it
    is_recording: bool = False
    lap: Lap = (0, None, 0.0)
    age: float = 0.0  # seconds, which a camera's clock has to make up


class ResumingReader(DecodedReader):
    def __init__(
        self,
        source: Source,
        workers: Workers,
        shares: Callable[[Source], tuple[Allowance, int]],
        location: str,
        bookmark: Bookmark | None,
    ) -> None:
        super().__init__(source, workers, shares)
        self._location = location  # as the program that named it resolves it
        if bookmark is not None:
            self._position, self._is_recording = (
                Position(bookmark.frame, bookmark.time),
                bookmark.is_recording,
            )
            self._origin, self._gap = Position(*bookmark.lap[:2]), bookmark.lap[2]
            self._last_seen = monotonic() - bookmark.age
        self._laps: list[Lap] = [(*self._origin, self._gap)]

    def _begin_anew(self, stream: Stream, gap: float) -> None:
        super()._begin_anew(stream, gap)
        self._laps.append((*self._origin, self._gap))

    def bookmark_after(self, item: Item) -> Bookmark:
        """From any one thread, for items in order. Decoding may be some laps ahead of them."""
        del self._laps[: bisect.bisect_right(self._laps, item.index, key=lambda lap: lap[0]) - 1]
        return Bookmark(item.index + 1, item.time, bool(self._is_recording), self._laps[0])
