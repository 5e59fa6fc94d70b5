"""Simplifies a graph without changing its results."""

from headrace.graph.graph import Graph
from headrace.graph.passes import (
    activations,
    attention,
    folding,
    identities,
    layout,
    sampling,
    statistics,
    traffic,
)
from headrace.graph.passes.quantization import fuse_quantization
from headrace.graph.passes.rewriter import rewrite

_RULES = (*identities.RULES, *layout.RULES, *folding.RULES, *statistics.RULES)
_FUSING_RULES = (*statistics.FUSING_RULES, *activations.RULES, *attention.RULES, *sampling.RULES)


def simplify(graph: Graph, *, fuse: bool = True) -> Graph:
    """An equivalent graph with the same inputs, output names, metadata and states. Pinned nodes stay.

    `fuse` brings in the larger ops, such as attention, that our kernels have and a plug-in may not know.
    """
    graph = fuse_quantization(graph)
    if not fuse:
        return rewrite(graph, _RULES)
    # The second sweep would hide the patterns of the first, and needs to know who reads what after it.
    return rewrite(rewrite(graph, _RULES + _FUSING_RULES), _RULES + traffic.RULES)
