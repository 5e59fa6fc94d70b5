"""Brings pictures to the device and turns them into a model's input, without waiting for the device."""

import itertools
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from headrace.gpu.driver import direct
from headrace.gpu.driver.devices import Device
from headrace.gpu.driver.programs import build_small_program, render
from headrace.gpu.pictures import staging
from headrace.gpu.pictures.pixels import DeviceBytes, Pixels
from headrace.gpu.pictures.sampling import InputFormat, Sampling
from headrace.gpu.pictures.staging import Bytes, Place, StagingArea, Uploaded

Row = tuple[Pixels, Sampling]
Enqueued = tuple[cl.Event, list[Any]]  # the last command, and what must stay alive until it has finished

_C_TYPES = {"float32": "float", "float16": "half", "uint8": "uchar", "int8": "char"}
_ROW_HEAD = struct.Struct("=QI")
_IN_PLACE = cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR
_COPIED = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
_BYTES_WORTH_A_LAUNCH = 2**17  # a smaller picture is copied in less time than a launch of its own takes


class Preprocessor:
    """Fills `destinations[slot]` with one row for each picture, on a queue of its own.

    A CPU device reads the pictures where they lie. For any other, a batch is uploaded to one buffer.
    `staged` overrides that choice, and the kernel's shape with it. Each buffer that holds pictures costs
    a launch, be it such an upload or a hardware decoder's memory.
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
        lanes, lines = (1, 4) if staged else (1 if target.is_warped else 16, 16)
        source = render(
            "preprocess.cl",
            type=_C_TYPES[target.dtype.name],
            channels=target.channels,
            channels_last=target.channels_last,
            is_warped=target.is_warped,
            lanes=lanes,
            lines=lines,
        )
        self.queue = device.new_queue(profile=profile)
        self._context = device.context
        self._destinations = destinations
        # For each slot: its pictures, and its table of rows.
        self._areas = [(StagingArea(device), StagingArea(device)) for _ in destinations if staged]
        self._kernel = cl.Kernel(build_small_program(device, source), "preprocess")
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

    def enqueue(self, slot: int, rows: Sequence[Row], uploaded: Uploaded | None = None) -> Enqueued:
        """Start the work. The slot's earlier batch must have finished."""
        pictures = [] if uploaded else staging.on_the_host([pixels for pixels, _ in rows])
        if uploaded:
            places = uploaded.places
        elif self._areas:
            places = self._areas[slot][0].upload(self.queue, pictures)
        else:
            places = self._in_place(pictures)
        launches = _by_buffer(rows, places)
        table = b"".join(itertools.chain.from_iterable(launches.values()))
        if self._areas:
            sheet = np.frombuffer(table, np.uint8)
            table_buffer, _ = self._areas[slot][1].upload(self.queue, [sheet])[id(sheet)]
        else:
            table_buffer = cl.Buffer(self._context, _COPIED, hostbuf=table)
        kernel, after, first = self._kernel, uploaded and [uploaded.event], 0
        kernel.set_arg(1, table_buffer)
        kernel.set_arg(2, self._destinations[slot])
        for buffer, entries in launches.items():
            kernel.set_arg(0, buffer)
            direct.set_int(kernel, 3, first)
            grid = (*self._grid, len(entries))
            event = cl.enqueue_nd_range_kernel(self.queue, kernel, grid, self._group, None, after)
            first += len(entries)
        self.queue.flush()
        return event, [rows if self._areas else (), uploaded, places, table_buffer]

    def _in_place(self, pictures: Sequence[Bytes]) -> dict[int, Place]:
        sizes = [picture.size for picture in pictures]
        if not 0 < max(sizes, default=0) <= _BYTES_WORTH_A_LAUNCH:
            return {id(each): (cl.Buffer(self._context, _IN_PLACE, hostbuf=each), 0) for each in pictures}
        # NumPy would give up the GIL for each copy, which costs more than the copy.
        buffer = cl.Buffer(self._context, _IN_PLACE, hostbuf=b"".join(pictures))  # type: ignore[arg-type]
        starts = itertools.accumulate(sizes, initial=0)
        return {id(each): (buffer, start) for each, start in zip(pictures, starts, strict=False)}


def _by_buffer(rows: Sequence[Row], places: Mapping[int, Place]) -> dict[cl.Buffer, list[bytes]]:
    """The kernel's struct Row for each row, under the buffer that holds its picture."""
    launches: dict[cl.Buffer, list[bytes]] = {}
    latest = None
    for index, (pixels, sampling) in enumerate(rows):
        if isinstance(pixels, DeviceBytes):
            buffer, start = pixels.memory.buffer, pixels.offset
        else:
            buffer, start = places[id(pixels)]
        if buffer is not latest:
            latest, entries = buffer, launches.setdefault(buffer, [])
        entries.append(_ROW_HEAD.pack(start, index) + sampling.packed)
    return launches
