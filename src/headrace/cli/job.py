"""What `headrace run` has been asked to do, by flags or by a config file."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import attrs

if TYPE_CHECKING:
    from headrace import Model, Source

Settings = Mapping[str, Any]
Format = Literal["jsonl", "events", "mot", "coco"]


@attrs.frozen(kw_only=True)
class Output:
    file: str | None = None  # None or "-" is standard output
    format: Format = "jsonl"
    resume: bool = False
    # The arguments of VideoWriter, Preview and Metrics.
    video: Settings | None = None
    preview: Settings | None = None
    metrics: Settings | None = None

    @property
    def path(self) -> Path | None:
        return None if self.file is None or self.file == "-" else Path(self.file)


@attrs.frozen(kw_only=True)
class Job:
    model: "Model"
    sources: Mapping[str, "Source"]  # with the videos of each folder, and not the folder
    folders: Sequence[Path]  # of videos
    settings: Settings  # the other arguments of `headrace.stream`
    cluster: Settings  # `ray` and `workers`
    output: Output
    # For each stream, the settings that decide its results, as plain data. A Path stands for its content.
    recipes: Mapping[str, Settings]
    files: Sequence[Path]  # models, labels and the config
    can_change: bool = False  # sources may come and go

    @property
    def inputs(self) -> list[Path]:
        return [*self.files, *(Path(each.location) for each in self.sources.values() if each.kind == "file")]


def folders_among(given: Iterable["Source"], streams: Mapping[str, "Source"]) -> list[Path]:
    """The sources that became a stream for each of their videos."""
    files = {each.location for each in streams.values() if each.kind == "file"}
    return [Path(each.location) for each in given if each.kind == "file" and each.location not in files]
