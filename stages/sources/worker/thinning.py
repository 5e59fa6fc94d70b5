"""Leave out the packets on which no wanted frame depends.

A file's packets carry their frames' times. So we read ahead by a group of pictures, from one key frame to
the next, and work out which frames will be wanted before any is decoded. From the first group for which that
cannot be known, everything is decoded.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Literal, NamedTuple

import av

from headrace.stages.sources.worker.decoder import Damage, Decoded, Output, Step, can_start_at, frame_step
from headrace.stages.sources.worker.files import MATROSKA, MP4
from headrace.stages.sources.worker.messages import Job
from headrace.stages.sources.worker.sampler import Sampler

_ONE_FRAME_IN_A_PACKET = {"h264", "hevc", "vp9", "libdav1d"}  # if it is not interlaced
_PROGRESSIVE = (0, 1)  # FFmpeg's field orders "unknown" and "progressive"
_LONGEST_GROUP, _MOST_GROUP_BYTES = 4096, 2**27
_DEEPEST_REORDERING = 32

_Ending = Literal["key frame", "end of file", "limit", "flush"]


class _Group(NamedTuple):
    steps: list[Step]
    wanted: set[int]  # the packets' numbers
    needs_the_group_before: bool


def can_thin(track: av.VideoStream) -> bool:
    codec = track.codec_context
    has_times = track.container.format.name != "avi" or not codec.reorder_depth
    is_regular = codec.name in _ONE_FRAME_IN_A_PACKET and codec.field_order in _PROGRESSIVE
    return has_times and bool(track.time_base) and (is_regular or codec.codec.intra_only)


class Thinning:
    """`choose` goes before the decoder and `fill_in` after it."""

    def __init__(self, job: Job, track: av.VideoStream, time_zero: float) -> None:
        assert track.time_base
        self._job, self._time_zero, self._step = job, time_zero, frame_step(track)
        self._time_base = track.time_base.numerator, track.time_base.denominator
        self._ticks = attrgetter("packet.dts" if track.container.format.name == "avi" else "packet.pts")
        self._sampler = Sampler(job)
        self._foreseen = OrderedDict[int, float]()  # each frame's number and stamp, in the order of showing
        self._last_foreseen = 0
        self._has_had_a_key_frame = False
        # Some files give the order of decoding as their times. We trust times once they differ from it.
        self._has_true_times = not track.codec_context.reorder_depth
        self._is_intra_only = track.codec_context.codec.intra_only
        self._can_skip_singly = _knows_unreferenced_frames(track.codec_context)
        # Elsewhere only decoding the last packets shows whether the file is cut short.
        self._can_skip_the_end = track.container.format.name in (MP4, MATROSKA)

    def choose(self, steps: Iterator[Step]) -> Iterator[Step]:
        groups = _groups(steps)
        held: _Group | None = None  # until we know whether the next one needs it
        follows_a_gap = False
        for group_steps, ending in groups:
            may_thin = ending == "key frame" or (ending == "end of file" and self._can_skip_the_end)
            group = self._foresee(group_steps) if may_thin else None
            if held is not None:
                is_all_needed = ending != "flush" and (group is None or group.needs_the_group_before)
                if chosen := self._needed(held, is_all_needed):
                    yield chosen[0]._replace(follows_a_gap=follows_a_gap)
                    yield from chosen[1:]
                follows_a_gap = len(chosen) < len(held.steps) and not self._is_intra_only
            if (held := group) is None:
                yield from group_steps
                break
        for group_steps, _ in groups:
            yield from group_steps

    def fill_in(self, outputs: Iterable[Output]) -> Iterator[Output]:
        """Put in a stand-in for each frame that was left out, so that all are counted."""
        for output in outputs:
            if isinstance(output, Damage):
                yield output
            elif output.number in self._foreseen or output.number > self._last_foreseen:
                yield from self._stand_ins(output.number)
                yield output._replace(stamp=self._foreseen.pop(output.number, output.stamp))
        yield from self._stand_ins(None)

    def _stand_ins(self, before: int | None) -> Iterator[Decoded]:
        while self._foreseen and next(iter(self._foreseen)) != before:
            yield Decoded(None, *self._foreseen.popitem(last=False))

    def _needed(self, group: _Group, is_all_needed: bool) -> list[Step]:
        last = group.steps[-1].number if is_all_needed else max(group.wanted, default=0)
        return [
            step._replace(is_optional=self._can_skip_singly and step.number not in group.wanted)
            for step in group.steps
            if step.number <= last
        ]

    def _foresee(self, steps: list[Step]) -> _Group | None:
        job, sampler = self._job, self._sampler
        only_counts = job.counts_from < job.start and not sampler.has_started
        wants_all = job.fps is None and sampler.position.frame >= job.resume and not only_counts
        if wants_all or sampler.is_past_end:
            return None
        if (shown := self._in_order_of_showing(steps)) is None:
            return None
        key = steps[0]
        # These are shown before the key frame, and may be made from the group before it.
        leading = {step.number for step, _ in shown if self._ticks(step) < self._ticks(key)}
        if not self._has_had_a_key_frame:
            doubtful = [
                stamp for step, stamp in shown if step.number in leading or not key.packet.is_keyframe
            ]
            if doubtful and not max(doubtful) - self._time_zero < job.counts_from - self._step:
                return None  # they would count, and we cannot tell whether the decoder makes frames of them
            self._has_had_a_key_frame = key.packet.is_keyframe
        wanted = set()
        for step, stamp in shown:
            self._foreseen[step.number] = stamp
            if self._sampler.place(stamp - self._time_zero, self._step):
                wanted.add(step.number)
        self._last_foreseen = steps[-1].number
        return _Group(steps, wanted, bool(wanted & leading) or not can_start_at(key.packet))

    def _in_order_of_showing(self, steps: list[Step]) -> list[tuple[Step, float]] | None:
        """With their stamps, and without those that an edit list hides."""
        if any(self._ticks(step) is None or step.packet.is_corrupt for step in steps):
            return None
        numerator, denominator = self._time_base
        stored = [
            (step, self._ticks(step) * numerator / denominator)
            for step in steps
            if not step.packet.is_discard
        ]
        shown = sorted(stored, key=lambda pair: pair[1])
        moved = max(
            (abs(a.number - b.number) for (a, _), (b, _) in zip(stored, shown, strict=True)), default=0
        )
        self._has_true_times |= moved > 0
        are_distinct = len({stamp for _, stamp in shown}) == len(shown)
        return shown if self._has_true_times and are_distinct and moved <= _DEEPEST_REORDERING else None


def _groups(steps: Iterable[Step]) -> Iterator[tuple[list[Step], _Ending]]:
    group, size = list[Step](), 0
    for step in steps:
        packet = step.packet
        is_too_long = len(group) >= _LONGEST_GROUP or size > _MOST_GROUP_BYTES
        if group and (packet.is_keyframe or not packet.size or is_too_long):
            yield group, "key frame" if packet.is_keyframe else "limit" if packet.size else "end of file"
            group, size = [], 0
        group.append(step)
        size += packet.size
    yield group, "flush"


def _knows_unreferenced_frames(codec: av.VideoCodecContext) -> bool:
    """What HEVC calls unreferenced may still serve a higher temporal layer, so it must have only one."""
    header = codec.extradata or b""
    has_one_layer = len(header) > 21 and header[0] == 1 and header[21] >> 3 & 7 == 1
    return codec.name == "h264" or (codec.name == "hevc" and has_one_layer)
