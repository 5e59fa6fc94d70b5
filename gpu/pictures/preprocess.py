"""Brings pictures to the device and turns them into a model's input, without waiting for the device."""

import itertools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from headrace.gpu.driver.devices import Device
from headrace.gpu.driver.programs import build_program, render
from headrace.gpu.pictures import staging
from headrace.gpu.pictures.pixels import Pixels, on_host
from headrace.gpu.pictures.sampling import InputFormat, Sampling
from headrace.gpu.pictures.staging import BLOCK_BYTES, StagingArea, Uploaded, block_offsets

Row = tuple[Pixels, Sampling]
_HostRow = tuple[NDArray[np.uint8], Sampling]
Enqueued = tuple[cl.Event, list[Any]]  # the last command, and what must stay alive until it has finished

_C_TYPES = {"float32": "float", "float16": "half", "uint8": "uchar", "int8": "char"}
_IN_PLACE = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
_BYTES_WORTH_A_LAUNCH = 2**17  # a smaller picture is copied in less time than a launch of its own takes


class Preprocessor:
    """Fills `destinations[slot]` with one row for each picture, on a queue of its own.

    A CPU device reads the pictures where they lie. For any other, a batch is uploaded to one buffer
    and costs one launch. `staged` overrides that choice, and the kernel's shape with it.
    """

    def __init__(
        self,
        device: Device,
        target: InputFormat,
        destinations: Sequence[cl.Buffer],
        *,
        staged: bool | None = None,
        profile: bool = False,
    ) -> None:
        staged = staging.needs_staging(device) if staged is None else staged
        lanes, lines = (1, 4) if staged else (16, 16)
        source = render(
            "preprocess.cl",
            type=_C_TYPES[target.dtype.name],
            channels=target.channels,
            channels_last=target.channels_last,
            lanes=lanes,
            lines=lines,
            block_bytes=BLOCK_BYTES,
        )
        self.queue = device.new_queue(profile=profile)
        self._context = device.context
        self._destinations = destinations
        self._areas = [StagingArea(device) for _ in destinations] if staged else []
        self._kernel = cl.Kernel(build_program(device, source), "preprocess")
        for index, value in enumerate([0, target.width, target.height], start=3):
            self._kernel.set_arg(index, np.int32(value))
        largest = self._kernel.get_work_group_info(
            cl.kernel_work_group_info.WORK_GROUP_SIZE, device.cl_device
        )
        self._group = (min(32, largest), max(1, min(4, largest // 32)), 1) if staged else (1, 1, 1)
        self._grid = tuple(
            -(-size // (tile * group)) * group
            for size, tile, group in zip(
                (target.width, target.height), (lanes, lines), self._group, strict=False
            )
        )

    def enqueue(self, slot: int, jobs: Sequence[Row], uploaded: Uploaded | None = None) -> Enqueued:
        """Start the work. The slot's earlier batch must have finished."""
        rows = [(on_host(pixels), sampling) for pixels, sampling in jobs]
        self._kernel.set_arg(2, self._destinations[slot])
        if not self._areas:
            are_small = all(data.size <= _BYTES_WORTH_A_LAUNCH for data, _ in rows)
            enqueued = self._from_one_copy(rows) if are_small else self._in_place(rows)
        elif uploaded is None:
            enqueued = self._from_staging(self._areas[slot], rows)
        else:
            enqueued = self._from_device(self._areas[slot], rows, uploaded)
        self.queue.flush()
        return enqueued

    def _from_staging(self, area: StagingArea, rows: Sequence[_HostRow]) -> Enqueued:
        buffer, transfers = area.upload(self.queue, *_pieces(rows))
        self._kernel.set_arg(0, buffer)
        self._kernel.set_arg(1, buffer)
        return self._launch(len(rows)), transfers

    def _from_device(self, area: StagingArea, rows: Sequence[_HostRow], uploaded: Uploaded) -> Enqueued:
        blocks = [uploaded.offsets[id(data)] // BLOCK_BYTES for data, _ in rows]
        table = np.frombuffer(_table(rows, blocks), np.uint8)
        buffer, transfers = area.upload(self.queue, [table], block_offsets([table.size]))
        self._kernel.set_arg(0, uploaded.buffer)
        self._kernel.set_arg(1, buffer)
        return self._launch(len(rows), [uploaded.event]), [*transfers, uploaded]

    def _from_one_copy(self, rows: Sequence[_HostRow]) -> Enqueued:
        pieces, offsets = _pieces(rows)
        gathered = bytearray(offsets[-1])  # NumPy would give up the GIL for each copy, which costs more
        for offset, piece in zip(offsets, pieces, strict=False):
            gathered[offset : offset + piece.size] = piece.data
        buffer = cl.Buffer(
            self._context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=gathered
        )
        self._kernel.set_arg(0, buffer)
        self._kernel.set_arg(1, buffer)
        self._kernel.set_arg(3, np.int32(0))
        return self._launch(len(rows)), [buffer]

    def _in_place(self, rows: Sequence[_HostRow]) -> Enqueued:
        flags = cl.mem_flags
        table = cl.Buffer(
            self._context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=_table(rows, [0] * len(rows))
        )
        self._kernel.set_arg(1, table)
        views: dict[int, cl.Buffer] = {}
        first = 0
        for key, run in itertools.groupby([id(data) for data, _ in rows]):  # a frame's crops share a launch
            if key not in views:
                views[key] = cl.Buffer(self._context, _IN_PLACE, hostbuf=rows[first][0])
            self._kernel.set_arg(0, views[key])
            self._kernel.set_arg(3, struct.pack("=i", first))
            event = self._launch(count := len(list(run)))
            first += count
        return event, [table, *views.values()]

    def _launch(self, rows: int, after: list[cl.Event] | None = None) -> cl.Event:
        return cl.enqueue_nd_range_kernel(
            self.queue, self._kernel, (*self._grid, rows), self._group, None, after
        )


def _pieces(rows: Sequence[_HostRow]) -> tuple[list[NDArray[np.uint8]], list[int]]:
    """The table of rows and then the pictures, with their `block_offsets`. A frame's crops share it."""
    pictures = {id(data): data for data, _ in rows}
    table_bytes = len(rows) * (4 + len(rows[0][1].packed))
    offsets = block_offsets([table_bytes, *(data.size for data in pictures.values())])
    blocks = {key: offset // BLOCK_BYTES for key, offset in zip(pictures, offsets[1:], strict=False)}
    table = np.frombuffer(_table(rows, [blocks[id(data)] for data, _ in rows]), np.uint8)
    return [table, *pictures.values()], offsets


def _table(rows: Sequence[_HostRow], blocks: Sequence[int]) -> bytes:
    """The kernel's array of struct Row."""
    return b"".join(
        [
            struct.pack("=I", block) + sampling.packed
            for (_, sampling), block in zip(rows, blocks, strict=True)
        ]
    )
