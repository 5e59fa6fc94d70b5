"""Uploads through pinned memory. From pageable memory a driver copies slowly and may wait for the device."""

import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from headrace.errors import DeviceError
from headrace.gpu.driver.devices import Device
from headrace.gpu.driver.pinning import is_pinned
from headrace.gpu.pictures.pixels import DeviceBytes, Pixels

BLOCK_BYTES = 256
_COPY_THREADS = min(4, os.cpu_count() or 1)  # one thread moves less than the decoders of a big machine make
_BYTES_WORTH_A_THREAD = 2**21

Bytes = NDArray[np.uint8]


class Uploaded(NamedTuple):
    """Pictures that are on the device once `event` has completed."""

    buffer: cl.Buffer
    offsets: Mapping[int, int]  # by the id of each picture's bytes
    transfers: Sequence[cl.Event]

    @property
    def event(self) -> cl.Event:
        return self.transfers[-1]


def needs_staging(device: Device) -> bool:
    """A CPU device reads pictures where they lie."""
    return not device.cl_device.type & cl.device_type.CPU


def block_offsets(sizes: Sequence[int]) -> list[int]:
    """Where pieces of those sizes start when each begins a new block, and then where the last one ends."""
    return [0, *itertools.accumulate(-(-size // BLOCK_BYTES) * BLOCK_BYTES for size in sizes)]


class StagingArea:
    """Pinned host memory and its twin on the device, which grow to hold the largest batch so far."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._mapping_queue = device.new_queue()  # idle, so that mapping never waits behind other work
        self._buffer, self._host = self._allocate(BLOCK_BYTES), self._map(BLOCK_BYTES)

    def upload(
        self, queue: cl.CommandQueue, pieces: Sequence[Bytes], offsets: Sequence[int]
    ) -> tuple[cl.Buffer, list[cl.Event]]:
        """Start moving the pieces to their `block_offsets`. The last upload must be over.

        Those that are not pinned already are gathered first. The events must be kept until they complete.
        """
        if offsets[-1] > self._buffer.size:
            self._buffer = self._allocate(offsets[-1])
        pinned: list[tuple[int, Bytes]] = []
        loose: list[tuple[int, Bytes]] = []
        for offset, piece in zip(offsets, pieces, strict=False):
            (pinned if is_pinned(self._device, piece) else loose).append((offset, piece))
        if loose:  # first, because its gaps are where the others go
            pinned.insert(0, (0, self._gathered(loose)))
        return self._buffer, [
            cl.enqueue_copy(queue, self._buffer, piece, dst_offset=offset, is_blocking=False)
            for offset, piece in pinned
        ]

    def _gathered(self, placed: Sequence[tuple[int, Bytes]]) -> Bytes:
        total = placed[-1][0] + placed[-1][1].size
        if total > self._host.size:
            self._host = self._map(total)
        shares = max(1, min(_COPY_THREADS, len(placed) - 1, total // _BYTES_WORTH_A_THREAD))
        helpers = [_copiers().submit(self._copy, placed[share::shares]) for share in range(1, shares)]
        self._copy(placed[::shares])
        for helper in helpers:
            helper.result()
        return self._host[:total]

    def _copy(self, placed: Sequence[tuple[int, Bytes]]) -> None:
        for offset, piece in placed:
            self._host[offset : offset + piece.size] = piece

    def _allocate(self, needed: int, flags: int = 0) -> cl.Buffer:
        limit = self._device.cl_device.max_mem_alloc_size
        if needed > limit:
            raise DeviceError(
                f"A batch of pictures takes {needed} bytes, and {self._device.name} allows {limit} "
                "in one buffer. Use a smaller batch."
            )
        size = min(1 << (needed - 1).bit_length(), limit)  # pinning is slow, so it should be rare
        return cl.Buffer(self._device.context, cl.mem_flags.READ_ONLY | flags, size)

    def _map(self, needed: int) -> Bytes:
        pinned = self._allocate(needed, cl.mem_flags.ALLOC_HOST_PTR)
        host: Bytes = cl.enqueue_map_buffer(
            self._mapping_queue, pinned, cl.map_flags.WRITE, 0, (pinned.size,), np.dtype(np.uint8)
        )[0]
        return host


class Uploader:
    """Uploads pictures that several models will read, on a queue of its own."""

    def __init__(self, device: Device, slots: int) -> None:
        self._queue = device.new_queue()
        self._areas = [StagingArea(device) for _ in range(slots)]

    def upload(self, slot: int, pixels: Sequence[Pixels]) -> Uploaded:
        """All readers of the slot's earlier pictures must have finished."""
        pictures = [data for data in pixels if not isinstance(data, DeviceBytes)]
        offsets = block_offsets([data.size for data in pictures])
        buffer, transfers = self._areas[slot].upload(self._queue, pictures, offsets)
        self._queue.flush()
        return Uploaded(buffer, dict(zip(map(id, pictures), offsets, strict=False)), transfers)


@functools.cache
def _copiers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_COPY_THREADS, thread_name_prefix="headrace-copy")
