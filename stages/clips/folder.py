"""The names of clips, and the limit on a folder's size."""

import contextlib
import datetime
import errno
import functools
import hashlib
import os
import re
import threading
from pathlib import Path

from headrace.pipeline.events import Event

_NAME = re.compile(r".*_[-\dT]+\.\d{3}Z?_[0-9a-f]{8}\.mp4")
_LONGEST_STEM = 40  # characters, of up to four bytes each
_SLACK = 0.05  # of the limit: how much is written between two looks at the folder


def clip_name(stream: str, source: str, time: float, timestamp: float | None) -> str:
    """The digest tells apart streams whose names look alike, and recordings that ran under one name."""
    stem = re.sub(r"[^\w-]", "_", stream)[:_LONGEST_STEM]
    digest = hashlib.blake2s(ascii((stream, source)).encode(), digest_size=4).hexdigest()
    if timestamp is None:
        minutes, milliseconds = divmod(max(round(time * 1000), 0), 60_000)
        when = f"{minutes // 60:02}-{minutes % 60:02}-{milliseconds / 1000:06.3f}"
    else:
        when = f"{datetime.datetime.fromtimestamp(timestamp, datetime.UTC):%Y-%m-%dT%H-%M-%S.%f}"[:-3] + "Z"
    return f"{stem}_{when}_{digest}.mp4"


def seconds_after_first(event: Event) -> float:
    """How much later it is than the event that its clip is named after, as clips that overlap merge."""
    if event.clip is None or not _NAME.fullmatch(event.clip):
        return 0.0
    when = event.clip.split("_")[-2]
    with contextlib.suppress(ValueError):
        if event.timestamp is not None:
            first = datetime.datetime.strptime(when, "%Y-%m-%dT%H-%M-%S.%f%z")
            return max(0.0, event.timestamp - first.timestamp())
        hours, minutes, seconds = map(float, when.split("-"))
        return max(0.0, event.time - (hours * 3600 + minutes * 60 + seconds))
    return 0.0


class Folder:
    """One for all the streams of a process. Other processes' clips are noticed at each look."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._room = 0.0  # bytes that may be written before the next look
        self.being_written: dict[Path, int] = {}  # with their sizes, once all is on the disk

    def make_room(self, clip: Path, size: int, limit: float) -> None:
        """Delete the oldest clips, and no other file, until so many more bytes fit."""
        with self._lock:
            if size > self._room:
                self._room = self._tidy(limit, size + _SLACK * limit)
            if size > self._room:
                raise OSError(errno.EDQUOT, "the clips that are being written fill max_gigabytes")
            self._room -= size
            self.being_written[clip] += size

    def _tidy(self, limit: float, wanted: float) -> float:
        clips, being_written = [], self.being_written.copy()
        for entry in os.scandir(self._path):
            with contextlib.suppress(FileNotFoundError):  # another process is tidying too
                if _NAME.fullmatch(entry.name) and Path(entry) not in being_written:
                    clips.append((entry.stat().st_mtime, entry.stat().st_size, Path(entry)))
        room = limit - sum(being_written.values()) - sum(size for _, size, _ in clips)
        for _, size, path in sorted(clips):
            if room < wanted:
                with contextlib.suppress(PermissionError):  # Windows keeps a clip that is being played
                    path.unlink(missing_ok=True)
                    room += size
        return min(room, wanted)


folder_at = functools.cache(Folder)
