"""Open media with FFmpeg, and say in plain words what is wrong with a file that cannot be opened."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Discard, Disposition

from headrace.errors import SourceError
from headrace.stages.pictures.layout import MAX_SIDE, check_size
from headrace.stages.sources.worker.pixels import Planes, pixel_aspect, planes_of

PYAV_VERSION = int(av.__version__.partition(".")[0])
MP4, MATROSKA, PLAYLISTS = "mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm", ("hls", "dash")
# Pillow is not asked about these, which spares most workers from loading it.
VIDEO_SUFFIXES = {
    ".avi",
    ".flv",
    ".h264",
    ".hevc",
    ".m4v",
    ".mjpeg",
    ".mjpg",
    ".mkv",
    ".mov",
    ".mp4",
    ".ts",
    ".webm",
}
NO_FRAME = (
    f"no frame of it can be decoded. It is damaged, or larger than the limit of {MAX_SIDE} pixels a side"
)
# FFmpeg would draw these text formats as terminal art.
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}
_PHOTO_BRANDS = {"heic", "heix", "mif1", "avif"}
# Keeps FFmpeg from allocating a huge frame while it probes, before we can see its size.
_SIZE_LIMIT = {"max_pixels": str((MAX_SIDE + 64) ** 2)}
# PyAV 18 refuses a video for a tag that is not UTF-8. Later versions do not, and lack this argument.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if PYAV_VERSION < 19 else {}


def open_container(
    location: str, options: Mapping[str, str], format_name: str | None, **settings: Any
) -> InputContainer:
    if format_name is not None and format_name not in av.formats_available:
        raise SourceError(f"FFmpeg has no format {format_name!r}. Give one that `ffmpeg -demuxers` lists")
    container: InputContainer = av.open(
        location, "r", format_name, {**_SIZE_LIMIT, **options}, **settings, **_ANY_TAGS
    )
    return container


def open_file(
    path: Path, options: Mapping[str, str], format_name: str | None = None, hwaccel: HWAccel | None = None
) -> InputContainer:
    try:
        if path.is_file() and path.stat().st_size == 0:
            raise SourceError("the file is empty. Copy or record it again")
        # With these, a colon in the name is no protocol and a percent sign no pattern.
        return open_container(
            f"file:{path}", {"pattern_type": "none", **options}, format_name, hwaccel=hwaccel
        )
    except FileNotFoundError:
        raise SourceError("there is no such file. Check the path") from None
    except (PermissionError, IsADirectoryError) as error:
        raise SourceError(f"{error.strerror}. Give a file that this user may read") from None
    except (OSError, av.FFmpegError) as error:
        raise SourceError(
            f"it is not a video or picture, or it is truncated or damaged ({error.strerror}). "
            "Check that it plays, and that it was copied whole"
        ) from None


def video_track(container: InputContainer) -> av.VideoStream:
    tracks = [each for each in container.streams.video if not each.disposition & Disposition.attached_pic]
    if not tracks or container.format.name in _TEXT_FORMATS:
        raise SourceError("it has no video track. Give a video or a picture")
    best = container.streams.best("video")
    if container.format.name in PLAYLISTS:
        best = max(tracks, key=_merit_of_variant)
        for each in container.streams:  # FFmpeg downloads whatever is not discarded
            each.discard = Discard.default if each is best else Discard.all
    track = next((each for each in tracks if each is best), tracks[0])
    if container.metadata.get("major_brand") in _PHOTO_BRANDS and track.disposition & Disposition.dependent:
        raise SourceError(
            "it is a photo stored in tiles. Save it to a file whose name ends in .heic or .avif"
        )
    if track.codec_context is None:
        raise SourceError("FFmpeg has no decoder for its video. Convert it to H.264")
    check_size(track.codec_context.width, track.codec_context.height)
    track.codec_context.options.update(_SIZE_LIMIT)
    return track


def _merit_of_variant(track: av.VideoStream) -> tuple[int, int]:
    codec = track.codec_context
    return codec.width * codec.height if codec else -1, int(track.metadata.get("variant_bitrate", 0))


def first_frame(path: Path) -> Planes:
    with open_file(path, {}) as container:
        track = video_track(container)
        track.codec_context.thread_count = 1
        try:
            frame = next(container.decode(track), None)
        except av.FFmpegError:
            frame = None
        if frame is None or frame.is_corrupt:
            raise SourceError(NO_FRAME)
        return planes_of(frame, track.codec_context.name, pixel_aspect(track.sample_aspect_ratio))
