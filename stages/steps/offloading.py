"""Tracking that moves to other processes once it takes much of the pipeline's thread."""

import operator
import time

import attrs

from headrace.log import get_logger
from headrace.pipeline.batch import Batch
from headrace.pipeline.stream import Stream
from headrace.stages.results.boxes import NO_BOXES, Boxes
from headrace.stages.results.findings import answer_or_error
from headrace.stages.sources.capture import Capture
from headrace.stages.steps.frames import Frames, Seen
from headrace.stages.steps.reports import Reports, Tracked, fail_rows, moments_of, with_boxes
from headrace.stages.tracking.remote import RemoteTracker
from headrace.stages.tracking.service import Question, Reply
from headrace.stages.tracking.settings import Tracker
from headrace.stages.tracking.stream import StreamTracks

log = get_logger(__name__)

_FEWEST_CORES, _CORES_FOR_TWO = 4, 12  # more than two gain little: each pays NumPy's cost for every call
_BUSY_SHARE, _WINDOW_SECONDS = 0.2, 0.25


def tracker_processes(cores: int) -> int:
    return (cores >= _FEWEST_CORES) + (cores >= _CORES_FOR_TWO)


class OffloadingReports(Reports):
    """The processes are asked about a batch as soon as it has left the device, so that they seldom idle."""

    def __init__(self, name: str, frames: Frames, tracker: Tracker, images: bool, processes: int) -> None:
        super().__init__(name, frames, tracker, images)
        self._processes_wanted = processes
        # Another process may not know a user's subclass.
        self._settings = Tracker(**{name: getattr(tracker, name) for name in attrs.fields_dict(Tracker)})
        self._window_start, self._tracking_seconds = time.perf_counter(), 0.0
        self._remotes: list[RemoteTracker] = []
        self._has_moved = False
        self._homes: dict[Stream, RemoteTracker] = {}
        self._read_ahead: dict[Batch[Capture], Seen | Exception | None] = {}
        self._replies: list[Reply] = []  # about the batch in hand

    async def handle(self, batch: Batch[Capture]) -> None:
        if not self._remotes:
            self._start_if_busy()
        elif not any(each.is_starting for each in self._remotes):
            self._has_moved = True
            for each in self._frames.collected():
                await self._ask(each)
            self._replies = []
            for remote in self._remotes:
                try:
                    self._replies.append(await remote.reply())
                except Exception as error:  # the other's reply must be taken all the same
                    self._read_ahead[batch] = error
        await super().handle(batch)

    def close(self) -> None:
        super().close()
        while self._remotes:
            self._remotes.pop().close()

    def _start_if_busy(self) -> None:
        if (seconds := time.perf_counter() - self._window_start) < _WINDOW_SECONDS:
            return
        is_busy = self._tracking_seconds > _BUSY_SHARE * seconds
        self._window_start, self._tracking_seconds = time.perf_counter(), 0.0
        try:
            while is_busy and len(self._remotes) < self._processes_wanted:
                self._remotes.append(RemoteTracker(self._settings))
        except OSError as error:
            log.warning("tracker process not started", reason=error.strerror, outcome="tracking is slower")
            self._processes_wanted = len(self._remotes)

    async def _ask(self, batch: Batch[Capture]) -> None:
        def read() -> None:
            self._read_ahead[batch] = answer_or_error(self._frames.read, batch)

        await (self._lane if self._frames.may_block(batch) else self._shortcut).run(read)
        seen = self._read_ahead[batch]
        moments, boxes = (
            (moments_of(seen), _bare(seen.findings.boxes)) if isinstance(seen, Seen) else ([], None)
        )
        streams = [each and each[0] for each in moments]
        homes = self._homes
        brought = {
            each: self._send_away(each) for each in dict.fromkeys(streams) if each and each not in homes
        }
        for remote in self._remotes:
            own = {each for each in (*streams, *batch.ended) if each and homes.get(each) is remote}
            await remote.ask(
                Question(
                    [(id(each[0]), *each[1:]) if each and each[0] in own else None for each in moments],
                    boxes,
                    {id(each): tracks for each, tracks in brought.items() if tracks and each in own},
                    [id(each) for each in batch.ended if each in own],
                )
            )

    def _send_away(self, stream: Stream) -> StreamTracks | None:
        """Gives it a home, and returns the tracks that it has so far."""
        self._homes[stream] = min(self._remotes, key=list(self._homes.values()).count)
        return super()._forget(stream) or self._recall(self._settings, stream)

    def _may_block(self, batch: Batch[Capture]) -> bool:
        return self._images if self._has_moved else super()._may_block(batch)

    def _track(self, seen: Seen) -> Tracked:
        started = time.perf_counter()
        tracked = super()._track(seen)
        self._tracking_seconds += time.perf_counter() - started
        return tracked

    def _tracked(self, batch: Batch[Capture]) -> Tracked | None:
        if not self._has_moved:
            return super()._tracked(batch)
        if isinstance(seen := self._read_ahead.pop(batch), Exception):
            raise seen
        if seen is None:
            return None
        fail_rows(seen)
        first, *others = self._replies
        ids, ended = first.track_ids, first.ended
        for other in others:  # each gives nothing for another's streams
            ids, ended = ids + other.track_ids, list(map(operator.add, ended, other.ended))
        return with_boxes(seen, attrs.evolve(seen.findings.boxes or NO_BOXES, track_ids=ids)), ended

    def _forget(self, stream: Stream) -> StreamTracks | None:
        if (home := self._homes.pop(stream, None)) is None:
            return super()._forget(stream)
        return self._replies[self._remotes.index(home)].left[id(stream)]


def _bare(boxes: Boxes | None) -> Boxes | None:
    """What a tracker reads of them."""
    return boxes and Boxes(boxes.owners, boxes.xyxy, boxes.scores, boxes.class_ids, {}, boxes.is_weak)
