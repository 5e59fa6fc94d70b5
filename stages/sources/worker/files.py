"""Open local media, and say in plain words what is wrong with what cannot be opened."""

from collections.abc import Mapping
from pathlib import Path

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Disposition

from headrace.errors import SourceError
from headrace.stages.pictures.layout import MAX_SIDE, check_size
from headrace.stages.sources.worker.pixels import Planes, planes_of

# FFmpeg would draw these text formats as terminal art.
_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf"}
# Keeps FFmpeg from allocating a huge frame while it probes, before we can see its size.
SIZE_LIMIT = {"max_pixels": str((MAX_SIDE + 64) ** 2)}
NO_FRAME = (
    f"no frame of it can be decoded. It is damaged, or larger than the limit of {MAX_SIDE} pixels a side"
)


def open_file(path: Path, options: Mapping[str, str], hwaccel: HWAccel | None = None) -> InputContainer:
    try:
        if path.is_file() and path.stat().st_size == 0:
            raise SourceError("the file is empty. Copy or record it again")
        # With these, a colon in the name is no protocol and a percent sign no pattern.
        return av.open(
            f"file:{path}", options={**SIZE_LIMIT, "pattern_type": "none", **options}, hwaccel=hwaccel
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
    track = next((each for each in tracks if each is best), tracks[0])
    if track.codec_context is None:
        raise SourceError("FFmpeg has no decoder for its video. Convert it to H.264")
    check_size(track.codec_context.width, track.codec_context.height)
    track.codec_context.options.update(SIZE_LIMIT)
    return track


def read_still(path: Path) -> Planes:
    with open_file(path, {}) as container:
        track = video_track(container)
        track.codec_context.thread_count = 1
        try:
            frame = next(container.decode(track), None)
        except av.FFmpegError:
            frame = None
        if frame is None or frame.is_corrupt:
            raise SourceError(NO_FRAME)
        return planes_of(frame, track.codec_context.name)
