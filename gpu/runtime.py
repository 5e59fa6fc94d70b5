"""Allocates and binds a plan, and enqueues its subgraphs. Nothing here waits for the device once it runs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from headrace.errors import DeviceError
from headrace.gpu.building import Programs
from headrace.gpu.compiler.launch import Launch
from headrace.gpu.compiler.views import Storage, View
from headrace.gpu.driver import direct
from headrace.gpu.driver.direct import Grid
from headrace.gpu.driver.programs import KernelError
from headrace.gpu.plan import DevicePlan, SubgraphPlan
from headrace.graph.tensor import Array, Tensor


class ModelMemory:
    """The border tensors, once for each slot. A cycle with the subgraphs would delay freeing them."""

    def __init__(self, plan: DevicePlan) -> None:
        self.plan, self.device = plan, plan.target.device
        self.borders = {
            view.storage: [self.allocate(view.storage.nbytes * plan.target.copies) for _ in range(plan.slots)]
            for view in plan.borders.values()
        }

    def allocate(self, nbytes: int, flags: int = 0) -> cl.Buffer:
        return cl.Buffer(self.device.context, cl.mem_flags.READ_WRITE | flags, max(nbytes, 1))

    def buffer(self, tensor: Tensor, slot: int) -> cl.Buffer:
        return self.borders[self.plan.borders[tensor].storage][slot]


class DeviceModel:
    def __init__(self, plan: DevicePlan, programs: Programs, profile: bool) -> None:
        self.plan, self.device = plan, plan.target.device
        try:
            self.memory = ModelMemory(plan)
            self.subgraphs = [DeviceSubgraph(self.memory, each, programs, profile) for each in plan.subgraphs]
        except cl.Error as error:
            raise DeviceError(
                f"{self.device.name} cannot run the model ({error}). Use a smaller batch, or stop other "
                "programs that use the device."
            ) from error


class DeviceSubgraph:
    def __init__(self, model: ModelMemory, plan: SubgraphPlan, programs: Programs, profile: bool) -> None:
        self.plan, self._model = plan, model
        self.queue = model.device.new_queue(profile)
        self._arena = model.allocate(plan.arena_bytes)
        self._constants = model.allocate(plan.constant_bytes)
        for storage, offset in plan.offsets.items():
            if storage.constant is not None and storage.nbytes:
                value = np.ascontiguousarray(storage.constant)
                cl.enqueue_copy(self.queue, self._constants, value, dst_offset=offset)
                storage.constant = np.empty(0)  # the device has it now
        self._downloads = {
            tensor: [self._pinned(tensor) for _ in range(model.plan.slots)]
            for tensor in plan.graph.outputs.values()
            if tensor in model.plan.on_host
        }
        self._kernels = [self._bound(programs, launch) for launch in plan.enqueued]
        self._offsets = list(map(_offset, plan.enqueued, _backwards(plan.enqueued)))
        self._bare = bare = slice(1, 1 if profile else max(len(plan.enqueued) - 1, 1))  # these need no event
        grids = self._grids_for(1)
        self._bare_launches = [
            direct.Launches(self.queue, [each[slot] for each in self._kernels[bare]], grids[bare])
            for slot in range(model.plan.slots)
        ]
        self._grids: dict[int, tuple[list[Grid], bytes, list[Grid]]] = {}  # by the number of frames
        self._warm_up()

    def upload(self, tensor: Tensor, frames: Array, slot: int) -> list[cl.Event]:
        """Start a copy to a border. Its event must be kept until it has completed."""
        buffer, value = self._model.buffer(tensor, slot), np.ascontiguousarray(frames, tensor.dtype)
        return [cl.enqueue_copy(self.queue, buffer, value, is_blocking=False)] if value.size else []

    def launch(self, slot: int, frames: int, after: cl.Event | None) -> list[cl.Event]:
        """Enqueue every kernel. Returns the events of the first and the last, or of all when profiling."""
        bare = self._bare
        if frames not in self._grids:
            grids = self._grids_for(frames)
            self._grids[frames] = grids[: bare.start], direct.packed(grids[bare]), grids[bare.stop :]
        first, middle, last = self._grids[frames]
        wait_for = None if after is None else [after]
        events = self._enqueue(slot, 0, first, wait_for) or [cl.enqueue_marker(self.queue, wait_for)]
        self._bare_launches[slot].enqueue(middle)
        return events + self._enqueue(slot, bare.stop, last)

    def download(self, slot: int, frames: int) -> tuple[Mapping[Tensor, Array], list[cl.Event]]:
        """Start copying what the host needs, to arrays that last until the slot's next use."""
        arrays = {tensor: slots[slot][:frames] for tensor, slots in self._downloads.items()}
        return arrays, [
            cl.enqueue_copy(self.queue, array, self._model.buffer(tensor, slot), is_blocking=False)
            for tensor, array in arrays.items()
            if array.size
        ]

    def run_step(self, step: int) -> None:
        """Enqueue one launch by itself, for a full batch in slot 0."""
        launch = self.plan.enqueued[step]
        grid = _grid(launch, self._model.plan.target.batch, _offset(launch, backwards=False))
        cl.enqueue_nd_range_kernel(self.queue, self._kernels[step][0], *grid)

    def read(self, view: View) -> Array:
        """Wait for the elements that a view now has in slot 0."""
        stored = np.empty(view.storage.nbytes // view.dtype.itemsize, view.dtype)
        start = self.plan.offsets.get(view.storage, 0)
        cl.enqueue_copy(self.queue, stored, self._buffer(view.storage, 0), src_offset=start)
        strides = [stride * view.dtype.itemsize for stride in view.strides]
        return np.ndarray(view.shape, view.dtype, stored, view.offset * view.dtype.itemsize, strides)

    def _grids_for(self, frames: int) -> list[Grid]:
        return [
            _grid(launch, frames, offset)
            for launch, offset in zip(self.plan.enqueued, self._offsets, strict=True)
        ]

    def _enqueue(
        self, slot: int, start: int, grids: Sequence[Grid], wait_for: list[cl.Event] | None = None
    ) -> list[cl.Event]:
        return [
            cl.enqueue_nd_range_kernel(self.queue, self._kernels[step][slot], *grid, wait_for)
            for step, grid in enumerate(grids, start)
        ]

    def _pinned(self, tensor: Tensor) -> Array:
        """A copy to pageable memory would block until the device got there."""
        shape = (self._model.plan.target.batch, *tensor.shape)
        if not self._model.device.is_gpu or 0 in shape:
            return np.empty(shape, tensor.dtype)
        buffer = self._model.allocate(shape[0] * tensor.type.nbytes, cl.mem_flags.ALLOC_HOST_PTR)
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        array: Array = cl.enqueue_map_buffer(self.queue, buffer, access, 0, shape, tensor.dtype)[0]
        return array

    def _bound(self, programs: Programs, launch: Launch) -> Sequence[cl.Kernel]:
        """The launch's kernel for each slot. Only one that touches a border differs between them."""
        slots = self._model.plan.slots
        kernels = []
        for slot in range(slots if any(view.storage.is_border for view in launch.views) else 1):
            kernels.append(programs.kernel(launch))
            for index, view in enumerate(launch.views):
                start = self.plan.offsets.get(view.storage, 0) // view.dtype.itemsize + view.offset
                kernels[-1].set_arg(2 * index, self._buffer(view.storage, slot))
                kernels[-1].set_arg(2 * index + 1, np.int64(start))
        return kernels * (slots // len(kernels))

    def _buffer(self, storage: Storage, slot: int) -> cl.Buffer:
        if storage.is_border:
            return self._model.borders[storage][slot]
        return self._arena if storage.constant is None else self._constants

    def _warm_up(self) -> None:
        """Drivers put off allocating, and some compiling, until the first use."""
        buffers = [self._arena]
        for tensor in (*self.plan.graph.inputs, *self.plan.graph.outputs.values()):
            buffers += [self._model.buffer(tensor, slot) for slot in range(self._model.plan.slots)]
        for buffer in buffers:
            cl.enqueue_fill_buffer(self.queue, buffer, np.zeros(1, np.uint8), 0, buffer.size)
        self.queue.finish()
        try:
            self._enqueue(0, 0, self._grids_for(1))
            self.queue.finish()
        except cl.MemoryError:
            raise
        except cl.Error as error:
            device, limits = self._model.device, self._model.plan.target.limits
            for kernels, launch in zip(self._kernels, self.plan.enqueued, strict=True):
                limits = limits.narrowed_for(kernels[0], device.cl_device, launch.group_size)
            raise KernelError(f"{device.name} cannot launch our kernels ({error}).", limits) from None


def _backwards(launches: Sequence[Launch]) -> Iterator[bool]:
    """Whether each should go backwards, so as to start on the end of its input that is still in the cache."""
    went_backwards: dict[Storage, bool] = {}
    for launch in launches:
        known = [each.view.storage for each in launch.code.read if each.view.storage in went_backwards]
        largest = max(known, key=lambda storage: storage.nbytes, default=None)
        backwards = launch.code.reverses and largest is not None and not went_backwards[largest]
        went_backwards.update({v.storage: backwards for v in launch.views if v.storage.constant is None})
        yield backwards


def _offset(launch: Launch, backwards: bool) -> int | None:
    """Where its third axis starts, if it needs three."""
    return int(backwards) if launch.reads_frames or backwards else None


def _grid(launch: Launch, frames: int, offset: int | None) -> Grid:
    size, group = launch.work_groups(frames) * launch.group_size, launch.group_size
    return ((size,), (group,), None) if offset is None else ((size, 1, 1), (group, 1, 1), (0, frames, offset))
