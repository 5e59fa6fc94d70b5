"""`headrace run`: videos in, one JSON line a frame out."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import click

import headrace
from headrace.cli import options, status
from headrace.cli.job import Job, Output, Settings, folders_among
from headrace.errors import UsageError

if TYPE_CHECKING:
    from headrace import Crops

_NAMING_FILES = ("model", "labels", "then", "then_labels")


@click.command("run")
@click.argument("model", required=False)
@click.argument("sources", metavar="[SOURCE]...", nargs=-1)
@click.option("--config", metavar="FILE", help="Take the model, the sources and more from this TOML file.")
@click.option("-o", "--output", metavar="FILE", help="Write the lines here.  [default: standard output]")
@options.output_options
@click.option("--track", is_flag=True, help="Give each object an id that lasts from frame to frame.")
@click.option(
    "--mode",
    type=click.Choice(["lossless", "live"]),
    help="Wait for the model, or drop frames.  [default: lossless for files]",
)
@click.option("--max-open", metavar="N", type=int, help="How many files to read at once.")
@options.source_options
@options.model_options
@options.cascade_options
@options.execution_options
@options.cluster_options
@options.watching_options
@click.option("--trace", metavar="FILE", help="Write a timeline for ui.perfetto.dev.")
@click.pass_context
def command(
    context: click.Context, /, model: str | None, sources: Sequence[str], config: str | None, **given: Any
) -> None:
    """Run MODEL over each SOURCE, and write one JSON line for each frame.

    MODEL is an .onnx or .tflite file, a zoo name or hf://owner/repo/file. A SOURCE is a video, a picture,
    a folder of videos or of pictures, a URL or a camera's number. With --config, give neither.
    """
    flags = _Flags(**given)
    if config is not None:
        ended_well = _run_config(Path(config), model, flags, context.obj)
    elif model is None or not sources:
        raise click.UsageError(f"Missing argument '{'SOURCE...' if model else 'MODEL'}', or --config FILE.")
    else:
        from headrace.cli.running import run

        if not flags.cluster_settings:
            options.announce_device(flags.execution_settings)
        ended_well = run(flags.applied_to(_job(model, sources, flags)), context.obj)
    if not ended_well:
        context.exit(status.FAILED)


@attrs.frozen(kw_only=True)
class _Flags:
    output: str | None
    track: bool
    mode: Any
    max_open: int | None
    trace: str | None
    output_settings: Settings
    source_settings: Settings
    model_settings: Settings
    cascade_settings: Settings
    execution_settings: Settings
    cluster_settings: Settings
    watching_settings: Settings

    @property
    def deciding_results(self) -> Settings:
        """A config file has these to itself."""
        others = {name: value for name, value in {"track": self.track, "mode": self.mode}.items() if value}
        return {**self.model_settings, **self.source_settings, **self.cascade_settings, **others}

    def applied_to(self, job: Job) -> Job:
        """The other flags say where a job runs and what it writes. They overrule a config file."""
        given = {"max_open": self.max_open, "trace": self.trace, **self.execution_settings}
        return attrs.evolve(
            job,
            settings={**job.settings, **{name: value for name, value in given.items() if value is not None}},
            cluster={**job.cluster, **self.cluster_settings},
            output=self._output(job.output),
        )

    def _output(self, output: Output) -> Output:
        changes, watching = dict(self.output_settings), self.watching_settings
        if self.output is not None:
            changes["file"] = self.output
        video = {
            key: changes.pop(flag) for flag, key in [("video", "folder"), ("blur", "blur")] if flag in changes
        }
        if changes.pop("no_boxes", False):
            video["annotate"] = False
        if video:
            changes["video"] = {**(output.video or {}), **video}
            if "folder" not in changes["video"]:
                raise UsageError("--blur and --no-boxes need --video DIR.")
        for server in ("preview", "metrics"):
            flagged = {"host": watching.get("host"), "port": watching.get(f"{server}_port")}
            settings = {name: value for name, value in flagged.items() if value is not None}
            if getattr(output, server) is not None or server in watching or "port" in settings:
                changes[server] = {**(getattr(output, server) or {}), **settings}
        if "host" in watching and not changes.keys() & {"preview", "metrics"}:
            raise UsageError("--host needs --preview or --metrics-port.")
        return attrs.evolve(output, **changes)


def _run_config(path: Path, model: str | None, flags: _Flags, interrupts: status.Interrupts) -> bool:
    from headrace.cli.config.reading import ConfigFile
    from headrace.cli.config.reloading import Reloader
    from headrace.cli.running import run

    if model is not None or flags.deciding_results:
        what = "MODEL or SOURCE" if model is not None else _flag(next(iter(flags.deciding_results)))
        raise UsageError(f"With --config, the command takes no {what}. Put it into {path}.")
    config = ConfigFile(path)
    with Reloader(lambda: flags.applied_to(config.read())) as reloader:
        job = flags.applied_to(config.read())
        if not job.cluster:
            options.announce_device(job.settings)
        return run(job, interrupts, reloader)


def _job(model: str, sources: Sequence[str], flags: _Flags) -> Job:
    from headrace.streaming.naming import named_sources

    cascade = flags.cascade_settings
    if cascade and "then" not in cascade:
        raise UsageError(f"{_flag(next(iter(cascade)))} needs --then MODEL.")
    given = [headrace.Source(options.as_source(source), **flags.source_settings) for source in sources]
    streams = named_sources(given, flags.mode)
    recipe = {"model": model, **flags.deciding_results}
    files = {name: Path(recipe[name]) for name in _NAMING_FILES if name in recipe}
    return Job(
        model=headrace.load(model, **flags.model_settings),
        sources=streams,
        folders=folders_among(given, streams),
        settings={"track": flags.track, "then": _crops(cascade)},
        cluster={},
        output=Output(),
        recipes=dict.fromkeys(streams, recipe | files),
        files=list(files.values()),
    )


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _crops(given: Settings) -> "Crops | None":
    settings = {name.removeprefix("then_"): value for name, value in given.items()}
    if not settings:
        return None
    for_load = {name: settings.pop(name) for name in ("preset", "labels", "size") if name in settings}
    try:
        model = headrace.load(settings.pop("then"), **for_load)
    except headrace.HeadraceError as error:
        advice = re.sub("--(preset|labels|size)", r"--then-\1", str(error))
        raise UsageError(f"--then {given['then']}: {advice}") from None
    return headrace.Crops(model, **settings)
