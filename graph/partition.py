"""Gives each node to a backend, and cuts the graph into subgraphs that run one after another."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import attrs
import numpy as np

from headrace.errors import ModelError
from headrace.graph.backend import Support
from headrace.graph.graph import Graph, Node
from headrace.graph.ops.elementwise import Cast, Elementwise
from headrace.graph.ops.movement import Movement

_FLOPS_PER_ELEMENT = 40  # what writing a result and reading it again costs, beside arithmetic
_BALANCE_SLACK = 0.1  # of one subgraph's cost: how far a cut may move to find a narrower border


@attrs.frozen
class Placement:
    """A node's backend, or None, and why each backend before it said no."""

    backend: str | None
    refusals: Mapping[str, str]


@attrs.frozen
class Subgraph:
    """`graph` shares its tensors with the whole graph, so borders match by identity."""

    name: str
    backend: str
    graph: Graph


def place(graph: Graph, backends: Mapping[str, Callable[[Node], Support]]) -> dict[Node, Placement]:
    """Each node goes to the first of `backends` that supports it, or to the one that it is pinned to."""
    return {node: _place(node, backends) for node in graph.nodes}


def _place(node: Node, backends: Mapping[str, Callable[[Node], Support]]) -> Placement:
    refusals: dict[str, str] = {}
    for name in backends if node.backend is None else [node.backend]:
        support = backends[name](node) if name in backends else Support("it is not among the backends")
        if support.refusal is None:
            return Placement(name, refusals)
        refusals[name] = support.refusal
    return Placement(None, refusals)


def require_placed(placements: Mapping[Node, Placement]) -> dict[Node, str]:
    """Each node's backend. Raises one ModelError that lists every kind of refusal."""
    refused: defaultdict[str, list[Node]] = defaultdict(list)
    for node, placement in placements.items():
        if placement.backend is None:
            reasons = "; ".join(f"{name}: {reason}" for name, reason in placement.refusals.items())
            refused[f"{node.op.kind} ({reasons})"].append(node)
    if refused:
        lines = [
            f"  {what}: node {nodes[0].name!r}" + (f" and {len(nodes) - 1} more" if nodes[1:] else "")
            for what, nodes in refused.items()
        ]
        remedy = (
            "Add a backend that can ('reference' runs every op of Headrace, 'onnxruntime' other ONNX ops), "
            "or export the model without these nodes."
        )
        raise ModelError("\n".join(["No chosen backend can run:", *lines, remedy]))
    return {node: placement.backend for node, placement in placements.items() if placement.backend}


def cut(graph: Graph, backends: Mapping[Node, str], count: int) -> list[Subgraph]:
    """`count` subgraphs of balanced cost; more if backends alternate, and fewer if nodes run out."""
    runs = _runs(graph, backends)
    costs = [sum(map(cost, run)) for run in runs]
    shares = [1] * len(runs)
    for _ in range(min(count, len(graph.nodes)) - len(runs)):
        divisible = [i for i, run in enumerate(runs) if shares[i] < len(run)]
        shares[max(divisible, key=lambda i: costs[i] / shares[i])] += 1
    pieces = [piece for run, share in zip(runs, shares, strict=True) for piece in _balanced(run, share)]
    return [
        Subgraph(f"subgraph {number}", backends[piece[0]], _extract(graph, piece))
        for number, piece in enumerate(pieces, start=1)
    ]


def _runs(graph: Graph, backends: Mapping[Node, str]) -> list[list[Node]]:
    """The nodes in an order that stays with each backend for as long as it has a node that is ready."""
    position = {node: index for index, node in enumerate(graph.nodes)}
    waiting = {node: sum(each in graph.producers for each in set(node.inputs)) for node in graph.nodes}
    ready: defaultdict[str, list[int]] = defaultdict(list)
    for node in graph.nodes:
        if not waiting[node]:
            ready[backends[node]].append(position[node])
    runs = []
    while heaps := [heap for heap in ready.values() if heap]:
        heap, run = min(heaps), []
        while heap:
            run.append(graph.nodes[heapq.heappop(heap)])
            for tensor in run[-1].outputs:
                for reader in graph.consumers.get(tensor, ()):
                    waiting[reader] -= 1
                    if not waiting[reader]:
                        heapq.heappush(ready[backends[reader]], position[reader])
        runs.append(run)
    return runs


def _is_usually_fused(node: Node) -> bool:
    return isinstance(node.op, Elementwise | Cast | Movement)


def cost(node: Node) -> int:
    written = 0 if _is_usually_fused(node) else sum(output.type.size for output in node.outputs)
    return 1 + node.flops + _FLOPS_PER_ELEMENT * written


def _balanced(nodes: Sequence[Node], count: int) -> list[Sequence[Node]]:
    if count == 1:
        return [nodes]
    cost_before = np.cumsum([0, *map(cost, nodes)], dtype=float)
    crossing = _crossing_bytes(nodes)
    places = [i for i in range(1, len(nodes)) if not _is_usually_fused(nodes[i])]
    if len(places) < count - 1:
        places = list(range(1, len(nodes)))
    cuts = [0]
    for left in range(count - 1, 0, -1):
        share = (cost_before[-1] - cost_before[cuts[-1]]) / (left + 1)
        choices = [i for i in places[: len(places) - left + 1] if i > cuts[-1]]
        misses = np.abs(cost_before[choices] - cost_before[cuts[-1]] - share)
        beyond_slack = np.maximum(misses - _BALANCE_SLACK * share, 0)
        cuts.append(choices[np.lexsort((misses, crossing[choices], beyond_slack))[0]])
    return [nodes[start:end] for start, end in itertools.pairwise([*cuts, len(nodes)])]


def _crossing_bytes(nodes: Sequence[Node]) -> np.ndarray:
    """For each position, the size of the tensors that are made before it and read from it on."""
    last_read = {tensor: index for index, node in enumerate(nodes) for tensor in node.inputs}
    changes = np.zeros(len(nodes) + 1)
    for index, node in enumerate(nodes):
        for tensor in node.outputs:
            changes[index + 1] += tensor.type.nbytes
            changes[last_read.get(tensor, index) + 1] -= tensor.type.nbytes
    return changes.cumsum()


def _extract(graph: Graph, nodes: Sequence[Node]) -> Graph:
    inside, results = set(nodes), set(graph.outputs.values())
    read = dict.fromkeys(tensor for node in nodes for tensor in node.inputs if tensor.value is None)
    inputs = tuple(tensor for tensor in read if graph.producers.get(tensor) not in inside)
    outputs = [
        tensor
        for node in nodes
        for tensor in node.outputs
        if tensor in results or not inside.issuperset(graph.consumers.get(tensor, ()))
    ]
    return Graph(inputs, {f"{i} {tensor.name}": tensor for i, tensor in enumerate(outputs)}, tuple(nodes))
