import threading

import numpy as np
import pyopencl as cl

from headrace.gpu.driver import direct, pinning
from headrace.gpu.driver.devices import select_device
from headrace.gpu.pictures.staging import StagingArea
from headrace.stages.sources.pool.memory import Slab


def test_pinned_and_loose_pieces_arrive_and_neighbours_travel_together(monkeypatch):
    device, rng, slabs = select_device(), np.random.default_rng(0), [Slab(2**19), Slab(2**12)]
    for slab in slabs:
        pinning.pin(device, slab.bytes)
        slab.bytes[:] = rng.integers(256, size=slab.bytes.size)
    loose = [rng.integers(256, size=size, dtype=np.uint8) for size in (100, 2**17 + 1)]
    large, small = (slab.bytes for slab in slabs)
    neighbours = [large[4096:9001], large[:777], large[5000:5003]]
    pieces = [loose[0], *neighbours, small[3:], loose[1], large[2**18 :]]
    sizes, write = [], direct.write
    monkeypatch.setattr(direct, "write", lambda *arguments: sizes.append(arguments[-1]) or write(*arguments))
    queue, area = device.new_queue(), StagingArea(device)
    places = area.upload(queue, pieces)
    assert sorted(sizes) == [4093, 9001, 2**17 + 512, 2**18]
    for piece in pieces:
        (buffer, offset), arrived = places[id(piece)], np.empty_like(piece)
        cl.enqueue_copy(queue, arrived, buffer, src_offset=offset)
        np.testing.assert_array_equal(arrived, piece)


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


def test_python_waits_for_unpinning_that_a_daemon_thread_began(monkeypatch):
    slabs, started, start = [Slab(2**12)], [], threading.Thread.start
    pinning.pin(select_device(), slabs[0].bytes)
    monkeypatch.setattr(threading.Thread, "start", lambda thread: started.append(thread) or start(thread))
    pipeline = threading.Thread(target=slabs.clear, daemon=True)
    pipeline.start()
    pipeline.join()
    assert [(thread.name, thread.daemon) for thread in started[1:]] == [("headrace unpin", False)]
