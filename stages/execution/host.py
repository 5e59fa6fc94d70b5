"""The runtime of a backend that computes on the host, one frame at a time."""

from collections.abc import Sequence

import numpy as np

from headrace.errors import ModelError
from headrace.graph.backend import Backend, Support
from headrace.graph.graph import Graph, Node
from headrace.graph.partition import Subgraph
from headrace.graph.tensor import Tensor, TensorType
from headrace.stages.execution.work import Work


class HostRuntime:
    model = None
    best_batch = best_stages = 1

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def bulk_batch(self, graph: Graph) -> int:
        return self.best_batch

    def supports(self, node: Node) -> Support:
        return self._backend.supports(node)

    def plan(self, graph: Graph, subgraphs: Sequence[Subgraph], slots: int) -> None:
        return None

    def compile(self, graph: Graph, subgraphs: Sequence[Subgraph], slots: int) -> list["HostExecutor"]:
        return [HostExecutor(subgraph, self._backend) for subgraph in subgraphs]

    def input_buffers(self, tensor: Tensor) -> tuple[()]:
        return ()


class HostExecutor:
    on_device = False

    def __init__(self, subgraph: Subgraph, backend: Backend) -> None:
        self.name, self._backend, self._graph = subgraph.name, subgraph.backend, subgraph.graph
        self._executable = backend.compile(subgraph.graph)

    def submit(self, work: Work, *, download: bool = True) -> None:
        inputs, outputs = list(map(work.value, self._graph.inputs)), list(self._graph.outputs.values())
        expected = [TensorType(tensor.shape, tensor.dtype) for tensor in outputs]
        rows = []
        for frame in range(work.frames):
            rows.append(list(map(np.array, self._executable.run([each[frame, ...] for each in inputs]))))
            if (found := [TensorType(each.shape, each.dtype) for each in rows[-1]]) != expected:
                raise ModelError(
                    f"Backend {self._backend!r} returned {', '.join(map(str, found))} for {self.name}, "
                    f"not {', '.join(map(str, expected))}. Report that to its authors, or leave it out."
                )
        work.values.update(zip(outputs, map(np.stack, zip(*rows, strict=True)), strict=True))
