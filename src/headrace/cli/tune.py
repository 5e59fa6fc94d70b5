"""`headrace tune`: finds the fastest kernels for a model, and keeps them for later runs."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import click
from rich.console import Console
from rich.progress import Progress

from headrace.cli import options
from headrace.cli.reading import input_shape_option, read_graph
from headrace.gpu.compiler.tuning_file import add_choices
from headrace.stages.execution.compiled import default_batch
from headrace.stages.execution.settings import ExecutionSettings
from headrace.stages.execution.tuning import Tuner


@click.command("tune")
@click.argument("model")
@click.option(
    "--seconds",
    metavar="S",
    type=click.FloatRange(0),
    default=120,
    help="How long to search, after the defaults are built.  [default: 120]",
)
@input_shape_option
@options.model_options
@options.execution_options
def command(
    model: str,
    seconds: float,
    input_shapes: Sequence[tuple[str, tuple[int, ...]]],
    model_settings: Mapping[str, Any],
    execution_settings: Mapping[str, Any],
) -> None:
    """Time other kernels for each of MODEL's layers, and store the fastest.

    Later runs on this device, with the same batch and precision, use them. Ctrl-C ends the search early.
    """
    settings = ExecutionSettings(**execution_settings)
    options.announce_device(execution_settings)
    if "batch" not in execution_settings:
        settings = attrs.evolve(settings, batch=default_batch(settings))
    tuner = Tuner(read_graph(model, dict(input_shapes), model_settings), settings)
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("Timing variants", total=tuner.rounds)
        try:
            tuner.search(seconds, lambda: progress.advance(task))
        except KeyboardInterrupt:
            click.echo("Keeping the best so far.", err=True)
        rounds = int(progress.tasks[0].completed)
    choices, before, after = tuner.conclude()
    path = add_choices(tuner.device, choices)
    click.echo(f"Tried {rounds} of {tuner.rounds} rounds of variants for {len(choices)} layer shapes.")
    click.echo(f"Batch {settings.batch}: {before:.1f} frames/s untuned, {after:.1f} tuned. Stored in {path}")
