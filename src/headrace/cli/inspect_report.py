"""The tables of `headrace inspect`. They are plain text, one row to a line, so that grep works on them."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from headrace.graph.graph import Graph
from headrace.graph.partition import Placement, Subgraph
from headrace.graph.tensor import Tensor
from headrace.stages.execution.compiled import Blueprint
from headrace.stages.execution.settings import OPENCL

if TYPE_CHECKING:
    from headrace.gpu.plan import DevicePlan

_WIDEST_COLUMN = 60  # a longer cell pushes only its own row aside


def printable(text: str) -> str:
    """A name from a model file, with escapes for whatever could break a line or steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def table(title: str, heading: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [heading, *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    lines = ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join([title, *lines, ""])


def refusals(placement: Placement) -> list[str]:
    return [f"{backend}: {reason}" for backend, reason in placement.refusals.items()]


def nodes(blueprint: Blueprint, subgraphs: Sequence[Subgraph]) -> str:
    stage = {node: number for number, each in enumerate(subgraphs, start=1) for node in each.graph.nodes}
    rows = (
        (
            node.name,
            node.op.kind,
            ", ".join(str(tensor.type) for tensor in node.outputs),
            _count(node.flops),
            stage.get(node, "-"),
            placement.backend or "none",
            "; ".join(refusals(placement)),
        )
        for node, placement in blueprint.placements.items()
    )
    return table("Nodes", ("name", "op", "result", "FLOPs", "stage", "backend", "refused by"), rows)


def interface(graph: Graph) -> str:
    heading = ("name", "type", "notes")
    carried = {output: f"feeds {name} in the next frame" for name, output in graph.states.items()}
    inputs = (
        (each.name, each.type, _notes(each, "recurrent state" * (each.name in graph.states)))
        for each in graph.inputs
    )
    outputs = ((name, each.type, _notes(each, carried.get(name, ""))) for name, each in graph.outputs.items())
    return "\n".join([table("Inputs", heading, inputs), table("Outputs", heading, outputs)])


def stages(subgraphs: Sequence[Subgraph], plan: "DevicePlan | None") -> str:
    planned, rows = iter(plan.subgraphs if plan else ()), []
    for number, each in enumerate(subgraphs, start=1):
        graph, kernels = each.graph, len(next(planned).launches) if each.backend == OPENCL else "-"
        passed_on = _bytes(sum(tensor.type.nbytes for tensor in graph.outputs.values()))
        rows.append((str(number), each.backend, len(graph.nodes), kernels, *_costs([graph]), passed_on))
    graphs = [each.graph for each in subgraphs]
    kernels = sum(len(subgraph.launches) for subgraph in plan.subgraphs) if plan else "-"
    rows.append(("all", "", sum(len(graph.nodes) for graph in graphs), kernels, *_costs(graphs), ""))
    heading = ("stage", "backend", "nodes", "kernels", "FLOPs", "weights", "results")
    return table("Stages, for one frame", heading, rows)


def memory(plan: "DevicePlan") -> str:
    target = plan.target
    constants = sum(subgraph.constant_bytes for subgraph in plan.subgraphs)
    arenas = sum(subgraph.arena_bytes for subgraph in plan.subgraphs)
    parts = {
        "weights": constants,
        "working tensors": arenas,
        f"borders, in {plan.slots} slots": plan.nbytes - constants - arenas,
        "all": plan.nbytes,
    }
    title = f"Memory on {target.device.name}, at batch {target.batch} in {'fp16' if target.half else 'fp32'}"
    return table(title, ("part", "size"), ((part, _bytes(size)) for part, size in parts.items()))


def _notes(tensor: Tensor, role: str) -> str:
    notes = [role] if role else []
    if tensor.dtype.kind != "f" and (quantization := tensor.type.quantization):
        if quantization.axis is None:
            notes.append(f"scale {quantization.scale[0]:g}, zero point {quantization.zero_point[0]}")
        else:
            notes.append(f"quantised along axis {quantization.axis}")
    return "; ".join(notes)


def _costs(graphs: Sequence[Graph]) -> tuple[str, str]:
    """FLOPs, and the size of the constants."""
    every = [node for graph in graphs for node in graph.nodes]
    constants = {tensor for node in every for tensor in node.inputs if tensor.value is not None}
    return _count(sum(node.flops for node in every)), _bytes(sum(each.type.nbytes for each in constants))


def _count(number: int) -> str:
    return _scaled(number, 1000, ("", "k", "M", "G", "T"))


def _bytes(number: int) -> str:
    return _scaled(number, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def _scaled(number: int, base: int, units: Sequence[str]) -> str:
    power = sum(number >= base**each for each in range(1, len(units)))
    return f"{number / base**power:.{2 if power else 0}f} {units[power]}".rstrip()
