"""Read a video or a folder of pictures from start to end. One thread opens, reads and closes it."""

import functools
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import av
from av.codec.hwaccel import HWAccel, hwdevices_available
from av.container import InputContainer

from headrace.errors import SourceError
from headrace.stages.sources.worker import network
from headrace.stages.sources.worker.emitter import BrokenOff, Emitter
from headrace.stages.sources.worker.files import NO_FRAME, open_file, read_still, video_track
from headrace.stages.sources.worker.messages import Job, Opened
from headrace.stages.sources.worker.pixels import Planes, planes_of
from headrace.stages.sources.worker.timeline import DEFAULT_STEP

_PICTURE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_MP4, _MATROSKA = "mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm"
_UNTIMED_FORMATS = {"mpjpeg", "mjpeg", "jpeg_pipe"}  # FFmpeg makes up 25 frames a second for these
_DEMUX_ERRORS_IN_A_ROW = 100


def play(emitter: Emitter) -> None:
    job = emitter.job
    if job.kind == "file" and Path(job.location).is_dir():
        _play_folder(Path(job.location), emitter)
    elif job.hwaccel is None:
        _Video(emitter).play()
    else:
        _play_accelerated(job.hwaccel, emitter)
    emitter.end()


def _play_accelerated(device_type: str, emitter: Emitter) -> None:
    try:
        # PyAV's own fallback would be silent, so we make it fail and start again.
        _Video(emitter, HWAccel(device_type, allow_software_fallback=False)).play()
    except (SourceError, ValueError, RuntimeError):
        if emitter.has_frames:
            raise
        offered = ", ".join(hwdevices_available()) or "none"
        _Video(
            emitter, warning=f"hwaccel={device_type!r} cannot decode it here (FFmpeg has: {offered})"
        ).play()


def _play_folder(folder: Path, emitter: Emitter) -> None:
    paths = [
        path for path in folder.iterdir() if path.suffix.lower() in _PICTURE_SUFFIXES and path.name[0] != "."
    ]
    if not paths:
        raise SourceError("the folder has no pictures. To run the videos in it, name them one by one")
    emitter.open(Opened(True, len(paths), "pictures", None), DEFAULT_STEP, comes_in_bursts=True)
    for place, path in enumerate(sorted(paths, key=_natural_order)):
        emitter.link.listen()
        emitter.frame(place * DEFAULT_STEP, functools.partial(_read_picture, path), path.name)


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", path.name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], path.name


def _read_picture(path: Path) -> Planes | str:
    try:
        return read_still(path)
    except SourceError as error:
        return f"{path.name}: {error}"


def _read_frame(frame: av.VideoFrame, codec: str) -> Planes | str:
    # The decoder has painted over what it lost, and a model would believe it.
    return "a frame is damaged" if frame.is_corrupt else planes_of(frame, codec)


def _open(job: Job, hwaccel: HWAccel | None) -> InputContainer:
    if job.kind == "file":
        return open_file(Path(job.location), job.options, hwaccel)
    return network.open_camera(job, hwaccel) if job.kind == "camera" else network.open_url(job, hwaccel)


class _Video:
    def __init__(self, emitter: Emitter, hwaccel: HWAccel | None = None, warning: str | None = None) -> None:
        self._emitter, self._job, self._hwaccel, self._warning = emitter, emitter.job, hwaccel, warning
        self._end_reached = 0.0  # by any track
        self._ends_damaged = False

    def play(self) -> None:
        with _open(self._job, self._hwaccel) as self._container:
            self._prepare()
            try:
                for packet in self._packets():
                    self._decode(packet)
            except (OSError, av.FFmpegError) as error:
                raise BrokenOff(f"it broke off: {network.reason(error, self._job)}") from None
            if not self._emitter.has_frames and not self._job.start:
                raise SourceError(NO_FRAME) if self._is_recording else BrokenOff("it sent no video")
            if self._is_recording and self._is_cut_short():
                raise SourceError(
                    f"it is cut short after {self._emitter.time_reached:.1f} s; "
                    "the frames up to there were read. Check that it was copied whole"
                )

    def _prepare(self) -> None:
        job, container = self._job, self._container
        self._format = container.format.name
        if job.kind == "file":
            self._is_recording = Path(job.location).is_file()
        else:
            has_size = self._format not in ("hls", "dash") and bool(container.size)
            # A URL of one picture is a camera's snapshot, new each time.
            is_snapshot = self._format == "image2" or self._format.endswith("_pipe")
            self._is_recording = (
                job.kind == "network" and bool(container.duration or has_size) and not is_snapshot
            )
        self._track = track = video_track(container)
        track.codec_context.options.update(job.options)
        track.codec_context.thread_count = job.threads
        # Threads that work on several frames at once hold frames back.
        track.codec_context.thread_type = "SLICE" if job.live else "AUTO"
        self._codec, rate = track.codec_context.name, track.guessed_rate
        self._step = 1 / float(rate) if rate and 0 < float(rate) <= 1000 else DEFAULT_STEP
        self._time_zero = (container.start_time or 0) / av.time_base
        self._clock_zero = (
            time.monotonic() if self._format in _UNTIMED_FORMATS and not self._is_recording else None
        )
        # Only an indexed file lands on a key frame. Elsewhere we go back further than any sane one lies.
        seek_to = job.start - (1 if self._format in (_MP4, _MATROSKA, "avi") else 30)
        self._starts_midway = seek_to > 0 or not self._is_recording
        if seek_to > 0 and self._is_recording and track.start_time is not None and track.time_base:
            container.seek(int((seek_to + self._time_zero) / float(track.time_base)), stream=track)

    def _packets(self) -> Iterator["av.Packet[av.VideoStream]"]:
        errors = 0
        while True:
            try:
                for packet in self._container.demux():
                    errors = 0
                    self._emitter.link.listen()
                    if packet.pts is not None and packet.time_base:
                        end = (packet.pts + (packet.duration or 0)) * float(packet.time_base)
                        self._end_reached = max(self._end_reached, end)
                    if packet.stream is self._track:
                        yield cast("av.Packet[av.VideoStream]", packet)
                return
            except av.error.InvalidDataError:
                errors += 1
                if self._job.kind != "file" or errors > _DEMUX_ERRORS_IN_A_ROW:
                    raise
                self._emitter.damaged_packet()

    def _decode(self, packet: "av.Packet[av.VideoStream]") -> None:
        is_damaged, frames = packet.is_corrupt, []
        try:
            frames = self._track.codec_context.decode(packet)
        except av.FFmpegError:
            if self._hwaccel and packet.is_keyframe and not self._emitter.has_frames:
                raise
            # Whoever joins a stream between key frames cannot decode what comes first.
            is_damaged = self._emitter.has_frames or not self._starts_midway
        if packet.size:
            self._ends_damaged = is_damaged
        if is_damaged:
            self._emitter.damaged_packet()
        for frame in frames:
            if frame.is_corrupt and not is_damaged:
                self._ends_damaged = True
                self._emitter.damaged_packet()
            if not self._emitter.has_frames:
                self._announce()
            self._emitter.frame(self._stamp(frame), functools.partial(_read_frame, frame, self._codec))

    def _announce(self) -> None:
        track, duration = self._track, (self._container.duration or 0) / av.time_base
        expected = (track.frames or duration / self._step) - self._job.start / self._step
        decoder = self._codec + (f" ({self._job.hwaccel})" if self._hwaccel else "")
        total = round(expected) if self._is_recording and expected >= 1 else None
        opened = Opened(self._is_recording, total, decoder, self._warning)
        self._emitter.open(
            opened, self._step, comes_in_bursts=self._is_recording or self._format in ("hls", "dash")
        )

    def _stamp(self, frame: av.VideoFrame) -> float | None:
        if self._clock_zero is not None:
            return time.monotonic() - self._clock_zero
        ticks, delay, time_base = frame.best_effort_timestamp, 0.0, self._track.time_base
        if (
            self._format == "avi"
        ):  # it stores only decoding times, and FFmpeg's guesses go wrong with B-frames
            ticks, delay = frame.dts, self._track.codec_context.reorder_depth * self._step
        if ticks is None or not time_base:
            return None
        return ticks * time_base.numerator / time_base.denominator - delay - self._time_zero

    def _is_cut_short(self) -> bool:
        container, track = self._container, self._track
        if self._format == _MP4:
            entries = track.index_entries
            last = entries[len(entries) - 1] if len(entries) else None
            return last is not None and container.size is not None and last.pos + last.size > container.size
        if self._format == _MATROSKA:
            promised = (container.duration or 0) / av.time_base
        else:
            promised = track.frames * float(track.time_base or 0) if self._format == "avi" else 0.0
        return self._ends_damaged or self._end_reached < promised - max(0.2, 3 * self._step)
