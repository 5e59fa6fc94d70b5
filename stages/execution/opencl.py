"""The runtime of the OpenCL backend."""

import functools
from collections.abc import Sequence

import attrs
import pyopencl as cl

from headrace.gpu import trust
from headrace.gpu.compiler.target import Target, allowed_families
from headrace.gpu.compiler.tuning_file import read_choices
from headrace.gpu.driver.devices import Device, select_device
from headrace.gpu.ops import supports
from headrace.gpu.plan import DevicePlan
from headrace.gpu.runtime import DeviceModel, DeviceSubgraph
from headrace.graph.backend import Support
from headrace.graph.graph import Graph, Node
from headrace.graph.partition import Subgraph
from headrace.graph.tensor import Tensor
from headrace.stages.execution.settings import ExecutionSettings
from headrace.stages.execution.work import Executor, Work

_BATCH_ON_A_CPU, _BATCH_ON_A_SMALL_GPU, _BATCH_ON_A_LARGE_GPU = 2, 8, 32
_LARGE_GPU_BYTES = 7 * 2**30
_BULK_BATCHES = (128, 64)
# A batch's largest tensor may take this much of the device, and its outputs so many bytes of the host.
_BULK_SHARE_OF_DEVICE, _BULK_OUTPUT_BYTES = 1 / 64, 2**26
_STAGES_ON_A_GPU = 2  # a second queue fills the gaps between kernels; more queues gain less


class OpenCLRuntime:
    model: DeviceModel  # once compiled

    def __init__(self, settings: ExecutionSettings) -> None:
        self._settings = settings

    @functools.cached_property
    def device(self) -> Device:
        return select_device(self._settings.device)

    @property
    def best_batch(self) -> int:
        if not self.device.is_gpu:
            return _BATCH_ON_A_CPU
        device = self.device.cl_device
        is_small = device.global_mem_size < _LARGE_GPU_BYTES or device.host_unified_memory
        return _BATCH_ON_A_SMALL_GPU if is_small else _BATCH_ON_A_LARGE_GPU

    @property
    def best_stages(self) -> int:
        return _STAGES_ON_A_GPU if self.device.is_gpu else 1

    def bulk_batch(self, graph: Graph) -> int:
        """A large GPU runs a batch sooner than the host launches it, and launching costs the same for any."""
        if self.best_batch < _BATCH_ON_A_LARGE_GPU:
            return self.best_batch
        tensors = [*graph.inputs, *(each for node in graph.nodes for each in node.outputs)]
        room = self.device.cl_device.global_mem_size * _BULK_SHARE_OF_DEVICE
        most = min(
            room / max([1, *(each.type.nbytes for each in tensors)]),
            _BULK_OUTPUT_BYTES / max(1, sum(each.type.nbytes for each in graph.outputs.values())),
        )
        return next((each for each in _BULK_BATCHES if each <= most), self.best_batch)

    def supports(self, node: Node) -> Support:
        return supports(node)

    def plan(self, graph: Graph, subgraphs: Sequence[Subgraph], slots: int) -> DevicePlan:
        targets = self._targets()
        target = next((each for each in targets if trust.cached_verdict(each) is not False), targets[0])
        return _planner(graph, subgraphs, slots)(target)

    def compile(self, graph: Graph, subgraphs: Sequence[Subgraph], slots: int) -> list["DeviceExecutor"]:
        plan_for, targets, profile = (
            _planner(graph, subgraphs, slots),
            self._targets(),
            self._settings.profile,
        )
        if self._settings.family:
            self.model = trust.fitted(plan_for, targets[0], profile)
        else:
            self.model = trust.bring_up(plan_for, targets, profile)
        executors, on_device = [], set[Tensor]()
        for each, bound in zip(subgraphs, self.model.subgraphs, strict=True):
            uploads = [tensor for tensor in each.graph.inputs if tensor not in on_device]
            on_device.update(uploads, each.graph.outputs.values())
            executors.append(DeviceExecutor(each.name, bound, uploads, self._settings.profile))
        return executors

    def input_buffers(self, tensor: Tensor) -> list[cl.Buffer]:
        plan = self.model.plan
        return [
            self.model.memory.buffer(tensor, slot) for slot in range(plan.slots) if tensor in plan.borders
        ]

    def _targets(self) -> list[Target]:
        """One for each family to try."""
        settings, device = self._settings, self.device
        choices = read_choices(device) if settings.choices is None else settings.choices
        targets = [
            Target.of(device, batch=int(settings.batch), precision=settings.precision, family=family)
            for family in ([settings.family] if settings.family else allowed_families(device))
        ]
        apart = settings.profile  # so that each layer has a time of its own
        return [attrs.evolve(each, choices=choices, merges=each.merges and not apart) for each in targets]


def _planner(graph: Graph, subgraphs: Sequence[Subgraph], slots: int) -> trust.Planner:
    return functools.partial(DevicePlan.of, graph, [each.graph for each in subgraphs], slots=slots)


class DeviceExecutor:
    on_device = True

    def __init__(self, name: str, subgraph: DeviceSubgraph, uploads: Sequence[Tensor], profile: bool) -> None:
        self.name, self.subgraph = name, subgraph
        self._uploads, self._profile = uploads, profile

    def submit(self, work: Work, *, download: bool = True) -> None:
        for tensor in self._uploads:
            if tensor in work.values or tensor.name in work.inputs:
                work.transfers += self.subgraph.upload(tensor, work.value(tensor), work.slot)
        events = self.subgraph.launch(work.slot, work.frames, work.event)
        work.event = events[-1]
        if self._profile:
            work.kernel_events[self.name] = events
        if download:
            arrays, copies = self.subgraph.download(work.slot, work.frames)
            work.values.update(arrays)
            work.transfers += copies
            work.event = copies[-1] if copies else work.event
        self.subgraph.queue.flush()


def device_executors(executors: Sequence[Executor]) -> list[DeviceExecutor]:
    return [each for each in executors if isinstance(each, DeviceExecutor)]
