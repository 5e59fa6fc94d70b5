"""Read pictures as Pillow does. A video decoder would take one tile of a phone's photo for the whole."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError

from headrace.errors import SourceError
from headrace.stages.pictures.layout import MAX_SIDE, Component, PictureLayout, check_size
from headrace.stages.sources.worker.files import VIDEO_SUFFIXES, open_file
from headrace.stages.sources.worker.pixels import Planes

_HEIF_SUFFIXES = {".heic", ".heif", ".hif"}
# Pillow would take the thumbnail in a camera's raw file for the photo.
_RAW_SUFFIXES = {".arw", ".cr2", ".dng", ".nef", ".nrw", ".orf", ".pef", ".rw2", ".srw"}
# It knows these but cannot decode them, or would run Ghostscript on them.
_NOT_PICTURES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
_ANIMATIONS = {"AVIF", "FLI", "GIF", "PNG", "WEBP"}  # other formats' further frames are pages or layers
_SHORTEST_FRAME, _USUAL_FRAME = 20, 100  # milliseconds; browsers and FFmpeg slow shorter ones down so
# Quarter turns and mirroring, by EXIF orientation.
_ORIENTATIONS = {
    2: (0, True),
    3: (2, False),
    4: (2, True),
    5: (3, True),
    6: (3, False),
    7: (1, True),
    8: (1, False),
}


@functools.cache
def _formats_by_suffix() -> dict[str, str]:
    known = Image.registered_extensions().items()
    return {suffix: name for suffix, name in known if name in Image.OPEN and name not in _NOT_PICTURES}


def has_picture_suffix(path: Path) -> bool:
    return path.suffix.lower() in _formats_by_suffix() or path.suffix.lower() in _HEIF_SUFFIXES


def open_picture(path: Path) -> Image.Image | None:
    """None for all that is not a picture to Pillow, whatever its name says."""
    suffix = path.suffix.lower()
    if suffix in VIDEO_SUFFIXES or suffix in _RAW_SUFFIXES:
        return None
    with _refusing_damage():
        image = _identify(path)
    if image is not None and (image.format in _NOT_PICTURES or _is_motion_jpeg(image, path)):
        image.close()
        return None
    return image


def _identify(path: Path) -> Image.Image | None:
    try:
        if not path.is_file():  # what is read from a pipe is gone
            return None
        return Image.open(path)
    except PermissionError:
        return None
    except UnidentifiedImageError:
        import pillow_heif  # few need it

        if not pillow_heif.is_supported(path):
            return None
        _check_boxes(path.read_bytes())
        return pillow_heif.HeifImageFile(path)


def _check_boxes(heif: bytes) -> None:
    """The decoder leaves the tiles that a file has lost blank, and says nothing."""
    at = 0
    while (size := int.from_bytes(heif[at : at + 4])) and heif[at + 4 : at + 8].isalpha():
        at += max(int.from_bytes(heif[at + 8 : at + 16]) if size == 1 else size, 8)
    if at > len(heif):
        raise EOFError(f"{at - len(heif)} bytes are missing")


def _is_motion_jpeg(image: Image.Image, path: Path) -> bool:
    """Such a video begins like a photo."""
    if image.format != "JPEG" or has_picture_suffix(path):
        return False
    with open_file(path, {}, "mjpeg") as container:
        return any(packet.size for place, packet in zip(range(2), container.demux(), strict=False) if place)


def frames_of(image: Image.Image) -> Iterator[tuple[float, Planes]]:
    """Each frame of an animation, or the one of a still, with its time."""
    milliseconds = 0.0
    with _refusing_damage():
        for frame in ImageSequence.Iterator(image) if image.format in _ANIMATIONS else [image]:
            yield milliseconds / 1000, _planes(frame)
            duration = frame.info.get("duration", 0)
            milliseconds += duration if duration >= _SHORTEST_FRAME else _USUAL_FRAME


def _planes(image: Image.Image) -> Planes:
    check_size(*image.size)
    image.load()  # some formats turn the picture upright as they load, and drop the tag
    turns, mirrored = _ORIENTATIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1), (0, False))
    width, height = image.size
    # Pillow's own conversion would clip the levels of a deep grey picture to white.
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        data, grey = image.convert("I").convert("I;16L").tobytes(), Component(0, 2 * width, 2)
        layout = PictureLayout(width, height, (grey, grey, grey), "grey", True, 16, turns, mirrored)
    else:
        data = (image if image.mode == "RGB" else _in_levels(image).convert("RGB")).tobytes()
        red, green, blue = (Component(offset, 3 * width, 3) for offset in range(3))
        layout = PictureLayout(width, height, (red, green, blue), "rgb", True, 8, turns, mirrored)
    return Planes(layout, len(data), [0], [data])


def _in_levels(image: Image.Image) -> Image.Image:
    """Floats run from 0 to 255 in Pillow's own files, and from 0 to 1 in everyone else's."""
    is_in_units = image.mode == "F" and image.getextrema()[1] <= 1  # type: ignore[operator]
    return image.point(lambda level: level * 255 + 0.5) if is_in_units else image


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except SourceError:
        raise
    except Image.DecompressionBombError:
        raise SourceError(f"it is over the limit of {MAX_SIDE} pixels a side. Scale it down") from None
    except Exception as error:  # each of Pillow's formats raises what it likes
        raise SourceError(
            f"the picture is truncated or damaged ({str(error).strip()}). Check that it was copied whole"
        ) from None
