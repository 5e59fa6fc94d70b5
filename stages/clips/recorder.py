"""Keeps a stream's latest packets, and decides which of them go into which clip."""

import itertools
import math
import os
from collections.abc import Sequence
from concurrent.futures import Future

import attrs

from headrace.log import get_logger
from headrace.pipeline.events import Event
from headrace.pipeline.loops import Lane
from headrace.pipeline.stream import Stream
from headrace.stages.clips.file import FRAGMENT_SECONDS, ClipFile
from headrace.stages.clips.folder import clip_name
from headrace.stages.clips.packets import Header, Packet, Ring
from headrace.stages.clips.settings import Clips

log = get_logger(__name__)

_LOOKBACK = 10.0  # seconds by which an event may be dated back, and still get its whole span
# A live stream's packets go on coming while nobody takes its results.
_LONGEST_LAG, _MOST_LIVE_REELS = 30.0, 4
_LONGEST_MERGE = 600.0


@attrs.define(eq=False)
class _Reel:
    """One unbroken reading: a connection to a camera, or a lap of a file."""

    since: float  # its frames are later than this
    header: Header
    ring: Ring = attrs.field(factory=Ring)
    clips: list["_Clip"] = attrs.field(factory=list)  # that are open


@attrs.define(eq=False)
class _Clip:
    file: ClipFile
    start: float
    first_event: float
    end: float
    written: int | None = None  # the number of the last packet
    is_full: bool = False  # unless another event extends it


class Recorder:
    """It belongs to the pipeline's thread. Packets may come before or after the events of their frames."""

    def __init__(self, stream: Stream, clips: Clips, closing: set[Future[None]]) -> None:
        """`closing` holds the files that are still being finished."""
        self._stream, self._clips, self._closing = stream, clips, closing
        self._reels: list[_Reel] = []
        self._earliest = -math.inf  # that a coming event should be dated
        self._failures = 0

    def begin(self, since: float | None, header: Header) -> None:
        since = -math.inf if since is None else since
        if not self._reels:
            lane = Lane("clip")
            lane.submit(self._check_folder)
            lane.close()
        if self._reels and self._reels[-1].since == since:  # the same lap, from another decoder
            self._reels[-1].header = header
        else:
            self._reels.append(_Reel(since, header))

    def refuse(self, reason: str) -> None:
        self._note_failure(f"No clips can be made of {self._stream.source}: {reason}.")

    def add(self, packets: Sequence[Packet]) -> None:
        reel = self._reels[-1]
        for packet in packets:
            reel.ring.add(packet)
        for clip in reel.clips:
            self._feed(reel, clip)
        if self._stream.policy.live:
            reel.ring.forget_before(packets[-1].shown - _LONGEST_LAG - self._clips.before)
            if len(self._reels) > _MOST_LIVE_REELS:
                self._close_all(self._reels.pop(0))

    def record(self, event: Event, now: float, timestamp: float | None) -> str | None:
        """The path of the event's clip, if it gets one. `now` and `timestamp` are the latest frame's."""
        clips, lead = self._clips, self._stream.clock_lead  # which the packets' times lack
        time, now = min(max(event.time, 0.0), now) - lead, now - lead
        if clips.on is not None and event.kind not in clips.on and event.name not in clips.on:
            return None
        if not self._reels:
            if not self._failures:
                self.refuse("it has no packets of video. Leave clips out")
            return None
        reel = next((each for each in reversed(self._reels) if each.since < time), self._reels[0])
        end = (time if time >= now - _LOOKBACK or reel is not self._reels[-1] else now) + clips.after
        clip = reel.clips[-1] if reel.clips else None
        if clip is None or not self._can_join(clip, time):
            name = clip_name(
                self._stream.name, self._stream.source, time, timestamp and timestamp + time - now
            )
            file = ClipFile(clips.folder / name, reel.header, clips, self._note_failure)
            # It starts early enough for any event that may yet be dated before this one.
            earliest = time if self._earliest == -math.inf else min(time, self._earliest)
            reel.clips.append(clip := _Clip(file, earliest - clips.before, time, end))
        clip.end = max(clip.end, end)
        self._feed(reel, clip)
        return str(clip.file.path)

    def advance(self, now: float, earliest_due: float) -> None:
        """The events up to the frame at `now` are known, but for some that are dated from `earliest_due`."""
        self._earliest = max(self._earliest, max(earliest_due, now - _LOOKBACK) - self._stream.clock_lead)
        while len(self._reels) > 1 and self._reels[1].since < self._earliest:
            self._close_all(self._reels.pop(0))
        horizon = self._earliest - self._clips.before
        for reel in self._reels:
            for clip in [each for each in reel.clips if each.is_full and each.end < horizon]:
                self._close(reel, clip)
            reel.ring.forget_before(min([horizon, *(each.start for each in reel.clips if not each.written)]))

    def close(self) -> None:
        while self._reels:
            self._close_all(self._reels.pop())

    def _can_join(self, clip: _Clip, time: float) -> bool:
        overlaps = time - self._clips.before <= clip.end and time - clip.first_event < _LONGEST_MERGE
        # A new clip for the same moment would have the same name.
        return overlaps and (not clip.file.has_failed or time - clip.first_event < FRAGMENT_SECONDS)

    def _feed(self, reel: _Reel, clip: _Clip, *, is_last: bool = False) -> None:
        if clip.written is not None:
            packets = reel.ring.after(clip.written)
        elif is_last or (reel.ring.newest is not None and reel.ring.newest.shown >= clip.start):
            packets = reel.ring.since(clip.start)
        else:
            return
        # One fragment more pushes the last of the span on to the disk.
        wanted = list(itertools.takewhile(lambda each: each.decoded <= clip.end + FRAGMENT_SECONDS, packets))
        clip.is_full = len(wanted) < len(packets)
        if wanted:
            clip.file.write(wanted)
            clip.written = wanted[-1].number

    def _close_all(self, reel: _Reel) -> None:
        for clip in list(reel.clips):
            self._feed(reel, clip, is_last=True)
            self._close(reel, clip)

    def _close(self, reel: _Reel, clip: _Clip) -> None:
        reel.clips.remove(clip)
        if clip.written is None:
            self._note_failure(f"Cannot write {clip.file.path}: no key frame came before its end.")
        self._closing.add(closed := clip.file.close())
        closed.add_done_callback(self._closing.discard)

    def _check_folder(self) -> None:
        """The first event may be hours away."""
        folder = self._clips.folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            reason = None if os.access(folder, os.W_OK) else "Permission denied"
        except OSError as error:
            reason = error.strerror
        if reason is not None:
            self._note_failure(f"Cannot write clips to {folder}: {reason}. Choose another folder.")

    def _note_failure(self, trouble: str) -> None:
        """From any thread."""
        self._stream.trouble = trouble
        self._failures += 1
        if self._failures.bit_count() == 1:  # a full disk must not flood the log
            log.warning("clip failed", stream=self._stream.name, error=trouble, failed_so_far=self._failures)
