"""A model's device subgraphs as launches and memory plans. Nothing is compiled or allocated yet."""

import gc
import itertools
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Self

import attrs

from headrace.errors import DeviceError
from headrace.gpu.compiler import chaining, merging
from headrace.gpu.compiler.fusion import fuse
from headrace.gpu.compiler.launch import Launch
from headrace.gpu.compiler.layout import Borders, Layout
from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.memory import ALIGNMENT, Block, largest_live_set, plan_arena
from headrace.gpu.compiler.precision import half_tensors
from headrace.gpu.compiler.target import Target
from headrace.gpu.compiler.views import Storage, View, round_up
from headrace.gpu.ops import RULES
from headrace.graph.graph import Graph
from headrace.graph.tensor import Tensor


def lower(graph: Graph, target: Target, borders: Borders) -> list[Launch]:
    lowering = Lowering(target, Layout(graph, borders))
    for group in fuse(graph, lambda node: RULES[type(node.op)].fuses):
        lowering.start(group)
        RULES[type(group[0].op)].lower(lowering, group[0], group[0].op)
        lowering.start(group)  # a copy to a border is no part of the node's variant
        for tensor in group[-1].outputs:
            if tensor in graph.outputs.values():
                view = lowering.view(tensor)
                lowering.copy(view, borders.view(tensor, view.order))
        gc.collect(1)  # a template's context is a cycle, which would hold on to drafts of the weights
    return lowering.launches


def _place_constants(storages: Iterable[Storage], offsets: dict[Storage, int], end: int) -> int:
    """Gives the constants that have no offset yet one from `end` on, and returns the new end."""
    for storage in storages:
        if storage.constant is not None and storage not in offsets:
            offsets[storage], end = end, end + round_up(storage.nbytes, ALIGNMENT)
    return end


@attrs.frozen(eq=False)
class SubgraphPlan:
    graph: Graph
    launches: Sequence[Launch]
    enqueued: Sequence[Launch]  # the same, or the chains whose steps they are
    offsets: Mapping[Storage, int]  # in bytes, in the arena or among the constants
    live_bytes: int  # the least that the arena could be
    arena_bytes: int
    constant_bytes: int

    @classmethod
    def of(cls, graph: Graph, launches: Sequence[Launch], target: Target) -> Self:
        runs = list(merging.runs(launches, target))
        steps: dict[Storage, list[int]] = {}
        for step, phase in enumerate(itertools.chain(*runs)):  # the launches of a phase run at the same time
            for view in (view for launch in phase for view in launch.views):
                steps.setdefault(view.storage, []).append(step)
        private = [storage for storage in steps if storage.constant is None and not storage.is_border]
        blocks = [Block(storage.nbytes, steps[storage][0], steps[storage][-1]) for storage in private]
        places, arena_bytes = plan_arena(blocks)
        offsets = dict(zip(private, places, strict=True))
        constant_bytes = _place_constants(steps, offsets, 0)
        launches = [merging.merged(run, offsets, target) for run in runs]
        enqueued = chaining.chained(launches, offsets, arena_bytes, target) if target.chains else launches
        tables = (view.storage for launch in enqueued for view in launch.views if view.size)
        constant_bytes = _place_constants(tables, offsets, constant_bytes)
        live_bytes, arena_bytes = largest_live_set(blocks) * target.copies, arena_bytes * target.copies
        return cls(graph, launches, enqueued, offsets, live_bytes, arena_bytes, constant_bytes)


@attrs.frozen(eq=False)
class DevicePlan:
    target: Target
    subgraphs: Sequence[SubgraphPlan]
    borders: Mapping[Tensor, View]
    on_host: Set[Tensor]
    slots: int

    @classmethod
    def of(cls, whole: Graph, graphs: Sequence[Graph], target: Target, slots: int) -> Self:
        """`graphs` are the subgraphs of `whole` that run on the device, in order."""
        on_device = {node for graph in graphs for node in graph.nodes}
        on_host = {*whole.inputs, *whole.outputs.values()}
        on_host.update(t for node in whole.nodes if node not in on_device for t in node.inputs + node.outputs)
        lowered = attrs.evolve(target, batch=target.batch // target.copies)
        halves = half_tensors(whole) if target.half else frozenset()
        borders = Borders(lowered.batch, halves, on_host, target.chains)
        subgraphs = [SubgraphPlan.of(graph, lower(graph, lowered, borders), target) for graph in graphs]
        return cls(target, subgraphs, borders.views, on_host, slots)

    @property
    def buffer_sizes(self) -> list[int]:
        own = [
            size for subgraph in self.subgraphs for size in (subgraph.arena_bytes, subgraph.constant_bytes)
        ]
        return own + [view.storage.nbytes * self.target.copies for view in self.borders.values()] * self.slots

    @property
    def nbytes(self) -> int:
        return sum(self.buffer_sizes)

    def check_fits(self) -> None:
        device = self.target.device
        for needed, limit, where, remedy in (
            (self.nbytes, device.cl_device.global_mem_size, "in all", "fp16"),
            (max(self.buffer_sizes), device.cl_device.max_mem_alloc_size, "in one buffer", "more stages"),
        ):
            if needed > limit:
                raise DeviceError(
                    f"At batch {self.target.batch} the model needs {needed / 2**20:.0f} MiB of device memory "
                    f"{where}, and {device.name} allows {limit / 2**20:.0f} MiB. "
                    f"Use a smaller batch or input size, or {remedy}."
                )
