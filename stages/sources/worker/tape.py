"""Hands a job's packets to the pipeline, for clips.

Packets may lack times, or have wrong ones. So each waits for its frame, and takes the time that this gets.
"""

import io
import math
from collections import OrderedDict
from fractions import Fraction

import attrs
import av

from headrace.stages.clips.packets import MOST_BYTES, TICKS, Header, Packet, Packets, Ring, Unrecordable
from headrace.stages.sources.worker.decoder import Decoded, Step
from headrace.stages.sources.worker.emitter import Emitter

_DEEPEST_REORDERING = 16  # packets. One that is overtaken by more gives no frame
_SECONDS_IN_A_MESSAGE = 1.0  # of a recording
_OVERLAP = 5.0  # seconds: more than an earlier job may have left unsent
_TICK = 1 / TICKS


@attrs.define
class _Waiting:
    data: bytes
    is_key: bool
    stamp: float | None
    shown: float | None = None  # by the source's own clock


class Tape:
    def __init__(self, emitter: Emitter, track: av.VideoStream, step: float, before: float) -> None:
        self._emitter, self._track, self._step, self._before = emitter, track, step, before
        self._waiting, self._waiting_bytes = OrderedDict[int, _Waiting](), 0
        self._highest_shown = 0
        self._stamp_to_time: float | None = None
        self._last_decoded = -math.inf
        self._early: Ring | None = Ring()  # until the job sends frames
        self._ready: list[Packet] = []
        self._is_open = self._has_tried = False

    def open(self, first: Decoded) -> None:
        """Before a frame is sent. Only the first call counts."""
        if self._has_tried:
            return None
        self._has_tried = True
        codec, template = self._track.codec_context, io.BytesIO()
        size = (first.frame.width, first.frame.height) if first.frame else (codec.width, codec.height)
        try:
            with av.open(template, "w", "mp4", container_options={"movflags": "empty_moov"}) as file:
                copy = file.add_stream_from_template(self._track, opaque=True).codec_context
                copy.width, copy.height = size  # which a brief probe may have missed
                file.start_encoding()
        except (ValueError, av.FFmpegError):
            reason = f"MP4 cannot hold its {codec.name} video. Have it send H.264, H.265 or MJPEG"
            return self._emitter.link.send(Unrecordable(reason))
        self._is_open = True
        aspect = Fraction(first.aspect).limit_denominator(1000)
        pixel_format = str(codec.pix_fmt) if "yuv" in str(codec.pix_fmt) else "yuv420p"  # not a GPU's
        return self._emitter.link.send(
            Header(template.getvalue(), size, codec.extradata, pixel_format, aspect, self._step)
        )

    def add(self, step: Step) -> None:
        packet = step.packet
        stamp = None if packet.pts is None or not packet.time_base else packet.pts * float(packet.time_base)
        self._waiting[step.number] = _Waiting(bytes(packet), packet.is_keyframe, stamp)
        self._waiting_bytes += packet.size
        while self._waiting_bytes > MOST_BYTES:
            self._pop()

    def note(self, decoded: Decoded) -> None:
        """The emitter has just dealt with this frame."""
        if (own := self._waiting.get(decoded.number)) is not None and own.shown is None:
            own.shown = self._emitter.time_reached
            self._stamp_to_time = None if own.stamp is None else own.shown - own.stamp
            self._highest_shown = max(self._highest_shown, decoded.number)
        due = 0
        for number, each in self._waiting.items():
            if number > self._highest_shown:
                break
            if each.shown is None and number >= self._highest_shown - _DEEPEST_REORDERING:
                return
            due += 1
        self._release(due)
        if self._ready and (
            self._emitter.job.live
            or self._ready[-1].decoded - self._ready[0].decoded >= _SECONDS_IN_A_MESSAGE
        ):
            self._send()

    def finish(self) -> None:
        self._release(sum(number <= self._highest_shown for number in self._waiting))
        self._send()

    def _guess(self, waiting: _Waiting) -> float | None:
        if waiting.shown is not None or waiting.stamp is None or self._stamp_to_time is None:
            return waiting.shown
        return waiting.stamp + self._stamp_to_time

    def _pop(self) -> tuple[int, _Waiting]:
        number, oldest = self._waiting.popitem(last=False)
        self._waiting_bytes -= len(oldest.data)
        return number, oldest

    def _release(self, count: int) -> None:
        group = [self._pop() for _ in range(count)]
        if not (group and self._is_open):
            return
        now = self._emitter.time_reached
        times = [now if (guess := self._guess(each)) is None else guess for _, each in group]
        delay = self._track.codec_context.reorder_depth * self._step
        for (number, each), shown, latest in zip(group, times, _decoding_times(times, delay), strict=True):
            self._last_decoded = decoded = max(latest, self._last_decoded + _TICK)
            self._ready.append(Packet(number, each.data, each.is_key, max(shown, decoded), decoded))
        if self._early is not None:
            for packet in self._ready:
                self._early.add(packet)
            self._early.forget_before(now - self._before - _OVERLAP)
            self._ready = []
            if self._emitter.is_under_way:
                self._ready, self._early = self._early.since(-math.inf), None

    def _send(self) -> None:
        ready, self._ready, shift = self._ready, [], self._emitter.time_shift
        if ready:
            shifted = [
                each._replace(shown=each.shown + shift, decoded=each.decoded + shift) for each in ready
            ]
            self._emitter.link.send(Packets(shifted))


def _decoding_times(times_shown: list[float], delay: float) -> list[float]:
    """Evenly paced where they can be, and each in time for its own frame and all that follow."""
    times, latest = [], math.inf
    for shown, paced in zip(reversed(times_shown), sorted(times_shown, reverse=True), strict=True):
        times.append(latest := min(latest - _TICK, shown, paced - delay))
    return times[::-1]
