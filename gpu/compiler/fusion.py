"""Groups elementwise nodes with the node before them, so that each group becomes one kernel."""

import heapq
from collections.abc import Callable, Mapping

import numpy as np

from headrace.graph.graph import Graph, Node
from headrace.graph.ops.elementwise import Cast, Elementwise

_MAX_NODES = 32  # keeps a kernel's arguments within the 1024 bytes that every device allows
Group = tuple[Node, ...]


def fuse(graph: Graph, takes_epilogue: Callable[[Node], bool]) -> list[Group]:
    """Every node in one group, in an order that can run. Only a group's last result leaves it."""
    position = {node: index for index, node in enumerate(graph.nodes)}
    taken: set[Node] = set()
    groups = []
    for node in graph.nodes:
        if node not in taken:
            groups.append(_grow(graph, node, position, taken) if takes_epilogue(node) else (node,))
            taken.update(groups[-1])
    return sorted(groups, key=lambda group: position[group[-1]])


def _grow(graph: Graph, root: Node, position: Mapping[Node, int], taken: set[Node]) -> Group:
    results = set(graph.outputs.values())
    members, best = [root], 1
    readers: list[int] = []  # of the members' results, and not yet members
    while len(members) < _MAX_NODES:
        last = members[-1]
        # Kernels compute halves as floats, so only a store rounds to one.
        if last.outputs[0] in results or (isinstance(last.op, Cast) and last.op.dtype == np.float16):
            break
        for reader in graph.consumers.get(last.outputs[0], ()):
            if position[reader] not in readers:
                heapq.heappush(readers, position[reader])
        if not readers:
            break
        node = graph.nodes[heapq.heappop(readers)]
        is_elementwise = isinstance(node.op, Elementwise | Cast)
        if not is_elementwise or node in taken or node.outputs[0].shape != root.outputs[0].shape:
            break
        members.append(node)
        if not readers:
            best = len(members)
    return tuple(members[:best])
