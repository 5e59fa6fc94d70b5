"""Shared memory for decoded frames, in a few long-lived slabs."""

import weakref
from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from headrace.gpu.pictures.pixels import Pixels
from headrace.stages.sources.source import Source
from headrace.stages.sources.worker.messages import MOST_LEASES, Allowance
from headrace.system import native

POOL_BYTES = 2**30  # shared among the open streams
STREAM_BYTES = 2**28
_IDLE_SLABS = 8
_SPARE_FOR_FOUR_FRAMES = 24  # a stream that needs fewer gains nothing from long runs


def allowance(source: Source, open_streams: int, frames_wanted: int) -> Allowance:
    """`frames_wanted` is what keeps the whole pipeline busy."""
    if source.is_live:
        # Beyond those in flight, one waits for admission and one is on its way to replace it.
        return Allowance(source.max_in_flight + 2, source.max_in_flight + 2, 0)
    streams = max(open_streams, 1)
    share = -(-frames_wanted // streams)
    in_transit = 2 + min(share // 2, 4)  # being decoded, not yet heard of, or not yet given back
    memory = min(STREAM_BYTES, POOL_BYTES // streams)
    return Allowance(2, min(share + in_transit, MOST_LEASES), memory, share // 4 * _SPARE_FOR_FOUR_FRAMES)


class AnySlab(Protocol):
    """Memory on the host or on a GPU, which a worker maps by its descriptor."""

    descriptor: int
    size: int

    def part(self, offset: int, size: int) -> Pixels: ...

    @property
    def close(self) -> Callable[[], object]: ...


class Slab:
    """Memory on the host, which goes with the last process that maps it."""

    def __init__(self, size: int) -> None:
        self.descriptor, mapping = native.new_memory(size)
        self.close = weakref.finalize(self, native.close_memory, self.descriptor)
        self.bytes = np.frombuffer(mapping, np.uint8)
        self.size = size

    def part(self, offset: int, size: int) -> NDArray[np.uint8]:
        return self.bytes[offset : offset + size]


class Slabs:
    """Hands the slab of a stream that has ended to the next."""

    def __init__(self, allocate: Callable[[int], AnySlab] = Slab) -> None:
        self._allocate = allocate
        self._idle: list[AnySlab] = []
        self.in_use = self._bytes_in_use = 0
        self.prepare: Callable[[NDArray[np.uint8]], None] | None = None  # blocks, before a worker gets a slab

    def take(self, size: int) -> AnySlab:
        fitting = [slab for slab in self._idle if size <= slab.size <= 2 * size]
        slab = fitting[-1] if fitting else self._allocate(size)
        if fitting:
            self._idle.remove(slab)
        self.in_use += 1
        self._bytes_in_use += slab.size
        return slab

    def give_back(self, slab: AnySlab) -> None:
        """As much may lie idle as is in use: a stream's next file starts while its last is still on loan."""
        self.in_use -= 1
        self._bytes_in_use -= slab.size
        self._idle.append(slab)
        most, most_bytes = max(_IDLE_SLABS, self.in_use), max(STREAM_BYTES, self._bytes_in_use)
        while len(self._idle) > most or sum(each.size for each in self._idle) > most_bytes:
            self._idle.pop(0).close()

    def close(self) -> None:
        """The pages stay mapped until the last picture in them has gone."""
        while self._idle:
            self._idle.pop().close()
