"""`headrace inspect`: where and how a model would run. Nothing is compiled or allocated."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from headrace.cli import inspect_report as report
from headrace.cli.inspect_drawing import draw
from headrace.cli.options import execution_options, model_options
from headrace.errors import UsageError
from headrace.graph.graph import Graph
from headrace.graph.importers import inner_tensors, read_model
from headrace.loading import TRIAL_SIZE, NetworkReader, fetched, load
from headrace.stages.execution import Blueprint, ExecutionSettings
from headrace.stages.metadata import stated_size

_DOT_SUFFIXES = (".dot", ".gv")


def _input_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    try:
        return name, tuple(map(int, sizes.split(",")))
    except ValueError:
        raise ValueError(f"{text!r} is not an input's name and shape. Write images=1,3,640,640.") from None


def _dot_file(text: str) -> Path:
    if Path(text).suffix.lower() not in _DOT_SUFFIXES:
        raise ValueError(f"{text!r} does not end in .dot or .gv. Write such a file, and draw it with `dot`.")
    return Path(text)


@click.command("inspect")
@click.argument("model")
@click.option(
    "--input-shape",
    "input_shapes",
    metavar="NAME=N,N",
    type=_input_shape,
    multiple=True,
    help="The whole shape of any input. Repeat it for several.",
)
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
        _show(Blueprint(_read(model, dict(input_shapes), model_settings), settings), graphviz, Path(model))


def _read(model: str, input_shapes: Mapping[str, Sequence[int]], settings: Mapping[str, Any]) -> Graph:
    """Unlike `load`, this needs neither a preset nor an input that is a picture."""
    outputs, others = settings.get("outputs"), sorted(settings.keys() - {"outputs"})
    if input_shapes:
        if others:
            option = others[0].replace("_", "-")
            raise UsageError(f"--input-shape does not go with --{option}. For a picture, use --size.")
        return read_model(fetched(model, None), input_shapes=input_shapes, outputs=outputs)
    if others == ["size"]:
        return load(model, "raw", **settings).graph
    if others:
        return load(model, **settings).head.graph
    reader = NetworkReader(fetched(model, None), outputs)
    graph = reader.read(TRIAL_SIZE)
    if reader.open_input:
        if stated := stated_size(graph.metadata):
            return reader.read(stated)
        print(f"{reader.open_input} leaves its size open. Choose another with --size.", file=sys.stderr)
    return graph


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
