"""A graph placed on backends, cut into subgraphs and compiled."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from headrace.graph.graph import Graph, Node
from headrace.graph.partition import Placement, Subgraph, cut, place, require_placed
from headrace.graph.passes import simplify
from headrace.graph.plugins import find_backends
from headrace.graph.tensor import Array
from headrace.log import get_logger
from headrace.stages.execution.host import HostRuntime
from headrace.stages.execution.settings import OPENCL, ExecutionSettings
from headrace.stages.execution.work import Executor, Runtime, Work

if TYPE_CHECKING:  # only a device needs pyopencl
    import pyopencl as cl

    from headrace.gpu.plan import DevicePlan

_log = get_logger(__name__)


def find_runtimes(settings: ExecutionSettings) -> dict[str, Runtime]:
    """By name, in the order of the user's preference."""
    found: dict[str, Runtime] = {
        name: HostRuntime(each) for name, each in find_backends(settings.backends).items()
    }
    if OPENCL in settings.backends:
        from headrace.stages.execution.opencl import OpenCLRuntime

        found[OPENCL] = OpenCLRuntime(settings)
    return {name: found[name] for name in settings.backends if name in found}


def default_batch(settings: ExecutionSettings) -> int:
    return max((each.best_batch for each in find_runtimes(settings).values()), default=1)


def bulk_batch(settings: ExecutionSettings, graph: Graph) -> int:
    """The default for recordings."""
    return max((each.bulk_batch(graph) for each in find_runtimes(settings).values()), default=1)


class Blueprint:
    """Every decision about how a graph will run. Making one compiles and allocates nothing."""

    def __init__(self, graph: Graph, settings: ExecutionSettings) -> None:
        self.graph, self.settings = simplify(graph, fuse=settings.backends[0] == OPENCL), settings
        self.runtimes = find_runtimes(settings)
        queries = {name: runtime.supports for name, runtime in self.runtimes.items()}
        self.placements: Mapping[Node, Placement] = place(self.graph, queries)

    def subgraphs(self) -> list[Subgraph]:
        """Raises ModelError if a node has no backend."""
        backends = require_placed(self.placements)
        stages = self.settings.stages or max((each.best_stages for each in self.runtimes.values()), default=1)
        return cut(self.graph, backends, stages)

    def slots(self, subgraphs: Sequence[Subgraph]) -> int:
        return self.settings.slots or len(subgraphs) + 2  # one being filled and one being read

    def shares(self, subgraphs: Sequence[Subgraph]) -> dict[Runtime, list[Subgraph]]:
        shares: dict[Runtime, list[Subgraph]] = {}
        for subgraph in subgraphs:
            shares.setdefault(self.runtimes[subgraph.backend], []).append(subgraph)
        return shares

    def device_plan(self, subgraphs: Sequence[Subgraph]) -> "DevicePlan | None":
        shares, slots = self.shares(subgraphs), self.slots(subgraphs)
        return next(filter(None, (each.plan(self.graph, own, slots) for each, own in shares.items())), None)


class Execution:
    """Making one blocks while it compiles."""

    def __init__(self, graph: Graph, settings: ExecutionSettings) -> None:
        blueprint = Blueprint(graph, settings)
        subgraphs = blueprint.subgraphs()
        self.graph, self.batch, self.slots = blueprint.graph, int(settings.batch), blueprint.slots(subgraphs)
        self.placement = {node.name: each.backend for each in subgraphs for node in each.graph.nodes}
        _log_fallbacks(blueprint.placements)
        self._runtimes = shares = blueprint.shares(subgraphs)
        compiled = {
            runtime: iter(runtime.compile(self.graph, own, self.slots)) for runtime, own in shares.items()
        }
        self.executors: list[Executor] = [
            next(compiled[blueprint.runtimes[each.backend]]) for each in subgraphs
        ]
        self.device_model = next((runtime.model for runtime in shares if runtime.model), None)
        self.device = self.device_model.device if self.device_model else None
        self._read_on_host = set(self.graph.outputs.values()).union(
            *(
                each.graph.inputs
                for each, executor in zip(subgraphs, self.executors, strict=True)
                if not executor.on_device
            )
        )

    def input_buffers(self, name: str) -> list["cl.Buffer"]:
        """For each slot, the buffer to fill with an input's frames, if only the device reads them."""
        tensor = next(each for each in self.graph.inputs if each.name == name)
        if tensor in self._read_on_host:
            return []
        return [buffer for runtime in self._runtimes for buffer in runtime.input_buffers(tensor)]

    def submit(self, work: Work, *, download: bool = True) -> None:
        """Run every subgraph, and wait for the device only where the host needs its results."""
        for executor in self.executors:
            if not executor.on_device:
                work.wait()
            executor.submit(work, download=download)

    def finish(self, work: Work) -> dict[str, Array]:
        """Run every subgraph, and wait for copies of the outputs, frames first."""
        try:
            self.submit(work)
        finally:
            work.wait()
        return {name: np.array(work.value(tensor)) for name, tensor in self.graph.outputs.items()}


def _log_fallbacks(placements: Mapping[Node, Placement]) -> None:
    fallen: dict[tuple[str, str | None, str], int] = {}
    for node, placement in placements.items():
        if OPENCL in placement.refusals:
            key = node.op.kind, placement.backend, placement.refusals[OPENCL]
            fallen[key] = fallen.get(key, 0) + 1
    for (kind, backend, reason), nodes in fallen.items():
        _log.warning("not on the device", op=kind, nodes=nodes, backend=backend, reason=reason)
