"""One annotated video for each stream."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import numpy as np
from PIL import Image, ImageOps

from headrace.errors import PipelineError, UsageError
from headrace.log import get_logger
from headrace.stages.clips.fragments import drop_partial_fragment
from headrace.stages.results.drawing import annotated, as_shown
from headrace.stages.results.result import Result, with_pixels
from headrace.stages.sinks.blur import Blur
from headrace.stages.zones.places import as_classes
from headrace.system import native

log = get_logger(__name__)

_SUFFIX = ".mp4"
_LONGEST_STEM = 200  # bytes; file systems allow 255
_UNSAFE = re.compile(r'^\.|[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]')
_TICKS = 90_000  # in a second
_FIRST_STEP = _TICKS // 25
_KEYFRAME_TICKS = 2 * _TICKS
_BT709, _LIMITED_RANGE = 1, 1
# A fragment is complete by itself, so the file plays wherever it is cut off.
_MUXER = {"movflags": "empty_moov+default_base_moof", "frag_duration": "1000000", "flush_packets": "1"}
_ENCODER = {"preset": "superfast", "tune": "zerolatency", "crf": "21"}


class VideoWriter:
    """Writes each stream's results, which must hold images, to `folder/STREAM.mp4` with what was found.

    Without `annotate`, nothing is drawn. `blur` hides the objects of some classes, or with True of all.
    An earlier video of that name is replaced. A folder is refused if that could hit a result's source or
    one of the paths in `keep`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        keep: Iterable[str | os.PathLike[str]] = (),
        annotate: bool = True,
        blur: bool | str | Iterable[str | int] = False,
    ) -> None:
        self._folder, self._annotate = Path(folder), annotate
        self._does_blur = not (blur is False or blur is None or blur in ((), []))
        self._blurred = as_classes(blur, "blur") if self._does_blur and blur is not True else None
        self._unmet = set(self._blurred or ())
        self._blurs: dict[str, Blur] = {}
        self._videos: dict[str, _Video] = {}
        self._stems: set[str] = set()
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot make the folder {folder} for videos: {error.strerror}. Choose another."
            ) from None
        for path in keep:
            self._check_safe(Path(path))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with contextlib.suppress(PipelineError) if error else contextlib.nullcontext():
            self.close()

    def write(self, result: Result) -> Path:
        """Add a frame at its `time`, and give the video's path. This blocks while it draws and encodes."""
        if self._does_blur and result.image is not None:
            blur = self._blurs.setdefault(result.stream, Blur(self._blurred))
            result = with_pixels(result, blur.apply(result, result.image))
            self._unmet -= blur.met
        image = annotated(result) if self._annotate else as_shown(result)
        if result.stream not in self._videos:
            self._check_safe(Path(result.source))
            self._videos[result.stream] = _Video(self._new_path(result.stream), image.size, result.time)
        self._videos[result.stream].write(image, result.time)
        return self._videos[result.stream].path

    def finish(self, stream: str) -> None:
        """Close one stream's video, which frees its encoder. Later results of that name start a new file."""
        self._blurs.pop(stream, None)
        if stream in self._videos:
            self._videos.pop(stream).close()

    def close(self) -> None:
        unmet, self._unmet = self._unmet, set()
        if unmet and self._stems:
            classes = ", ".join(sorted(map(str, unmet)))
            log.warning("nothing blurred", classes=classes, reason="no result had them. Check the spelling")
        with contextlib.ExitStack() as every_video:
            for stream in self._videos:
                every_video.callback(self.finish, stream)

    def _check_safe(self, path: Path) -> None:
        with contextlib.suppress(OSError):  # most sources are no files
            for each in (path, path.resolve(strict=True)):
                if each.suffix.lower() == _SUFFIX and each.parent.samefile(self._folder):
                    raise UsageError(
                        f"Videos written to {self._folder} could overwrite {path}. Choose another folder."
                    )

    def _new_path(self, stream: str) -> Path:
        base = _UNSAFE.sub("_", stream).encode()[:_LONGEST_STEM].decode(errors="ignore") or "stream"
        base = f"_{base}" if native.is_device_name(base) else base
        stem, copies = base, 1
        while stem.casefold() in self._stems:
            copies += 1
            stem = f"{base}-{copies}"
        self._stems.add(stem.casefold())
        return self._folder / f"{stem}{_SUFFIX}"


class _Video:
    """H.264 in fragmented MP4, as large as the first frame."""

    def __init__(self, path: Path, size: tuple[int, int], start: float) -> None:
        self.path, self._size, self._start = path, size, start
        self._last_tick, self._last_keyframe = -_FIRST_STEP, 0
        self._has_failed = False
        with self._errors():
            path.unlink(missing_ok=True)  # writing through a link could reach a file outside the folder
            self._container = av.open(f"file:{path}", "w", format="mp4", container_options=_MUXER)
            self._track = self._container.add_stream("libx264", options=_ENCODER)
        codec = self._track.codec_context
        codec.width, codec.height = (side + side % 2 for side in size)
        codec.time_base = self._track.time_base = Fraction(1, _TICKS)
        codec.colorspace, codec.color_range, codec.thread_count = _BT709, _LIMITED_RANGE, 1

    def write(self, image: Image.Image, time: float) -> None:
        rgb = np.asarray(image if image.size == self._size else ImageOps.pad(image, self._size))
        width, height = self._size
        if width % 2 or height % 2:
            rgb = np.pad(rgb, [(0, height % 2), (0, width % 2), (0, 0)], "edge")
        frame = av.VideoFrame.from_ndarray(rgb, "rgb24").reformat(
            format="yuv420p", dst_colorspace="ITU709", dst_color_range=_LIMITED_RANGE, threads=1
        )
        frame.pts = tick = max(round((time - self._start) * _TICKS), self._last_tick + 1)
        frame.time_base = Fraction(1, _TICKS)
        if tick - self._last_keyframe >= _KEYFRAME_TICKS:
            frame.pict_type, self._last_keyframe = av.video.frame.PictureType.I, tick
        step, self._last_tick = tick - self._last_tick, tick
        with self._errors():
            for packet in self._track.encode(frame):
                packet.duration = step  # only the last frame's counts: others last until the next
                self._container.mux(packet)

    def close(self) -> None:
        said_already = contextlib.suppress(PipelineError) if self._has_failed else contextlib.nullcontext()
        try:
            with said_already, self._errors(), self._container:
                self._container.mux(self._track.encode())
        finally:
            with contextlib.suppress(OSError):
                drop_partial_fragment(self.path)

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, av.FFmpegError) as error:
            self._has_failed = True
            raise PipelineError(
                f"Cannot write {self.path}: {error.strerror}. What it holds so far still plays. "
                "Make room, or choose another folder."
            ) from None
