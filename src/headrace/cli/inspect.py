"""`headrace inspect`: where and how a model would run. Nothing is compiled or allocated."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from headrace.cli import inspect_report as report
from headrace.cli.inspect_drawing import draw
from headrace.cli.options import execution_options, model_options
from headrace.cli.reading import input_shape_option, read_graph
from headrace.errors import UsageError
from headrace.graph.importers import inner_tensors
from headrace.loading import fetched
from headrace.stages.execution.compiled import Blueprint
from headrace.stages.execution.settings import ExecutionSettings

_DOT_SUFFIXES = (".dot", ".gv")


def _dot_file(text: str) -> Path:
    if Path(text).suffix.lower() not in _DOT_SUFFIXES:
        raise ValueError(f"{text!r} does not end in .dot or .gv. Write such a file, and draw it with `dot`.")
    return Path(text)


@click.command("inspect")
@click.argument("model")
@input_shape_option
@click.option("--tensors", is_flag=True, help="List only the names that --outputs takes.")
@click.option("--graphviz", metavar="FILE", type=_dot_file, help="Also write the graph to this .dot file.")
@model_options
@execution_options
def command(
    model: str,
    input_shapes: Sequence[tuple[str, tuple[int, ...]]],
    tensors: bool,
    graphviz: Path | None,
    model_settings: Mapping[str, Any],
    execution_settings: Mapping[str, Any],
) -> None:
    """Show MODEL's inputs and outputs, each node's backend or why it has none, stages, FLOPs and memory.

    MODEL is an .onnx or .tflite file, a zoo name or hf://owner/repo/file. With --preset, the nodes of its
    head are shown too. The status is 2 if the model cannot run.
    """
    settings = ExecutionSettings(**execution_settings)
    if tensors:
        click.echo(report.table("Tensors", ("name", "op"), inner_tensors(fetched(model, None)).items()))
    else:
        graph = read_graph(model, dict(input_shapes), model_settings)
        _show(Blueprint(graph, settings), graphviz, Path(model))


def _show(blueprint: Blueprint, drawing: Path | None, model: Path) -> None:
    """What needs no backend or device comes first, so that it is shown even for a model that cannot run."""
    is_placed = all(placement.backend for placement in blueprint.placements.values())
    subgraphs = blueprint.subgraphs() if is_placed else []
    if drawing:
        _save(draw(blueprint, subgraphs), drawing, model)
    click.echo(report.nodes(blueprint, subgraphs))
    click.echo(report.interface(blueprint.graph))
    subgraphs = subgraphs or blueprint.subgraphs()  # raises, with every refusal and the remedy
    plan = blueprint.device_plan(subgraphs)
    click.echo(report.stages(subgraphs, plan))
    if plan:
        click.echo(report.memory(plan))
        plan.check_fits()


def _save(text: str, path: Path, model: Path) -> None:
    try:
        if path.exists() and model.exists() and path.samefile(model):
            raise UsageError(f"Writing to {path} would overwrite the model. Choose another file.")
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Give --graphviz a file in a folder you can write to."
        ) from None
