"""One FFmpeg decoder: packets in, frames and news of damage out."""

import contextlib
import re
from collections import deque
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias, cast

import av

from headrace.stages.sources.worker.messages import Job
from headrace.stages.sources.worker.pixels import pixel_aspect
from headrace.stages.sources.worker.timeline import DEFAULT_STEP

Packet: TypeAlias = "av.Packet[av.VideoStream]"

_CAN_SKIP_ALL = ("h264", "hevc")
_IDR_SLICE, _IDR_AFTER_START_CODE = 5, re.compile(rb"\x00\x00\x01[\x25\x45\x65]")


class Step(NamedTuple):
    """A packet to decode. An empty one draws out the last frames."""

    packet: Packet
    number: int  # counts a reading's packets, from 1
    follows_a_gap: bool = False  # the packets before it were left out
    is_optional: bool = False  # only later frames may need it


class Decoded(NamedTuple):
    frame: av.VideoFrame | None  # None if it was left out, or did not come
    number: int  # of its packet
    stamp: float | None  # seconds on the container's clock
    aspect: float = 1.0


class Damage(NamedTuple):
    number: int  # of the packet at which it showed
    is_error: bool  # the decoder refused a packet


Output = Decoded | Damage


class Decoder:
    def __init__(self, track: av.VideoStream, job: Job, threads: int) -> None:
        self._codec = codec = track.codec_context
        codec.options.update(job.options)
        codec.thread_count = threads
        # Threads that work on several frames at once hold frames back.
        codec.thread_type = "SLICE" if job.live else "AUTO"
        self._time_base = track.time_base and (track.time_base.numerator, track.time_base.denominator)
        # AVI stores only decoding times, and FFmpeg's guesses go wrong with B-frames.
        self._has_only_decoding_times = track.container.format.name == "avi"
        self._step = frame_step(track)
        # A container's word overrules the bitstream's, which may change on the way.
        self._aspect = pixel_aspect(track.sample_aspect_ratio)
        self._aspect_may_change = self._aspect == pixel_aspect(codec.sample_aspect_ratio)
        # With those threads, what comes of a packet is told so many packets later.
        self._lag = threads - 1 if not job.live and codec.name in _CAN_SKIP_ALL else 0
        self._under_way = deque[Step]()
        self._last_key: Packet | None = None
        self._lacks_earlier_frames = False

    def decode(self, step: Step) -> list[Output]:
        if not step.packet.size:
            return self._drain(step)
        outputs = []
        if step.follows_a_gap:
            outputs = self._drain(last_step(step.number))
            self.reset()
            self._lacks_earlier_frames = True
        if step.packet.is_keyframe:
            self._last_key = step.packet
        if step.is_optional:
            with self._skipping("NONREF"):
                return outputs + self._decode(step)
        return outputs + self._decode(step)

    def reset(self) -> None:
        """Forget all frames, in order to start at a key frame."""
        depth = self._codec.reorder_depth
        self._codec.flush_buffers()
        self._codec.reorder_depth = depth
        self._under_way.clear()

    def _drain(self, empty: Step) -> list[Output]:
        """PyAV drains once, and stops at an error. So packets that it will skip first push out any error."""
        outputs = []
        if self._lag and self._last_key is not None:
            filler = Step(cast("Packet", av.Packet(bytes(self._last_key))), empty.number)
            with self._skipping("ALL"):
                for _ in range(self._lag):
                    outputs += self._decode(filler)
        return outputs + self._decode(empty)

    @contextlib.contextmanager
    def _skipping(self, frames: Literal["NONREF", "ALL"]) -> Iterator[None]:
        self._codec.skip_frame = frames
        try:
            yield
        finally:
            self._codec.skip_frame = "DEFAULT"

    def _decode(self, step: Step) -> list[Output]:
        self._under_way.append(step)
        answered = self._under_way.popleft() if len(self._under_way) > self._lag else None
        number, is_damaged = (
            (answered.number, answered.packet.is_corrupt) if answered else (step.number, False)
        )
        try:
            frames = self._codec.decode(step.packet)
        except av.FFmpegError:
            return [] if self._lacks_earlier_frames else [Damage(number, is_error=True)]
        outputs: list[Output] = [Damage(number, is_error=False)] if is_damaged else []
        for frame in frames:
            self._lacks_earlier_frames = False
            if frame.is_corrupt and not is_damaged:
                outputs.append(Damage(number, is_error=False))
            if frame.key_frame and self._aspect_may_change:
                self._aspect = pixel_aspect(self._codec.sample_aspect_ratio)
            outputs.append(Decoded(frame, frame.duration, self._stamp(frame), self._aspect))
        return outputs

    def _stamp(self, frame: av.VideoFrame) -> float | None:
        ticks, delay = frame.best_effort_timestamp, 0.0
        if self._has_only_decoding_times:
            ticks, delay = frame.dts, self._codec.reorder_depth * self._step
        if ticks is None or not self._time_base:
            return None
        return ticks * self._time_base[0] / self._time_base[1] - delay


def numbered(packet: Packet, number: int) -> Step:
    """Decoders hand a packet's duration on to its frame, and we need none. So it carries the number."""
    packet.duration = number
    return Step(packet, number)


def last_step(number: int) -> Step:
    return Step(cast("Packet", av.Packet()), number)


def frame_step(track: av.VideoStream) -> float:
    rate = track.guessed_rate
    return 1 / float(rate) if rate and 0 < float(rate) <= 1000 else DEFAULT_STEP


def can_start_at(packet: Packet) -> bool:
    """H.264 also marks as key frames those from which the picture only builds up bit by bit."""
    codec = packet.stream.codec_context
    if not packet.is_keyframe or codec.name != "h264" or _is_idr(bytes(packet), codec.extradata):
        return packet.is_keyframe
    trial = av.CodecContext.create("h264", "r")
    trial.extradata, trial.thread_count = codec.extradata, 1
    try:
        frames = trial.decode(packet) or trial.decode(None)
    except av.FFmpegError:
        return False
    return any(frame.pict_type == av.video.frame.PictureType.I for frame in frames)


def _is_idr(data: bytes, header: bytes | None) -> bool:
    if not header or header[0] != 1:
        return bool(_IDR_AFTER_START_CODE.search(data))
    length_bytes, at = (header[4] & 3) + 1, 0
    while (unit := at + length_bytes) < len(data):
        if data[unit] & 31 == _IDR_SLICE:
            return True
        at = unit + int.from_bytes(data[at:unit])
    return False
