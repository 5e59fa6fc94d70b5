"""`headrace run`: videos in, one JSON line a frame out."""

import json
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import headrace
from headrace.cli import status
from headrace.cli.options import announce_device, as_source, execution_options, model_options
from headrace.cli.output import LineOutput
from headrace.cli.progress import progress_bar

if TYPE_CHECKING:
    from headrace import Model, Source, StreamStatistics


@click.command("run")
@click.argument("model")
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", help="Write the lines here.  [default: standard output]")
@click.option("--fps", metavar="N", type=float, help="Sample at most N frames for each second of video.")
@click.option(
    "--mode",
    type=click.Choice(["lossless", "live"]),
    help="Wait for the model, or drop frames.  [default: lossless for files]",
)
@click.option("--max-open", metavar="N", type=int, help="How many files to read at once.")
@model_options
@execution_options
@click.pass_context
def command(
    context: click.Context,
    model: str,
    sources: Sequence[str],
    output: str | None,
    fps: float | None,
    model_settings: Mapping[str, Any],
    execution_settings: Mapping[str, Any],
    **stream_settings: Any,
) -> None:
    """Run MODEL over each SOURCE, and write one JSON line for each frame.

    MODEL is an .onnx or .tflite file, a zoo name or hf://owner/repo/file. A SOURCE is a video, a picture,
    a folder of pictures, a URL or a camera's number.
    """
    streams = [headrace.Source(as_source(source), fps=fps) for source in sources]
    inputs = [
        model,
        model_settings.get("labels"),
        *(each.location for each in streams if each.kind == "file"),
    ]
    with LineOutput(
        None if output in (None, "-") else Path(output), map(Path, filter(None, inputs))
    ) as lines:
        announce_device(execution_settings)
        loaded = headrace.load(model, **model_settings)
        settings = {name: value for name, value in stream_settings.items() if value is not None}
        if not _run(loaded, streams, {**settings, **execution_settings}, lines, context.obj):
            context.exit(status.FAILED)


def _run(
    model: "Model",
    sources: list["Source"],
    settings: Mapping[str, Any],
    lines: LineOutput,
    interrupts: status.Interrupts,
) -> bool:
    """Whether every stream, and every frame, ended well."""
    troubled: list[StreamStatistics] = []

    def on_stream_end(stream: "StreamStatistics") -> None:
        if stream.state == "failed" or stream.failed:
            troubled.append(stream)
            lost = f"{stream.failed} frames of {stream.source} failed. " if stream.state != "failed" else ""
            status.report(lost + (stream.error or ""))

    # On a shared terminal the lines have to go through the progress bar, which redraws itself below them.
    write = print if lines.is_terminal and sys.stdout.isatty() else lines.write
    with headrace.stream(model, sources, on_stream_end=on_stream_end, **settings) as results:
        started, frames = time.monotonic(), 0
        try:
            with progress_bar(results.statistics):
                for frames, result in enumerate(results, start=1):  # noqa: B007
                    line = json.dumps(result.to_dict())
                    with interrupts.held_off():
                        write(line)
        except headrace.HeadraceError as error:  # once frames flow, even a device's error is a failed run
            status.report(error)
            return False
        seconds = time.monotonic() - started
    if not troubled:
        lines.start()
    if frames:
        print(f"{frames} frames in {seconds:.1f} s, {frames / seconds:.1f} frames/s", file=sys.stderr)
    return not troubled
