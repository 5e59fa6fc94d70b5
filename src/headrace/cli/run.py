"""`headrace run`: videos in, one JSON line a frame out."""

import contextlib
import functools
import json
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import headrace
from headrace.cli import options, status
from headrace.cli.output import LineOutput
from headrace.cli.progress import progress_bar
from headrace.errors import UsageError

if TYPE_CHECKING:
    from headrace import BlockingPipeline, Crops, StreamStatistics, VideoWriter

Settings = Mapping[str, Any]


@click.command("run")
@click.argument("model")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", help="Write the lines here.  [default: standard output]")
@click.option("--video", metavar="DIR", help="Write an annotated video of each stream here.")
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
    context: click.Context,
    /,
    model: str,
    sources: Sequence[str],
    output: str | None,
    video: str | None,
    source_settings: Settings,
    model_settings: Settings,
    cascade_settings: Settings,
    execution_settings: Settings,
    cluster_settings: Settings,
    watching_settings: Settings,
    **stream_settings: Any,
) -> None:
    """Run MODEL over each SOURCE, and write one JSON line for each frame.

    MODEL is an .onnx or .tflite file, a zoo name or hf://owner/repo/file. A SOURCE is a video, a picture,
    a folder of pictures, a URL or a camera's number.
    """
    if cascade_settings and "then" not in cascade_settings:
        raise UsageError(f"--{next(iter(cascade_settings)).replace('_', '-')} needs --then MODEL.")
    make_pipeline = _pipeline_maker(cluster_settings, watching_settings)
    streams = [headrace.Source(options.as_source(source), **source_settings) for source in sources]
    inputs = _paths(
        model,
        model_settings.get("labels"),
        cascade_settings.get("then"),
        cascade_settings.get("then_labels"),
        *(each.location for each in streams if each.kind == "file"),
    )
    output_path, traces = None if output in (None, "-") else Path(output), _paths(stream_settings["trace"])
    with contextlib.ExitStack() as outputs:
        lines = outputs.enter_context(LineOutput(output_path, inputs))
        if any(map(lines.is_written_to, traces)):
            raise UsageError(
                f"The results and the trace would both go to {traces[0]}. Give each its own file."
            )
        videos = None
        if video is not None:
            keep = inputs + traces + _paths(output_path)
            videos = outputs.enter_context(headrace.VideoWriter(video, keep=keep))
        if cluster_settings:  # Ray prints its notices, which would land among the results
            outputs.enter_context(contextlib.redirect_stdout(sys.stderr))
        else:
            options.announce_device(execution_settings)
        run = _Run(lines, videos, context.obj)
        pipeline = make_pipeline(
            headrace.load(model, **model_settings),
            streams,
            then=_crops(cascade_settings),
            images=videos is not None,
            on_stream_end=run.on_stream_end,
            **{name: value for name, value in stream_settings.items() if value is not None},
            **execution_settings,
        )
        _serve(pipeline, watching_settings, outputs)
        ended_well = run.to_the_end(pipeline)
    if not ended_well:
        context.exit(status.FAILED)


def _pipeline_maker(cluster: Settings, watching: Settings) -> Callable[..., "BlockingPipeline"]:
    if not cluster:
        return headrace.stream
    if "ray" not in cluster:
        raise UsageError("--workers needs --ray ADDRESS.")
    if "preview" in watching or "preview_port" in watching:
        raise UsageError(
            "The preview needs the frames, and with --ray they stay on the workers. Leave it out."
        )
    from headrace.opening import BlockingCluster

    return functools.partial(BlockingCluster, address=cluster["ray"], workers=cluster.get("workers"))


def _paths(*names: str | Path | None) -> list[Path]:
    return [Path(name) for name in names if name]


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


def _serve(pipeline: "BlockingPipeline", settings: Settings, servers: contextlib.ExitStack) -> None:
    """Before the model compiles, so that a port in use is reported at once."""
    host = {"host": settings["host"]} if "host" in settings else {}
    if host and len(settings) == 1:
        raise UsageError("--host needs --preview or --metrics-port.")
    if "preview" in settings or "preview_port" in settings:
        port = {"port": settings["preview_port"]} if "preview_port" in settings else {}
        preview = servers.enter_context(headrace.Preview(pipeline, **port, **host))
        print(f"Preview at {preview.url}", file=sys.stderr)
    if "metrics_port" in settings:
        metrics = servers.enter_context(headrace.Metrics(pipeline, port=settings["metrics_port"], **host))
        print(f"Metrics at {metrics.url}", file=sys.stderr)


class _Run:
    """Writes a pipeline's results, and reports its troubles."""

    def __init__(
        self, lines: LineOutput, videos: "VideoWriter | None", interrupts: status.Interrupts
    ) -> None:
        self._lines, self._videos, self._interrupts = lines, videos, interrupts
        self._is_troubled = False

    def on_stream_end(self, stream: "StreamStatistics") -> None:
        if stream.state == "failed" or stream.failed:
            self._is_troubled = True
            lost = f"{stream.failed} frames of {stream.source} failed. " if stream.state != "failed" else ""
            status.report(lost + (stream.error or ""))
        if self._videos is not None:
            with self._interrupts.held_off():
                self._videos.finish(stream.name)

    def to_the_end(self, pipeline: "BlockingPipeline") -> bool:
        """Whether every stream, and every frame, ended well."""
        # On a shared terminal the lines have to go through the progress bar, which redraws itself below them.
        write = print if self._lines.is_terminal and sys.stdout.isatty() else self._lines.write
        with pipeline:
            started, frames = time.monotonic(), 0
            try:
                with progress_bar(pipeline.statistics):
                    for frames, result in enumerate(pipeline, start=1):  # noqa: B007
                        line = json.dumps(result.to_dict())
                        with self._interrupts.held_off():
                            write(line)
                            if self._videos is not None:
                                self._videos.write(result)
            except headrace.HeadraceError as error:  # once frames flow, even a device's error is a failed run
                status.report(error)
                return False
            seconds = time.monotonic() - started
        if not self._is_troubled:
            self._lines.start()
        if frames:
            print(f"{frames} frames in {seconds:.1f} s, {frames / seconds:.1f} frames/s", file=sys.stderr)
        return not self._is_troubled
