"""Simplifies a graph without changing its results."""

from headrace.graph.graph import Graph
from headrace.graph.passes import folding, identities, layout, statistics
from headrace.graph.passes.quantization import fuse_quantization
from headrace.graph.passes.rewriter import rewrite

_RULES = (*identities.RULES, *layout.RULES, *folding.RULES, *statistics.RULES)


def simplify(graph: Graph) -> Graph:
    """An equivalent graph with the same inputs, output names, metadata and states. Pinned nodes stay."""
    return rewrite(fuse_quantization(graph), _RULES)
