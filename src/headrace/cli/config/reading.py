"""Read a config file into a job."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

import headrace
from headrace.cli.config.parsing import parsed
from headrace.cli.config.places import Place, nearest
from headrace.cli.config.values import Reader, Table
from headrace.cli.job import Job, Output, Settings, folders_among
from headrace.errors import UsageError
from headrace.stages.steps.wiring import check_wiring
from headrace.streaming.lineup import check_source
from headrace.streaming.naming import named_sources

_DECIDING_RESULTS = ("model", "models", "track", "then", "mode")


class ConfigFile:
    """Reading it again gives the same object for each model whose settings and files are as they were."""

    def __init__(self, path: Path) -> None:
        self._place = Place(path)
        self._models: dict[str, headrace.Model] = {}

    def read(self) -> Job:
        reading = _Reading(self._place, self._models)
        job = reading.job(parsed(self._place))
        self._models = reading.loaded
        return job


class _Reading:
    def __init__(self, place: Place, earlier: Mapping[str, headrace.Model]) -> None:
        self._place, self._earlier = place, earlier
        self.loaded: dict[str, headrace.Model] = {}
        self._named: dict[str, headrace.Model] = {}
        self._files: dict[Path, None] = {}
        loading = Table.of(headrace.load, without=["head"], source=str, inputs=Mapping[str, Any])
        self._model = attrs.evolve(loading, make=self._load)
        self._source = Table.of(headrace.Source, target=Path | int)
        self._top = _top_table()
        crops = attrs.evolve(Table.of(headrace.Crops), make=_crops)
        homes = {
            **dict.fromkeys(self._top.kinds["output"].kinds, "under [output]"),
            **dict.fromkeys(self._source.kinds, "under [defaults], or to one source"),
            **dict.fromkeys(self._top.kinds, "at the top of the file, above the first [table]"),
        }
        self._reader = Reader({headrace.Model: self._model, headrace.Crops: crops}, homes)

    def job(self, data: dict[str, Any]) -> Job:
        place, reader = self._place, self._reader
        reader.check_keys(self._top, data, place)
        for key in ("model", "sources"):
            if not data.get(key):
                raise place.error(f"the key {key!r} is missing or empty.")
        self._named = reader.read(Mapping[str, headrace.Model], data.get("models", {}), place / "models")
        rest = {key: value for key, value in data.items() if key not in ("models", "defaults", "sources")}
        settings = reader.arguments(self._top, rest, place)
        model, output = settings.pop("model"), settings.pop("output", None) or Output()
        if model is None:
            raise (place / "model").error("it must be a model's file or name, or a table.")
        cluster: Settings = {key: settings.pop(key) for key in ("ray", "workers") if key in settings}
        sources, recipes, given = dict[str, headrace.Source](), dict[str, Any](), self._sources(data)
        if not given:
            raise place.error("the key 'sources' is missing or empty.")
        steps = check_wiring([model, *([headrace.Tracker()] if settings.get("track") else [])], [])
        for key, source in given.items():
            with (place / "sources" / key).blamed():
                check_source(steps, source)
                streams = named_sources({key: source}, settings.get("mode"))
                if clash := streams.keys() & sources:
                    raise UsageError(f"another source has a stream named {min(clash)!r} too. Rename one.")
            sources |= streams
            recipes |= dict.fromkeys(streams, self._recipe(data, key))
        return Job(
            model=model,
            sources=sources,
            folders=folders_among(given.values(), sources),
            settings=settings,
            cluster=cluster,
            output=output,
            recipes=recipes,
            files=[place.file, *self._files],
            can_change=True,
        )

    def _sources(self, data: dict[str, Any]) -> dict[str, headrace.Source]:
        place, reader, kinds = self._place, self._reader, self._source.kinds
        but_target = Table({key: kind for key, kind in kinds.items() if key != "target"})
        defaults = reader.read(but_target, data.get("defaults", {}), place / "defaults") or {}
        with (place / "defaults").blamed():
            headrace.Source("any.mp4", **defaults)
        source = attrs.evolve(self._source, make=lambda **own: headrace.Source(**defaults | own))
        sources = reader.read(Mapping[str, source], data["sources"], place / "sources")  # type: ignore[valid-type]
        return {name: each for name, each in sources.items() if each is not None}

    def _recipe(self, data: dict[str, Any], source: str) -> dict[str, Any]:
        """Without the settings that may hold a password."""
        own = data["sources"][source]
        settings = {**(data.get("defaults") or {}), **(own if isinstance(own, dict) else {})}
        return {
            **{key: data[key] for key in _DECIDING_RESULTS if key in data},
            **{f"source's {key}": each for key, each in settings.items() if key not in ("target", "options")},
            "model files": list(self._files),
        }

    def _load(self, source: str, **settings: Any) -> headrace.Model:
        """`source` is a name in [models], or else what `load` takes."""
        if source in self._named and not settings:
            return self._named[source]
        path = self._place.file.parent / Path(source).expanduser()
        if "://" not in source and (path.suffix or path.is_file()):
            source = str(path)
        files = [Path(each) for each in (source, settings.get("labels")) if isinstance(each, str)]
        self._files |= dict.fromkeys(files)
        key = json.dumps([source, settings, list(_stamps(files))], sort_keys=True, default=str)
        if key not in self.loaded:
            self.loaded[key] = self._earlier.get(key) or self._load_anew(source, settings)
        return self.loaded[key]

    def _load_anew(self, source: str, settings: Mapping[str, Any]) -> headrace.Model:
        try:
            return headrace.load(source, **settings)
        except headrace.ModelError as error:
            if self._named and source.isidentifier():
                raise UsageError(f"{error} Or name one of [models]. {nearest(source, self._named)}") from None
            raise


def _crops(align: Sequence[Any] | None = None, **settings: Any) -> headrace.Crops:
    """TOML has no None, so false stands for a keypoint that has no place."""
    return headrace.Crops(align=align and [None if each is False else each for each in align], **settings)


def _stamps(files: Iterable[Path]) -> Iterable[tuple[int, int]]:
    return ((each.stat().st_mtime_ns, each.stat().st_size) for each in files if each.is_file())


def _top_table() -> Table:
    def arguments_of(call: Any, *without: str) -> Table:
        return attrs.evolve(Table.of(call, without=without), make=dict)

    output = Table.of(
        Output,
        file=Path,
        video=arguments_of(headrace.VideoWriter, "keep"),
        preview=arguments_of(headrace.Preview, "pipeline"),
        metrics=arguments_of(headrace.Metrics, "pipeline"),
    )
    pipeline = Table.of(
        headrace.stream,
        without=["images", "on_stream_end", "on_event", "keep_open"],
        model=headrace.Model,
        then=Sequence[headrace.Crops],
    )
    others = {"models": Any, "defaults": Any, "output": output, "ray": str, "workers": int}
    return Table({**pipeline.kinds, **others})
