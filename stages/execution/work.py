"""One batch in a compiled graph, and what every backend offers to run it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import attrs
import numpy as np

from headrace.graph.backend import Support
from headrace.graph.graph import Graph, Node
from headrace.graph.partition import Subgraph
from headrace.graph.tensor import Array, Tensor

if TYPE_CHECKING:  # only a device needs pyopencl
    import pyopencl as cl

    from headrace.gpu.plan import DevicePlan
    from headrace.gpu.runtime import DeviceModel


@attrs.define(eq=False)
class Work:
    """It holds its slot from the first subgraph until its outputs have been read."""

    slot: int
    frames: int
    inputs: dict[str, Array] = attrs.field(factory=dict)  # those that are not on the device already
    event: "cl.Event | None" = None  # the last command enqueued for it
    pending: list[tuple[str, "cl.Event"]] = attrs.field(factory=list)  # by actor, and not waited for yet
    transfers: list[Any] = attrs.field(factory=list)  # what must stay alive until `event` has completed
    values: dict[Tensor, Array] = attrs.field(factory=dict)  # results on the host, once `event` has completed
    kernel_events: dict[str, list["cl.Event"]] = attrs.field(factory=dict)  # by subgraph, when profiling

    def value(self, tensor: Tensor) -> Array:
        """A tensor's frames on the host."""
        if tensor.value is not None:
            return np.broadcast_to(tensor.value, (self.frames, *tensor.shape))
        return self.values[tensor] if tensor in self.values else self.inputs[tensor.name]

    def wait(self) -> None:
        if self.event is not None:
            self.event.wait()


class Executor(Protocol):
    """One compiled subgraph."""

    name: str
    on_device: bool

    def submit(self, work: Work, *, download: bool = True) -> None:
        """On a device, enqueue behind `work.event`. On the host, compute; `work.event` must be complete."""


class Runtime(Protocol):
    """A backend, as whole batches see it."""

    @property
    def model(self) -> "DeviceModel | None":
        """Once compiled: its kernels and memory, for the tools that show or tune them."""

    @property
    def best_batch(self) -> int:
        """For frames that arrive faster than one at a time."""

    @property
    def best_stages(self) -> int: ...

    def bulk_batch(self, graph: Graph) -> int:
        """For recordings, where only the rate counts. It is at least `best_batch`."""

    def supports(self, node: Node) -> Support: ...

    def plan(self, graph: Graph, subgraphs: Sequence[Subgraph], slots: int) -> "DevicePlan | None":
        """The launches and memory that `compile` would make."""

    def compile(self, graph: Graph, subgraphs: Sequence[Subgraph], slots: int) -> Sequence[Executor]:
        """Its own share of a graph's subgraphs, in order."""

    def input_buffers(self, tensor: Tensor) -> Sequence["cl.Buffer"]:
        """Once compiled: where on the device to put an input's frames in each slot, if anywhere."""
