"""Reads the MODEL of a command that needs only its graph."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click

from headrace.errors import UsageError
from headrace.graph.graph import Graph
from headrace.graph.importers import read_model
from headrace.loading import TRIAL_SIZE, fetched, load
from headrace.stages.models.metadata import stated_size
from headrace.stages.models.network import NetworkReader


def _input_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    try:
        return name, tuple(map(int, sizes.split(",")))
    except ValueError:
        raise ValueError(f"{text!r} is not an input's name and shape. Write images=1,3,640,640.") from None


input_shape_option = click.option(
    "--input-shape",
    "input_shapes",
    metavar="NAME=N,N",
    type=_input_shape,
    multiple=True,
    help="The whole shape of any input. Repeat it for several.",
)


def read_graph(model: str, input_shapes: Mapping[str, Sequence[int]], settings: Mapping[str, Any]) -> Graph:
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
