"""Turn what a user passes as sources into named streams."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import attrs
import numpy as np

from headrace.errors import UsageError
from headrace.pipeline.supervisor import check_stream_counts, unique_name
from headrace.stages.sources import urls
from headrace.stages.sources.folders import folder_names, recordings_in
from headrace.stages.sources.source import Mode, Origin, Source

Sources = Origin | Source | Collection[Origin | Source] | Mapping[str, Origin | Source]


def as_source(source: Origin | Source, default_mode: Mode | None) -> Source:
    if not isinstance(source, Source):
        return Source(source, mode=default_mode)
    return attrs.evolve(source, mode=default_mode) if default_mode and not source.mode else source


def check_name(name: object) -> None:
    if not isinstance(name, str) or not name:
        raise UsageError(f"A stream's name must be a string that is not empty, not a {type(name).__name__}.")
    if urls.is_url(name) and urls.redact(name) != name:
        raise UsageError(
            f"The stream name {urls.redact(name)!r} holds a password, which results and logs would show. "
            "Give another name, or pass the sources as a list."
        )


def takes_turns(source: Source) -> bool:
    """A lossless file ends by itself and loses nothing by waiting."""
    return source.kind != "iterable" and not (source.is_live or source.loop or source.is_endless)


def named_sources(sources: Sources, default_mode: Mode | None) -> dict[str, Source]:
    if not isinstance(sources, Collection) or _is_one_source(sources):
        sources = [sources]
    check_stream_counts(len(sources), 0, 0)
    if isinstance(sources, Mapping):
        for name in sources:
            check_name(name)
    given = [
        as_source(each, default_mode)
        for each in (sources.values() if isinstance(sources, Mapping) else sources)
    ]
    folders = {source: videos for source in given if (videos := recordings_in(source))}
    names = list(sources) if isinstance(sources, Mapping) else _default_names(given, folders)
    named: dict[str, Source] = {}
    for name, source in zip(names, given, strict=True):
        streams = {f"{name}/{path}": video for path, video in folders.get(source, {}).items()}
        for wanted, each in (streams or {name: source}).items():
            named[unique_name(wanted, named)] = each
    return named


def _default_names(sources: Sequence[Source], folders: Collection[Source]) -> list[str]:
    of_folders = folder_names(Path(each.location) for each in folders)
    names, taken, uses = list[str](), set[str](), Counter[str]()
    for source in sources:
        if source in folders:
            names.append(of_folders[Path(source.location)])
        else:
            uses[stem := source.stem] += 1
            names.append(unique_name(stem, taken, max(uses[stem], 2)))
            taken.add(names[-1])
    return names


def _is_one_source(sources: Collection[object]) -> bool:
    """A path is a collection of letters, and a list of arrays one of frames."""
    if isinstance(sources, str | bytes | np.ndarray):
        return True
    first = next(iter(sources), None)
    frame = first[0] if isinstance(first, tuple) and len(first) == 2 and np.isscalar(first[1]) else first
    return isinstance(frame, np.ndarray) and frame.ndim <= 3
