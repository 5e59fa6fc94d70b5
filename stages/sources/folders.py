"""A folder of recordings, at any depth, becomes one stream for each video."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import attrs

from headrace.log import get_logger
from headrace.stages.sources import urls
from headrace.stages.sources.source import Source

log = get_logger(__name__)

# What recorders and camcorders write, beside the suffixes that decode workers know.
_MORE_VIDEO_SUFFIXES = {
    *(".264", ".265", ".3gp", ".asf", ".dav", ".h265", ".m2ts", ".mpeg"),
    *(".mpg", ".mts", ".mxf", ".ogv", ".vob", ".wmv", ".y4m"),
}


def recordings_in(source: Source) -> dict[str, Source]:
    """By their paths within the folder, without suffixes. Empty unless the source is a folder of videos.

    A folder with pictures of its own is no such folder: it is one stream of those pictures.
    """
    if source.kind != "file" or not os.path.isdir(folder := Path(source.location)):  # noqa: PTH112
        return {}
    from headrace.stages.sources.worker import files, pictures  # FFmpeg and Pillow are slow to load

    videos, others = list[Path](), list[Path]()
    for path in _files_below(folder, set()):
        if path.suffix.lower() in files.VIDEO_SUFFIXES or path.suffix.lower() in _MORE_VIDEO_SUFFIXES:
            videos.append(path.relative_to(folder))
        elif path.parent == folder and pictures.is_picture(path):
            return {}
        else:
            others.append(path)
    if videos and others:
        log.warning("passing over files", folder=source.label, reason=f"no videos: {pictures.listed(others)}")
    uses = Counter(path.with_suffix("") for path in videos)
    return {
        (path if uses[path.with_suffix("")] > 1 else path.with_suffix("")).as_posix(): _child(source, path)
        for path in videos
    }


def folder_names(folders: Iterable[Path]) -> dict[Path, str]:
    """For each, the shortest end of its path that none of the others has."""
    parts = {folder: Path(os.path.normpath(folder)).parts[1:] for folder in folders}
    distinct = set(parts.values())

    def name(own: tuple[str, ...]) -> str:
        ends = (own[-length:] for length in range(1, len(own)))
        unshared = (end for end in ends if sum(other[-len(end) :] == end for other in distinct) == 1)
        return "/".join(next(unshared, own))

    return {folder: name(own) for folder, own in parts.items()}


def _files_below(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """A folder's own files come first. Links are followed, but into no folder twice."""
    from headrace.stages.sources.worker.pictures import is_hidden, natural_order

    visited.add(folder.resolve())
    try:
        entries = sorted((path for path in folder.iterdir() if not is_hidden(path)), key=natural_order)
        yield from (path for path in entries if not path.is_dir())
    except OSError as error:
        log.warning("passing over a folder", folder=str(folder), reason=error.strerror)
        return
    for path in sorted(filter(Path.is_dir, entries), key=Path.is_symlink):
        if path.resolve() not in visited:
            yield from _files_below(path, visited)


def _child(folder: Source, path: Path) -> Source:
    assert isinstance(folder.target, str | os.PathLike)
    target = str(urls.local_path(os.fspath(folder.target)) / path)
    if isinstance(folder.target, urls.Masked):
        target = urls.masked(target, str(Path(folder.label, path)))
    return attrs.evolve(folder, target=target)
