"""Decode one file on many cores, in parts that begin at key frames, with the result of one decoder.

Each part has a lane: a decoder on a thread, which runs ahead into a bounded queue. A lane goes on past its
part's end until it puts out the next part's key frame. If the next lane has made the very same frame, that
one takes over. If not, the cut was no clean one, and the first lane carries on. So nothing here needs to know
about open groups of pictures, reordering, edit lists or damage.
"""

import contextlib
import itertools
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from queue import Empty, SimpleQueue
from typing import NamedTuple

import av

from headrace.stages.sources.worker.decoder import Decoded, Decoder, Output, Step, can_start_at

FEWEST_CORES = 3  # a decoder's own threads keep two busy
MOST_THREADS = 16  # of one decoder
_BYTES_FOR_EACH_CORE, _MOST_BYTES = 2**26, 2**30  # of frames that wait their turn
_THREADS_FOR_EACH_CORE = 2.25  # about half wait, for a frame that they depend on or for their turn
# In packets. Each cut costs the few that two lanes both decode.
_SHORTEST_PART, _SHORTEST_PART_OF_KEY_FRAMES, _LONGEST_PART = 64, 16, 1024
_OVERLAP = 16  # the time that a lane spends past its part's end, in frames
_MOST_PART_BYTES = 2**25
_PARTS_TO_PLAN_BY = 3
_FIRST_ROOM, _ROOM_GROWTH = 8, 2


class _Part:
    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        first = steps[0]
        self.key = first.number if _is_cut(first) else None
        self.following = Future["_Part | None"]()


class LanePlan(NamedTuple):
    lanes: int
    threads: int  # of each lane's decoder
    room: int  # frames in each lane's queue


class ReadAhead(Iterator[Step]):
    """Reads a packet for each frame that goes out. Reading a whole part at once would hold the frames up."""

    def __init__(self, steps: Iterator[Step]) -> None:
        self._steps, self._read = steps, deque[Step]()
        self._bytes = 0

    def __next__(self) -> Step:
        if not self._read:
            return next(self._steps)
        self._bytes -= self._read[0].packet.size
        return self._read.popleft()

    def between(self, outputs: Iterator[Output]) -> Iterator[Output]:
        for output in outputs:
            yield output
            if self._bytes < _MOST_PART_BYTES and (step := next(self._steps, None)):
                self._read.append(step)
                self._bytes += step.packet.size


def plan_parts(
    steps: Iterator[Step], codec: av.VideoCodecContext, cores: int
) -> tuple[LanePlan | None, Iterator[list[Step]]]:
    """Reads the first few parts. There is no plan for a file that is short, or has too few key frames.

    For n lanes to be busy, each must hold all of a part but an nth. So memory sets the number of lanes, and
    each decoder's own threads fill the cores that remain.
    """
    parts = _cut(steps, _SHORTEST_PART_OF_KEY_FRAMES if codec.codec.intra_only else _SHORTEST_PART)
    first = list(itertools.islice(parts, _PARTS_TO_PLAN_BY))
    parts = itertools.chain(iter(first), parts)
    if len(first) < 2 or not codec.format or not any(can_start_at(part[0].packet) for part in first[1:]):
        return None, parts
    frame_bytes = max(1, codec.width * codec.height * codec.format.padded_bits_per_pixel // 8)
    frames = min(cores * _BYTES_FOR_EACH_CORE, _MOST_BYTES) // frame_bytes
    threads, length = round(cores * _THREADS_FOR_EACH_CORE), max(map(len, first))
    if (lanes := min((frames + length) // (length + _OVERLAP), threads)) < 2:
        return None, parts
    return LanePlan(
        lanes, min(round(threads / lanes), MOST_THREADS), min(frames // lanes, 2 * length + _OVERLAP)
    ), parts


def _is_cut(step: Step) -> bool:
    return step.packet.is_keyframe and not step.packet.is_discard


def _cut(steps: Iterable[Step], shortest: int) -> Iterator[list[Step]]:
    part, size = list[Step](), 0
    for step in steps:
        is_full = len(part) >= _LONGEST_PART or size > _MOST_PART_BYTES
        if is_full or (len(part) >= shortest and _is_cut(step)):
            yield part
            part, size = [], 0
        part.append(step)
        size += step.packet.size
    yield part


class _Lane:
    """Decodes from the start of one part until it is cancelled. It tells of each part that it enters."""

    def __init__(self, key: int | None, room: int) -> None:
        self.key, self._room = key, room
        self._queue = deque[Output | _Part | Exception | None]()
        self._changed = threading.Condition(threading.Lock())
        self._is_awaited = self._is_cancelled = False

    def run(self, part: _Part | None, decoder: Decoder) -> None:
        while part is not None:
            self._put(part)
            cut = None if part.key == self.key else part.key
            for step in part.steps:
                for output in decoder.decode(step):
                    # Most likely the next lane takes over at a cut, and all further work would be wasted.
                    self._put(output, then_pause=isinstance(output, Decoded) and output.number == cut)
            part = part.following.result()
        self._put(None)

    def fail(self, error: Exception) -> None:
        with contextlib.suppress(CancelledError):
            self._put(error)

    def take(self) -> Output | _Part | None:
        with self._changed:
            while not self._queue:
                self._is_awaited = True
                self._changed.notify()
                self._changed.wait()
            if len(self._queue) >= self._room:
                self._changed.notify()
            entry = self._queue.popleft()
        if isinstance(entry, Exception):
            raise entry
        return entry

    @property
    def is_behind(self) -> bool:
        return not self._queue

    def begins_with(self, key_frame: Decoded) -> bool:
        """Whether it has made the same key frame. What it made before that is not needed."""
        self.take()  # the news of its own part
        while (output := self.take()) is not None and not isinstance(output, _Part):
            if isinstance(output, Decoded) and output.number == self.key:
                return _are_the_same(output, key_frame)
        return False

    def widen(self, room: int) -> None:
        with self._changed:
            self._room = room
            self._changed.notify()

    def cancel(self) -> None:
        with self._changed:
            self._is_cancelled = True
            self._queue.clear()
            self._changed.notify()

    def _put(self, entry: Output | _Part | Exception | None, *, then_pause: bool = False) -> None:
        with self._changed:
            self._queue.append(entry)
            self._is_awaited = False
            self._changed.notify()
            while not self._is_cancelled and (
                len(self._queue) >= self._room or (then_pause and not self._is_awaited)
            ):
                self._changed.wait()
            if self._is_cancelled:
                raise CancelledError


class Lanes:
    """Only the thread that reads `outputs` touches `parts`, and with it the file."""

    def __init__(
        self, parts: Iterator[list[Step]], plan: LanePlan, new_decoder: Callable[[int], Decoder]
    ) -> None:
        self._parts, self._plan, self._new_decoder = parts, plan, new_decoder
        self._threads = ThreadPoolExecutor(plan.lanes, "headrace-lane")
        self._idle_decoders = SimpleQueue[Decoder]()  # a used one has its frames' memory at hand
        self._room = min(_FIRST_ROOM, plan.room)
        self._last = _Part(next(parts))  # the last that was read
        self._lane = self._start(self._last)  # whose turn it is
        self._successor: _Lane | None = None  # of the part that it has run into
        self._later = deque[_Lane | None]([None])  # of each part that it has yet to enter

    def outputs(self) -> Generator[Output, None, None]:
        try:
            while True:
                if self._lane.is_behind and self._room < self._plan.room:
                    self._widen()
                if (output := self._lane.take()) is None:
                    return
                if isinstance(output, _Part):
                    self._enter_part()
                    continue
                if self._successor and isinstance(output, Decoded) and output.number == self._successor.key:
                    if self._successor.begins_with(output):
                        self._lane, self._successor = self._successor, self._lane
                    self._drop_successor()
                yield output
        finally:
            for lane in self._all_lanes():
                lane.cancel()
            self._last.following.cancel()
            self._threads.shutdown(cancel_futures=True)

    def _enter_part(self) -> None:
        self._drop_successor()  # its key frame never came
        self._successor = self._later.popleft()
        while len(self._later) < self._plan.lanes and not self._last.following.done():
            part = _Part(steps) if (steps := next(self._parts, None)) else None
            self._last.following.set_result(part)
            if part is not None:
                self._last = part
                self._later.append(None if part.key is None else self._start(part))

    def _drop_successor(self) -> None:
        if self._successor is not None:
            self._successor.cancel()
        self._successor = None

    def _widen(self) -> None:
        """Lanes run further ahead only when frames are awaited, so a slow model costs little memory."""
        self._room = min(self._room + _ROOM_GROWTH, self._plan.room)
        for lane in self._all_lanes():
            lane.widen(self._room)

    def _all_lanes(self) -> Iterator[_Lane]:
        return filter(None, [self._lane, self._successor, *self._later])

    def _start(self, part: _Part) -> _Lane:
        lane = _Lane(part.key, self._room)
        self._threads.submit(self._run, lane, [part])
        return lane

    def _run(self, lane: _Lane, first: list[_Part]) -> None:
        """The part comes in a list that we empty: whatever holds a part keeps all later ones alive."""
        try:
            try:
                decoder = self._idle_decoders.get_nowait()
            except Empty:
                decoder = self._new_decoder(self._plan.threads)
            with contextlib.suppress(CancelledError):
                lane.run(first.pop(), decoder)
            decoder.reset()
            self._idle_decoders.put(decoder)
        except Exception as error:
            lane.fail(error)


def _are_the_same(one: Decoded, other: Decoded) -> bool:
    first, second = one.frame, other.frame
    assert first is not None and second is not None
    if not all(each.key_frame and not each.is_corrupt for each in (first, second)):
        return False
    if one[1:] != other[1:] or _tags(first) != _tags(second):
        return False
    is_a_copy = list(map(bytes, first.planes)) == list(map(bytes, second.planes))  # which is quick to tell
    return is_a_copy or _rows(first) == _rows(second)


def _tags(frame: av.VideoFrame) -> tuple[object, ...]:
    return frame.format.name, frame.width, frame.height, frame.colorspace, frame.color_range, frame.rotation


def _rows(frame: av.VideoFrame) -> list[bytes]:
    """Without their padding, which may hold anything."""
    rows, sample_bytes = [], -(-frame.format.components[0].bits // 8)
    for plane in frame.planes:
        data, stride = memoryview(plane), abs(plane.line_size) or plane.buffer_size
        rows += [bytes(data[at : at + plane.width * sample_bytes]) for at in range(0, len(data), stride)]
    return rows
