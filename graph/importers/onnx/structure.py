"""Questions about how an ONNX graph is wired."""

import graphlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from onnx import AttributeProto, GraphProto, NodeProto, OperatorSetIdProto, SparseTensorProto, TensorProto

from headrace.errors import ModelError


class Needed(NamedTuple):
    node: NodeProto
    reads: list[str]
    output_count: int  # up to the last output that is used


def domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain(each.domain): each.version for each in imports}


def full_name(node: NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if domain(node.domain) else str(node.op_type)


def initializers(graph: GraphProto) -> dict[str, TensorProto | SparseTensorProto]:
    dense = {each.name: each for each in graph.initializer}
    return {**dense, **{each.values.name: each for each in graph.sparse_initializer}}


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH)


def reads(node: NodeProto) -> list[str]:
    """The node's inputs, and the outer tensors that its subgraphs use."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = {each.name for each in graph.input} | set(initializers(graph))
        own.update(name for inner in graph.node for name in inner.output)
        used = [*(name for inner in graph.node for name in reads(inner)), *(out.name for out in graph.output)]
        names += [name for name in used if name not in own]
    return [name for name in dict.fromkeys(names) if name]


def needed_nodes(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Needed]:
    """The nodes that `outputs` depend on, each after those that it reads."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    if len(producers) != sum(bool(name) for node in nodes for name in node.output):
        raise ModelError("The model is damaged: two outputs of nodes share a name. Export it again.")
    used, waiting = set(outputs), list(outputs)
    read_by: dict[int, list[str]] = {}
    while waiting:
        index = producers.get(waiting.pop())
        if index is not None and index not in read_by:
            read_by[index] = reads(nodes[index])
            used.update(read_by[index])
            waiting += read_by[index]
    sources = {index: [producers[n] for n in names if n in producers] for index, names in read_by.items()}
    return [
        Needed(nodes[i], read_by[i], max(n for n, name in enumerate(nodes[i].output, 1) if name in used))
        for i in _in_order(sources)
    ]


def _in_order(sources: dict[int, list[int]]) -> list[int]:
    # The file's order keeps lifetimes short. Editing tools do not always leave a valid one.
    if all(source < index for index, earlier in sources.items() for source in earlier):
        return sorted(sources)
    try:
        return list(graphlib.TopologicalSorter(sources).static_order())
    except graphlib.CycleError:
        raise ModelError("The model is damaged: its nodes form a cycle. Export it again.") from None
