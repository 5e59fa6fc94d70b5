"""Play a picture, an animation or a folder of pictures."""

import functools
import re
from pathlib import Path

from headrace.errors import SourceError
from headrace.stages.sources.worker import stills
from headrace.stages.sources.worker.emitter import Emitter
from headrace.stages.sources.worker.files import first_frame
from headrace.stages.sources.worker.messages import Opened
from headrace.stages.sources.worker.pixels import Planes
from headrace.stages.sources.worker.timeline import DEFAULT_STEP

_LEFT_BY_WINDOWS = {"thumbs.db", "desktop.ini"}
_NAMES_SHOWN = 5


def play_pictures(path: Path, emitter: Emitter) -> bool:
    """False if it is for FFmpeg to read."""
    if path.is_dir():
        _play_folder(path, emitter)
        return True
    if (image := stills.open_picture(path)) is None:
        return False
    with image:
        for place, (time, planes) in enumerate(stills.frames_of(image)):
            if not place:
                emitter.open(Opened(True, None, "pictures"), DEFAULT_STEP, comes_in_bursts=True)
            emitter.frame(time, lambda: planes)  # noqa: B023
    return True


def _play_folder(folder: Path, emitter: Emitter) -> None:
    pictures, others = list[Path](), list[Path]()
    for path in sorted(folder.iterdir(), key=natural_order):
        if not is_hidden(path):
            (pictures if is_picture(path) else others).append(path)
        emitter.show_life()
    if not pictures:
        raise SourceError(
            "the folder has no pictures. If it has videos, give it among the sources that a pipeline "
            "opens with, or add them one by one"
        )
    warning = ("passing over files", f"Pillow opens no picture in {listed(others)}") if others else None
    emitter.open(Opened(True, len(pictures), "pictures", warning), DEFAULT_STEP, comes_in_bursts=True)
    for place, path in enumerate(pictures):
        emitter.frame(place * DEFAULT_STEP, functools.partial(_read, path), path.name)


def read_still(path: Path) -> Planes:
    """A picture, or the first frame of an animation or a video."""
    if (image := stills.open_picture(path)) is None:
        return first_frame(path)
    with image:
        return next(stills.frames_of(image))[1]


def _read(path: Path) -> Planes | str:
    try:
        return read_still(path)
    except SourceError as error:
        return f"{path.name}: {error}"


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name.lower() in _LEFT_BY_WINDOWS


def is_picture(path: Path) -> bool:
    """One that is damaged is a picture too, so that it counts as a failed frame."""
    if stills.has_picture_suffix(path):
        return not path.is_dir()
    try:
        image = stills.open_picture(path)
    except SourceError:
        return False
    if image is not None:
        image.close()
    return image is not None


def natural_order(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", path.name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], path.name


def listed(paths: list[Path]) -> str:
    """With one of each suffix first, so that a raw photo is not lost among a thousand label files."""
    examples = {path.suffix.lower(): path for path in reversed(paths)}.values()
    shown = list(dict.fromkeys([*examples, *paths[:_NAMES_SHOWN]]))[: 2 * _NAMES_SHOWN]
    rest = f" and {len(paths) - len(shown)} more" if len(paths) > len(shown) else ""
    return ", ".join(sorted(path.name for path in shown)) + rest
