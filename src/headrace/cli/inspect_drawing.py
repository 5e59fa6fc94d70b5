"""A placed graph in Graphviz's language."""

import itertools
from collections.abc import Sequence

import graphviz

from headrace.cli.inspect_report import printable, refusals
from headrace.graph.graph import Node
from headrace.graph.partition import Subgraph
from headrace.stages.execution.compiled import Blueprint

_BACKEND_COLOURS = ("lightblue", "khaki", "palegreen", "plum", "peachpuff")
_REFUSED_COLOUR = "salmon"


def draw(blueprint: Blueprint, subgraphs: Sequence[Subgraph]) -> str:
    """A box for each node, in its backend's colour and inside its stage. Constants are left out."""
    graph, drawing = blueprint.graph, graphviz.Digraph(node_attr={"shape": "box", "style": "filled"})
    colours = dict(zip(blueprint.settings.backends, itertools.cycle(_BACKEND_COLOURS)))
    # Identifiers are made up, so that a model's names appear only in labels.
    ids = {node: f"node{number}" for number, node in enumerate(graph.nodes)}
    sources = {tensor: ids[node] for tensor, node in graph.producers.items()}

    def add(parent: graphviz.Digraph, node: Node) -> None:
        placement = blueprint.placements[node]
        colour = colours[placement.backend] if placement.backend else _REFUSED_COLOUR
        parent.node(ids[node], _label(node.op.kind, node.name, *refusals(placement)), fillcolor=colour)

    for number, tensor in enumerate(graph.inputs):
        sources[tensor] = f"input{number}"
        drawing.node(sources[tensor], _label(tensor.name), shape="ellipse")
    for number, subgraph in enumerate(subgraphs, start=1):
        with drawing.subgraph(name=f"cluster{number}") as cluster:
            cluster.attr(label=_label(f"stage {number}: {subgraph.backend}"))
            for node in subgraph.graph.nodes:
                add(cluster, node)
    for node in () if subgraphs else graph.nodes:
        add(drawing, node)
    reads = [(tensor, ids[node]) for node in graph.nodes for tensor in node.inputs]
    for number, (name, tensor) in enumerate(graph.outputs.items()):
        drawing.node(f"output{number}", _label(name), shape="ellipse")
        reads.append((tensor, f"output{number}"))
    for tensor, reader in reads:
        if tensor in sources:
            drawing.edge(sources[tensor], reader, str(tensor.type))
    return str(drawing.source)


def _label(*lines: str) -> str:
    """Graphviz reads backslashes, entities and an outer pair of angle brackets as markup."""
    escaped = (graphviz.escape(printable(line)).replace("&", "&amp;") for line in lines)
    return graphviz.nohtml("\\n".join(escaped))  # type: ignore[no-any-return]
