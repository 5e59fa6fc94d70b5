"""Uploads through pinned memory. From pageable memory a driver copies slowly and may wait for the device."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from headrace.cores import usable_cores
from headrace.errors import DeviceError
from headrace.gpu.driver import direct
from headrace.gpu.driver.devices import Device
from headrace.gpu.driver.pinning import address_of, is_pinned
from headrace.gpu.pictures.pixels import DeviceBytes, Pixels

_ALIGNMENT = 256
_BYTES_WORTH_A_TRANSFER = 2**16  # a smaller gap between two pictures is uploaded with them
_COPY_THREADS = min(4, usable_cores())  # one thread moves less than the decoders of a big machine make
_BYTES_WORTH_A_THREAD = 2**21
_BYTES_WORTH_THE_GIL = 2**17  # which NumPy gives up for a copy, and a memoryview does not

Bytes = NDArray[np.uint8]
Place = tuple[cl.Buffer, int]  # a buffer, and where a picture starts in it


class Uploaded(NamedTuple):
    """Pictures that are on the device once `event` has completed. It must be kept until then."""

    pictures: Sequence[Bytes]
    places: Mapping[int, Place]  # by the id of each picture's bytes
    event: cl.Event


def needs_staging(device: Device) -> bool:
    """A CPU device reads pictures where they lie."""
    return not device.cl_device.type & cl.device_type.CPU


def on_the_host(pictures: Sequence[Pixels]) -> list[Bytes]:
    """Each of them once, as a frame's crops share its bytes."""
    return list({id(each): each for each in pictures if not isinstance(each, DeviceBytes)}.values())


class StagingArea:
    """Pinned host memory and its twin on the device, which grow to hold the largest batch so far."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._mapping_queue = device.new_queue()  # idle, so that mapping never waits behind other work
        self._buffer, self._host = self._allocate(_ALIGNMENT), self._map(_ALIGNMENT)

    def upload(self, queue: cl.CommandQueue, pieces: Sequence[Bytes]) -> dict[int, Place]:
        """Start moving the pieces, which must live until the queue has passed. The last upload must be over.

        Those that are not pinned already are gathered first. Pinned neighbours travel together.
        """
        pinned: list[Bytes] = []
        loose: list[tuple[int, Bytes]] = []
        end = 0
        for piece in pieces:
            if is_pinned(self._device, piece):
                pinned.append(piece)
            else:
                loose.append((end, piece))
                end = _aligned(end + piece.size)
        placed, transfers = list(loose), [(0, self._gather(loose, end), end)] if loose else []
        for address, size, members in _stretches(pinned):
            placed += [(end + offset, piece) for offset, piece in members]
            transfers.append((end, address, size))
            end = _aligned(end + size)
        if end > self._buffer.size:
            self._buffer = self._allocate(end)
        buffer = self._buffer
        for transfer in transfers:
            direct.write(queue, buffer, *transfer)
        return {id(piece): (buffer, offset) for offset, piece in placed}

    def _gather(self, placed: Sequence[tuple[int, Bytes]], total: int) -> int:
        """Copy them into pinned memory, and return its address."""
        if total > self._host.size:
            self._host = self._map(total)
        shares = max(1, min(_COPY_THREADS, len(placed), total // _BYTES_WORTH_A_THREAD))
        helpers = [_copiers().submit(self._copy, placed[share::shares]) for share in range(1, shares)]
        self._copy(placed[::shares])
        for helper in helpers:
            helper.result()
        return address_of(self._host)

    def _copy(self, placed: Sequence[tuple[int, Bytes]]) -> None:
        for offset, piece in placed:
            if piece.size < _BYTES_WORTH_THE_GIL:
                self._host.data[offset : offset + piece.size] = piece.data
            else:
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
        pictures = on_the_host(pixels)
        places = self._areas[slot].upload(self._queue, pictures)
        event = cl.enqueue_marker(self._queue)
        self._queue.flush()
        return Uploaded(pictures, places, event)


def _aligned(offset: int) -> int:
    return offset + -offset % _ALIGNMENT


def _stretches(pinned: Sequence[Bytes]) -> Iterator[tuple[int, int, list[tuple[int, Bytes]]]]:
    """The address and size of each run of neighbours in one pinned array, and their offsets in it."""
    members: list[tuple[int, Bytes]] = []
    start = end = 0
    for address, piece in sorted(zip(map(address_of, pinned), pinned, strict=True), key=itemgetter(0)):
        if not members or address - end > _BYTES_WORTH_A_TRANSFER or piece.base is not members[0][1].base:
            if members:
                yield start, end - start, members
            start, end, members = address, address, []
        members.append((address - start, piece))
        end = max(end, address + piece.size)
    if members:
        yield start, end - start, members


@functools.cache
def _copiers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_COPY_THREADS, thread_name_prefix="headrace-copy")
