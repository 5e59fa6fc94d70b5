"""A recent frame of each stream, for whoever watches. It is kept in the process that has the pixels."""

import itertools
import math
import threading
import time
from typing import NamedTuple

import attrs

from headrace.stages.pictures.picture import Picture
from headrace.stages.results.drawing import jpeg
from headrace.stages.results.result import Result

MAX_STREAMS = 64  # and so pictures in memory
_WATCHED_INTERVAL, _UNWATCHED_INTERVAL = 1 / 30, 2.0  # seconds between copies of a stream's picture
_WATCH_SECONDS = 2.0  # that a request for a picture counts as watching
_QUALITY = 80


class Wish(NamedTuple):
    stream: str
    longest_side: int
    seen: str  # the tag of the picture that the asker has


class Drawn(NamedTuple):
    tag: str
    jpeg: bytes


@attrs.define
class _Snapshot:
    number: int
    taken: float
    result: Result
    jpegs: dict[int, bytes] = attrs.field(factory=dict)  # by their longest side


class Snapshots:
    """`notice` is a pipeline's observer, and `draw` serves any thread."""

    def __init__(self) -> None:
        self._snapshots: dict[str, _Snapshot] = {}  # the oldest first
        self._watched_until: dict[str, float] = {}
        self._numbers = itertools.count(1)
        self._drawing = threading.Lock()  # however many browsers there are, they get one core

    def notice(self, result: Result, picture: Picture) -> None:
        """Runs on the pipeline's thread for every frame."""
        now, name, snapshots = time.monotonic(), result.stream, self._snapshots
        if last := snapshots.get(name):
            is_watched = now < self._watched_until.get(name, -math.inf)
            if now - last.taken < (_WATCHED_INTERVAL if is_watched else _UNWATCHED_INTERVAL):
                return
        elif len(snapshots) >= MAX_STREAMS:
            oldest = next(iter(snapshots))
            if now - snapshots[oldest].taken < 2 * _UNWATCHED_INTERVAL:
                return
            self._watched_until.pop(oldest, None)
        copy = attrs.evolve(result, image=picture.detached())
        others = [each for each in snapshots.items() if each[0] != name][1 - MAX_STREAMS :]
        self._snapshots = dict([*others, (name, _Snapshot(next(self._numbers), now, copy))])

    def draw(self, wish: Wish) -> Drawn | None:
        """None if there is nothing new."""
        name, side, seen = wish
        if (snapshot := self._snapshots.get(name)) is None:
            return None
        self._watched_until[name] = time.monotonic() + _WATCH_SECONDS
        if (tag := f"{snapshot.number}-{side}") == seen:
            return None
        with self._drawing:
            if side not in snapshot.jpegs:
                picture = jpeg(snapshot.result, annotate=True, quality=_QUALITY, longest_side=side)
                snapshot.jpegs[side] = picture
        return Drawn(tag, snapshot.jpegs[side])
