"""Read a video from start to end. One thread opens, reads and closes it."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

from headrace.errors import SourceError
from headrace.stages.sources.worker import network, parts
from headrace.stages.sources.worker.decoder import (
    Damage,
    Decoded,
    Decoder,
    Output,
    Packet,
    Step,
    frame_step,
    last_step,
    numbered,
)
from headrace.stages.sources.worker.emitter import BrokenOff, Emitter, NeedsSoftware
from headrace.stages.sources.worker.files import MATROSKA, MP4, NO_FRAME, PLAYLISTS, open_file, video_track
from headrace.stages.sources.worker.gpu_memory import GpuPlanes
from headrace.stages.sources.worker.messages import Opened
from headrace.stages.sources.worker.options import unused_options
from headrace.stages.sources.worker.pixels import Planes, planes_of, planes_on_gpu
from headrace.stages.sources.worker.tape import Tape
from headrace.stages.sources.worker.thinning import Thinning, can_thin
from headrace.stages.sources.worker.webcams import open_webcam

_UNTIMED_FORMATS = {"mpjpeg", "mjpeg", "jpeg_pipe"}  # FFmpeg makes up 25 frames a second for these
_DEMUX_ERRORS_IN_A_ROW = 100
_WEBCAM_PAUSE = 0.004
_LONGEST_OVERRUN = 1.0  # seconds by which a recording may outlast its header's word
_MADE_UP_DURATION = 7 * 24 * 3600.0
_MADE_UP_SIZES = {2**bits - 1 for bits in (31, 32, 63)} | {10**digits - 1 for digits in range(8, 19)}


class Video:
    def __init__(
        self,
        emitter: Emitter,
        format_name: str | None,
        hwaccel: HWAccel | None = None,
        warning: tuple[str, str] | None = None,
    ) -> None:
        self._emitter, self._job, self._format_name = emitter, emitter.job, format_name
        self._hwaccel, self._warning = hwaccel, warning
        self._end_reached = 0.0  # by any track
        self._time_units: dict[int, float] = {}  # by track, as PyAV makes a Fraction each time it is asked
        self._last_packet, self._last_damaged = 0, -1  # their numbers
        self._has_announced = self._can_thin = False
        self._read_error: OSError | av.FFmpegError | None = None

    def play(self) -> None:
        with contextlib.ExitStack() as self._to_close:
            self._container = self._to_close.enter_context(self._open())
            self._prepare()
            self._tape = None
            if self._job.clips_before is not None:
                self._tape = Tape(self._emitter, self._track, self._step, self._job.clips_before)
                self._to_close.callback(self._tape.finish)
            try:
                for output in self._outputs():
                    if isinstance(output, Decoded):
                        self._emit(output)
                    else:
                        self._count_damage(output)
                if self._read_error is not None:
                    raise self._read_error
            except (OSError, av.FFmpegError) as error:
                is_garbled = isinstance(error, av.error.InvalidDataError) and self._format == "mpjpeg"
                kind = network.Garbled if is_garbled else BrokenOff
                raise kind(f"it broke off: {network.reason(error, self._job)}") from None
            if not self._has_announced and not self._job.start:
                raise SourceError(NO_FRAME) if self._is_recording else network.Garbled("it sent no video")
            if self._is_recording and self._is_cut_short():
                raise SourceError(
                    f"it is cut short after {self._emitter.time_reached:.1f} s; "
                    "the frames up to there were read. Check that it was copied whole"
                )

    def _open(self) -> InputContainer:
        job = self._job
        if job.kind == "file":
            return open_file(Path(job.location), job.options, self._format_name, self._hwaccel)
        if job.kind == "camera":
            return open_webcam(job, self._hwaccel)
        return network.open_url(job, self._format_name, self._hwaccel)

    def _prepare(self) -> None:
        job, container = self._job, self._container
        self._format = container.format.name
        self._track = track = video_track(container)
        self._codec, self._step = track.codec_context.name, frame_step(track)
        self._time_zero = (container.start_time or 0) / av.time_base
        self._duration = (container.duration or 0) / av.time_base
        self._proves_live_at = math.inf
        if job.kind == "network":
            self._is_recording = self._looks_like_a_recording()
        else:
            self._is_recording = job.kind == "file" and Path(job.location).is_file()
        self._clock_zero = (
            time.monotonic() if self._format in _UNTIMED_FORMATS and not self._is_recording else None
        )
        # Only an indexed file lands on a key frame. Elsewhere we go back further than any sane one lies.
        seek_to = job.counts_from - (1 if self._format in (MP4, MATROSKA, "avi") else 30)
        self._starts_midway = seek_to > 0 or not self._is_recording
        if seek_to > 0 and self._is_recording and track.start_time is not None and track.time_base:
            container.seek(int((seek_to + self._time_zero) / float(track.time_base)), stream=track)

    def _looks_like_a_recording(self) -> bool:
        if self._format in PLAYLISTS:
            return bool(self._duration)
        # A URL of one picture is a camera's snapshot, new each time.
        if self._format == "image2" or self._format.endswith("_pipe"):
            return False
        # Cameras that have to give a length or a duration make one up.
        if self._format == "mpjpeg" or (self._format_name == "mjpeg" and self._job.live):
            return False
        if (size := self._container.size) and size not in _MADE_UP_SIZES:
            return True
        # In fragments, the duration is only that of the first few.
        if not 0 < self._duration < _MADE_UP_DURATION or (self._format == MP4 and not self._track.frames):
            return False
        self._proves_live_at = self._time_zero + self._duration + _LONGEST_OVERRUN
        return True

    def _outputs(self) -> Iterator[Output]:
        job, steps = self._job, self._steps()
        if job.kind != "file" or job.live or not self._is_recording:
            return self._decode(steps, job.threads)
        # Unless packets and frames have matched so far, only decoding finds the place to resume at.
        resumes = job.resume > job.origin.frame and job.is_undamaged
        self._can_thin = not job.options and can_thin(self._track)
        if (job.fps or resumes or job.counts_from < job.start) and self._can_thin:
            thinning = Thinning(job, self._track, self._time_zero)
            return thinning.fill_in(self._decode_on_idle_cores(thinning.choose(steps)))
        return self._decode_on_idle_cores(steps)

    def _decode_on_idle_cores(self, steps: Iterator[Step]) -> Iterator[Output]:
        cores = self._job.threads
        if self._hwaccel or cores < parts.FEWEST_CORES:
            return self._decode(steps, cores)
        plan, pieces = parts.plan_parts(ahead := parts.ReadAhead(steps), self._track.codec_context, cores)
        if plan is None:
            return self._decode(itertools.chain.from_iterable(pieces), cores)
        self._to_close.enter_context(self._emitter.link.copying_on_threads(cores))
        twins = self._to_close.enter_context(contextlib.ExitStack())

        def new_decoder(threads: int) -> Decoder:
            # Only opening the file again gives a decoder all that the container has to say, such as rotation.
            return Decoder(video_track(twins.enter_context(self._open())), self._job, threads)

        outputs = parts.Lanes(pieces, plan, new_decoder).outputs()
        return ahead.between(self._to_close.enter_context(contextlib.closing(outputs)))

    def _decode(self, steps: Iterator[Step], cores: int) -> Iterator[Output]:
        decoder = Decoder(self._track, self._job, 1 if self._hwaccel else min(cores, parts.MOST_THREADS))
        for step in steps:
            outputs = decoder.decode(step)
            is_first_key = step.packet.is_keyframe and not self._has_announced
            if self._hwaccel and is_first_key and Damage(step.number, is_error=True) in outputs:
                raise BrokenOff("the hardware decoder refused it")
            yield from outputs

    def _steps(self) -> Iterator[Step]:
        """The track's packets, and an empty one at the end."""
        errors, is_file = 0, self._job.kind == "file"
        while True:
            try:
                for packet in self._container.demux():
                    errors = 0
                    self._note_time(packet)
                    # Elsewhere, sound could hide that the video has stopped.
                    self._emitter.show_life() if is_file else self._emitter.link.listen()
                    if packet.stream is self._track and packet.size:
                        self._last_packet += 1
                        step = numbered(cast("Packet", packet), self._last_packet)
                        if self._tape is not None:
                            self._tape.add(step)
                        yield step
                break
            except (OSError, av.FFmpegError) as error:
                if self._job.kind == "camera" and isinstance(error, BlockingIOError):
                    self._emitter.link.listen(_WEBCAM_PAUSE)  # AVFoundation does not wait for a frame
                    continue
                if not is_file or not isinstance(error, av.error.InvalidDataError):
                    raise
                if (errors := errors + 1) > _DEMUX_ERRORS_IN_A_ROW:
                    self._read_error = error  # for later: we may be far ahead of the frames
                    break
                self._emitter.damaged_packet()
        yield last_step(self._last_packet + 1)

    def _note_time(self, packet: "av.Packet[av.stream.Stream]") -> None:
        if (unit := self._time_units.get(track := packet.stream_index)) is None:
            unit = self._time_units[track] = float(packet.time_base or 0)
        if packet.pts is not None and unit:
            end = (packet.pts + (packet.duration or 0)) * unit
            self._end_reached = max(self._end_reached, end)
            if end > self._proves_live_at:
                self._is_recording, self._proves_live_at = False, math.inf
                self._announce()

    def _count_damage(self, damage: Damage) -> None:
        if self._hwaccel and self._job.hwaccel == "auto" and self._is_recording and not self._job.live:
            raise NeedsSoftware
        # Whoever joins a stream between key frames cannot decode what comes first.
        if self._has_announced or not (damage.is_error and self._starts_midway):
            self._last_damaged = damage.number
            self._emitter.damaged_packet()

    def _emit(self, decoded: Decoded) -> None:
        if not self._has_announced:
            self._announce()
        if self._tape is not None:
            self._tape.open(decoded)
        if self._clock_zero is not None:
            stamp: float | None = time.monotonic() - self._clock_zero
        else:
            stamp = None if decoded.stamp is None else decoded.stamp - self._time_zero
        self._emitter.frame(stamp, functools.partial(self._read, decoded))
        if self._tape is not None:
            self._tape.note(decoded)

    def _read(self, decoded: Decoded) -> Planes | GpuPlanes | str:
        # The decoder has painted over what it lost, and a model would believe it.
        if decoded.frame is None or decoded.frame.is_corrupt:
            return "a frame is damaged"
        gpu = self._job.gpu
        on_gpu = None if gpu is None else planes_on_gpu(decoded.frame, gpu, decoded.aspect)
        return on_gpu or planes_of(decoded.frame, self._codec, decoded.aspect)

    def _announce(self) -> None:
        job, self._has_announced = self._job, True
        frames = self._track.frames or self._duration / self._step
        expected = (min(frames, job.end / self._step) if job.end else frames) - job.counts_from / self._step
        hwaccel = None if self._hwaccel is None else job.hwaccel if job.gpu is None else "cuda"
        total = round(expected) if self._is_recording and expected >= 1 else None
        unused = unused_options(job.options, self._track, is_file=job.kind == "file") if job.options else ()
        opened = Opened(
            self._is_recording, total, self._codec, self._warning, hwaccel, self._can_thin, unused
        )
        comes_in_bursts = self._is_recording or self._format in (MP4, *PLAYLISTS)
        self._emitter.open(opened, self._step, comes_in_bursts=comes_in_bursts)

    def _is_cut_short(self) -> bool:
        container, track = self._container, self._track
        if self._format == MP4:
            entries = track.index_entries
            last = entries[len(entries) - 1] if len(entries) else None
            return last is not None and container.size is not None and last.pos + last.size > container.size
        if self._format == MATROSKA:
            promised = self._duration
        else:
            promised = track.frames * float(track.time_base or 0) if self._format == "avi" else 0.0
        ends_damaged = self._last_damaged >= self._last_packet
        return ends_damaged or self._end_reached < promised - max(0.2, 3 * self._step)
