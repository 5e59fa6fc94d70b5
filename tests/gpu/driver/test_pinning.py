import threading

import numpy as np
import pyopencl as cl

from headrace.gpu.driver import pinning
from headrace.gpu.driver.devices import select_device
from headrace.gpu.pictures.staging import StagingArea, block_offsets
from headrace.stages.sources.pool.memory import Slab


def test_pinned_and_loose_pieces_arrive_together():
    device, slab, rng = select_device(), Slab(2**16), np.random.default_rng(0)
    pinning.pin(device, slab.bytes)
    slab.bytes[:] = rng.integers(256, size=2**16)
    loose = [rng.integers(256, size=size, dtype=np.uint8) for size in (100, 3000)]
    pieces = [loose[0], slab.bytes[4096:9000], loose[1], slab.bytes[:777]]
    queue, offsets = device.new_queue(), block_offsets([piece.size for piece in pieces])
    buffer, transfers = StagingArea(device).upload(queue, pieces, offsets)
    arrived = np.empty(offsets[-1], np.uint8)
    cl.enqueue_copy(queue, arrived, buffer)
    assert len(transfers) == 3
    for piece, offset in zip(pieces, offsets, strict=False):
        np.testing.assert_array_equal(arrived[offset : offset + piece.size], piece)


def test_a_pin_lasts_as_long_as_the_last_view_and_then_frees_its_share(monkeypatch):
    monkeypatch.setattr(pinning, "_pins", {})
    monkeypatch.setattr(pinning, "_MOST_BYTES", 3 * 2**15)
    device, first, second = select_device(), Slab(2**16), Slab(2**16)
    pinning.pin(device, first.bytes)
    view = first.bytes[:10]
    del first
    pinning.pin(device, second.bytes)
    assert pinning.is_pinned(device, view)
    assert not pinning.is_pinned(device, second.bytes[:10])
    del view
    pinning.pin(device, second.bytes)
    assert pinning.is_pinned(device, second.bytes[:10])
    del second
    for thread in threading.enumerate():
        if thread.name == "headrace unpin":
            thread.join()
