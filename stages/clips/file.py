"""Writes one clip, on a thread of its own so that no disk can hold up the pipeline."""

import contextlib
import errno
import functools
import io
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

from headrace.pipeline.loops import Lane
from headrace.stages.clips.folder import folder_at
from headrace.stages.clips.fragments import drop_partial_fragment
from headrace.stages.clips.packets import MOST_BYTES, TICKS, Header, Packet
from headrace.stages.clips.settings import Clips

if TYPE_CHECKING:
    from av.container import OutputContainer

FRAGMENT_SECONDS = 0.5  # at most so much is lost with the process
_MUXER = {
    "movflags": "empty_moov+delay_moov+default_base_moof",
    "frag_duration": str(round(FRAGMENT_SECONDS * 1e6)),
    "flush_packets": "1",
}
_TIME_BASE = Fraction(1, TICKS)
_INDEX_BYTES = 40  # what MP4 adds for a packet, roughly


class ClipFile:
    def __init__(self, path: Path, header: Header, clips: Clips, on_failure: Callable[[str], None]) -> None:
        self.path, self._header, self._clips, self._on_failure = path, header, clips, on_failure
        self._folder, self._lane = folder_at(clips.folder), Lane("clip")
        self._container: OutputContainer | None = None
        self._bytes_given = self._bytes_written = 0
        self._zero: float | None = None
        self._last_tick = -(2**62)
        self.has_failed = False

    def write(self, packets: Sequence[Packet]) -> None:
        """The first is a key frame. This never blocks."""
        if self._bytes_given - self._bytes_written > MOST_BYTES:
            self._fail(OSError(errno.EBUSY, "the disk does not keep up"))
        if not self.has_failed:
            self._bytes_given += sum(len(each.data) for each in packets)
            self._lane.submit(functools.partial(self._write, packets))

    def close(self) -> Future[None]:
        closed = self._lane.submit(self._close)
        self._lane.close()
        return closed

    def _write(self, packets: Sequence[Packet]) -> None:
        try:
            for packet in packets:
                if not self.has_failed:
                    self._mux(packet)
                self._bytes_written += len(packet.data)
        except Exception as error:
            self._fail(error)
            self._close()

    def _mux(self, packet: Packet) -> None:
        import av

        if self._zero is None:
            self._zero = packet.shown
            self._open()
        if packet.shown < self._zero:  # it is shown before the key frame, and made from what the clip lacks
            return
        self._make_room(len(packet.data) + _INDEX_BYTES)
        assert self._container is not None
        copy = av.Packet(packet.data)
        copy.stream, copy.time_base = self._container.streams[0], _TIME_BASE
        copy.dts = self._last_tick = max(round((packet.decoded - self._zero) * TICKS), self._last_tick + 1)
        copy.pts = max(round((packet.shown - self._zero) * TICKS), self._last_tick)
        copy.duration, copy.is_keyframe = round(self._header.step * TICKS), packet.is_key
        self._container.mux(copy)

    def _make_room(self, size: int) -> None:
        if self._clips.max_gigabytes is not None:
            self._folder.make_room(self.path, size, self._clips.max_gigabytes * 1e9)

    def _open(self) -> None:
        import av

        header = self._header
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._folder.being_written[self.path] = 0
        self._make_room(len(header.template) + len(header.extradata or b"") + _INDEX_BYTES)
        self.path.unlink(missing_ok=True)  # writing through a link could reach a file outside the folder
        self._container = av.open(f"file:{self.path}", "w", "mp4", container_options=_MUXER)
        with av.open(io.BytesIO(header.template), "r", "mp4") as template:
            track = self._container.add_stream_from_template(template.streams.video[0], opaque=True)
        track.time_base, codec = _TIME_BASE, track.codec_context
        codec.extradata, codec.sample_aspect_ratio = header.extradata, header.aspect
        codec.pix_fmt, (codec.width, codec.height) = header.pixel_format, header.size

    def _close(self) -> None:
        container, self._container = self._container, None
        try:
            if container is not None:
                container.close()
        except Exception as error:
            self._fail(error)
        if container is not None and self.has_failed:
            with contextlib.suppress(OSError):
                if not drop_partial_fragment(self.path):
                    self.path.unlink()
        self._folder.being_written.pop(self.path, None)

    def _fail(self, error: Exception) -> None:
        had_failed, self.has_failed = self.has_failed, True
        if not had_failed:
            reason = getattr(error, "strerror", None) or error
            self._on_failure(f"Cannot write {self.path}: {reason}. Make room, or choose another folder.")
