"""A graph placed on backends, cut into parts and compiled."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import attrs
import numpy as np

from headrace.errors import ModelError, UsageError
from headrace.graph.backend import Backend, Support
from headrace.graph.graph import Graph, Node
from headrace.graph.partition import Placement, Subgraph, cut, place, require_placed
from headrace.graph.passes import simplify
from headrace.graph.plugins import find_backends
from headrace.graph.tensor import Array, Tensor, TensorType
from headrace.log import get_logger

if TYPE_CHECKING:  # only a device needs pyopencl
    import pyopencl as cl

    from headrace.gpu.driver.devices import Device
    from headrace.gpu.plan import DevicePlan
    from headrace.gpu.runtime import DeviceModel, DeviceSubgraph

OPENCL = "opencl"
MAX_BATCH = 1024
MAX_STAGES = 64
_BATCH_ON_A_CPU, _BATCH_ON_A_SMALL_GPU, _BATCH_ON_A_LARGE_GPU = 2, 8, 32
_LARGE_GPU_BYTES = 7 * 2**30
_STAGES_ON_A_GPU = 2  # a second queue fills the gaps between kernels; more queues gain less
_PRECISIONS = ("auto", "fp32", "fp16")

_log = get_logger(__name__)


def _backend_names(names: str | Sequence[str]) -> tuple[str, ...]:
    listed = names.split(",") if isinstance(names, str) else names
    if not isinstance(listed, Sequence) or not listed or not all(isinstance(name, str) for name in listed):
        raise UsageError(f"backends is {names!r}. Give a list of names, such as ['opencl', 'reference'].")
    return tuple(dict.fromkeys(listed))


def _count(limit: int, *, or_none: bool = False) -> Callable[[Any, Any, Any], None]:
    def check(_: object, field: "attrs.Attribute[int]", value: object) -> None:
        if value is None and or_none:
            return
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 1 <= int(value) <= limit:
            raise UsageError(f"{field.name} is {value!r}. Give a whole number from 1 to {limit}.")

    return check


def _check_precision(_: object, __: object, value: object) -> None:
    if value not in _PRECISIONS:
        raise UsageError(f"precision is {value!r}. Choose from: {', '.join(_PRECISIONS)}.")


@attrs.frozen(kw_only=True)
class ExecutionSettings:
    backends: tuple[str, ...] = attrs.field(default=(OPENCL,), converter=_backend_names)
    device: str | int | None = None
    precision: str = attrs.field(default="auto", validator=_check_precision)
    batch: int = attrs.field(default=1, validator=_count(MAX_BATCH))
    stages: int | None = attrs.field(default=1, validator=_count(MAX_STAGES, or_none=True))
    slots: int | None = None  # batches in flight; by default enough to keep every part busy
    profile: bool = False
    family: str | None = None  # of kernels; by default the device's fastest
    choices: Mapping[str, str] | None = None  # kernel variants; by default the tuned ones


def default_batch(settings: ExecutionSettings) -> int:
    """The batch that suits the device, for frames that arrive faster than one at a time."""
    if OPENCL not in settings.backends:
        return 1
    from headrace.gpu.driver.devices import select_device

    device = select_device(settings.device)
    if not device.is_gpu:
        return _BATCH_ON_A_CPU
    is_small = device.cl_device.global_mem_size < _LARGE_GPU_BYTES or device.cl_device.host_unified_memory
    return _BATCH_ON_A_SMALL_GPU if is_small else _BATCH_ON_A_LARGE_GPU


@attrs.define(eq=False)
class Work:
    """One batch, which holds its slot from the first part until its outputs have been read."""

    slot: int
    frames: int
    inputs: dict[str, Array] = attrs.field(factory=dict)  # those that are not on the device already
    event: "cl.Event | None" = None  # the last command enqueued for it
    transfers: list[Any] = attrs.field(factory=list)  # what must stay alive until `event` has completed
    values: dict[Tensor, Array] = attrs.field(factory=dict)  # results on the host, once `event` has completed
    kernel_events: dict[str, list["cl.Event"]] = attrs.field(factory=dict)  # by part, when profiling

    def value(self, tensor: Tensor) -> Array:
        """A tensor's frames on the host."""
        if tensor.value is not None:
            return np.broadcast_to(tensor.value, (self.frames, *tensor.shape))
        return self.values[tensor] if tensor in self.values else self.inputs[tensor.name]

    def wait(self) -> None:
        if self.event is not None:
            self.event.wait()


class Part(Protocol):
    name: str
    on_device: bool

    def submit(self, work: Work) -> None:
        """On a device, enqueue behind `work.event`. On the host, compute; `work.event` must be complete."""


class HostPart:
    on_device = False

    def __init__(self, subgraph: Subgraph, backend: Backend) -> None:
        self.name, self._backend, self._graph = subgraph.name, subgraph.backend, subgraph.graph
        self._executable = backend.compile(subgraph.graph)

    def submit(self, work: Work) -> None:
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


class DevicePart:
    on_device = True

    def __init__(
        self, name: str, subgraph: "DeviceSubgraph", uploads: Sequence[Tensor], profile: bool
    ) -> None:
        self.name, self.subgraph, self.queue = name, subgraph, subgraph.queue
        self._uploads, self._profile = uploads, profile

    def submit(self, work: Work) -> None:
        self.enqueue_kernels(work)
        arrays, events = self.subgraph.download(work.slot, work.frames)
        work.values.update(arrays)
        work.transfers += events
        work.event = events[-1] if events else work.event
        self.queue.flush()

    def enqueue_kernels(self, work: Work) -> None:
        """Leave the results on the device."""
        for tensor in self._uploads:
            if tensor in work.values or tensor.name in work.inputs:
                work.transfers += self.subgraph.upload(tensor, work.value(tensor), work.slot)
        events = self.subgraph.launch(work.slot, work.frames, work.event)
        work.event = events[-1]
        if self._profile:
            work.kernel_events[self.name] = events


class Blueprint:
    """Every decision about how a graph will run. Making one compiles and allocates nothing."""

    def __init__(self, graph: Graph, settings: ExecutionSettings) -> None:
        self.graph, self.settings = simplify(graph, fuse=settings.backends[0] == OPENCL), settings
        self.host_backends = find_backends(settings.backends)
        queries: dict[str, Callable[[Node], Support]] = {}
        for name in settings.backends:
            if name == OPENCL:
                from headrace.gpu.ops import supports

                queries[name] = supports
            elif name in self.host_backends:
                queries[name] = self.host_backends[name].supports
        self.placements: Mapping[Node, Placement] = place(self.graph, queries)

    def subgraphs(self) -> list[Subgraph]:
        """Raises ModelError if a node has no backend."""
        return cut(self.graph, require_placed(self.placements), self.settings.stages or self._best_stages())

    def _best_stages(self) -> int:
        if OPENCL not in self.settings.backends:
            return 1
        from headrace.gpu.driver.devices import select_device

        return _STAGES_ON_A_GPU if select_device(self.settings.device).is_gpu else 1

    def slots(self, subgraphs: Sequence[Subgraph]) -> int:
        return self.settings.slots or len(subgraphs) + 2  # one being filled and one being read

    def device_plan(self, subgraphs: Sequence[Subgraph]) -> "DevicePlan | None":
        graphs = [subgraph.graph for subgraph in subgraphs if subgraph.backend == OPENCL]
        if not graphs:
            return None
        from headrace.gpu.compiler.target import Target
        from headrace.gpu.compiler.tuning_file import read_choices
        from headrace.gpu.driver.devices import select_device
        from headrace.gpu.plan import DevicePlan

        settings, device = self.settings, select_device(self.settings.device)
        target = Target.of(
            device, batch=int(settings.batch), precision=settings.precision, family=settings.family
        )
        choices = read_choices(device) if settings.choices is None else settings.choices
        return DevicePlan.of(self.graph, graphs, attrs.evolve(target, choices=choices), self.slots(subgraphs))


class Execution:
    """Making one blocks while it compiles."""

    def __init__(self, graph: Graph, settings: ExecutionSettings) -> None:
        blueprint = Blueprint(graph, settings)
        subgraphs = blueprint.subgraphs()
        self.graph, self.batch, self.slots = blueprint.graph, int(settings.batch), blueprint.slots(subgraphs)
        self.placement = {node.name: each.backend for each in subgraphs for node in each.graph.nodes}
        _log_fallbacks(blueprint.placements)
        self.device_model: DeviceModel | None = None
        if plan := blueprint.device_plan(subgraphs):
            from headrace.gpu import runtime

            self.device_model = runtime.DeviceModel(plan, settings.profile)
        bound = iter(self.device_model.subgraphs if self.device_model else ())
        self.parts: list[Part] = []
        on_device: set[Tensor] = set()
        self._read_on_host = set(self.graph.outputs.values())
        for each in subgraphs:
            if each.backend == OPENCL:
                uploads = [tensor for tensor in each.graph.inputs if tensor not in on_device]
                on_device.update(uploads, each.graph.outputs.values())
                self.parts.append(DevicePart(each.name, next(bound), uploads, settings.profile))
            else:
                self._read_on_host.update(each.graph.inputs)
                self.parts.append(HostPart(each, blueprint.host_backends[each.backend]))

    @property
    def device(self) -> "Device | None":
        return self.device_model.device if self.device_model else None

    def device_input(self, name: str, slot: int) -> "cl.Buffer | None":
        """The buffer to fill with an input's frames, if only the device reads them."""
        tensor = next(each for each in self.graph.inputs if each.name == name)
        model = self.device_model
        if model is None or tensor not in model.plan.borders or tensor in self._read_on_host:
            return None
        return model.buffer(tensor, slot)

    def finish(self, work: Work) -> dict[str, Array]:
        """Run every part, and wait for copies of the outputs, frames first."""
        try:
            for part in self.parts:
                if not part.on_device:
                    work.wait()
                part.submit(work)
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
