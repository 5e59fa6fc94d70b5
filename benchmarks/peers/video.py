"""Rates from files to results: Headrace's, and that of the loop which a user would write instead."""

import collections
import itertools
import queue
import threading
import time

import av

import headrace


def pipeline(model, clip, streams):
    """Between its turns, backpressure stops it."""
    return headrace.stream(model, [headrace.Source(clip, loop=True)] * streams)


def headrace_rate(results, frames):
    return counted_rate((1 for _ in results), frames)


def threaded_rate(clip, streams, frames, prepare, infer, batch):
    """A thread for each stream decodes and calls `prepare`; `infer` gets batches of what that returns."""
    ready, stop = queue.Queue(4 * batch), threading.Event()

    def decode():
        while True:
            with av.open(str(clip)) as container:
                container.streams.video[0].codec_context.thread_count = 1
                for frame in container.decode(video=0):
                    ready.put(prepare(frame))
                    if stop.is_set():
                        return

    threads = [threading.Thread(target=decode) for _ in range(streams)]
    for thread in threads:
        thread.start()
    try:
        return counted_rate(
            (len(infer([ready.get() for _ in range(batch)])) for _ in itertools.count()), frames
        )
    finally:
        stop.set()
        while any(thread.is_alive() for thread in threads):
            collections.deque((ready.get() for _ in range(ready.qsize())), maxlen=0)
            time.sleep(0.01)


def counted_rate(counts, frames):
    """After a quarter as many frames again, which warm it up and empty its buffers."""
    totals = itertools.accumulate(counts)
    first = next(total for total in totals if total >= frames // 4)
    started = time.perf_counter()
    last = next(total for total in totals if total >= first + frames)
    return (last - first) / (time.perf_counter() - started)


def repeated(clip, path, frames):
    """The clip's own packets again and again, so that no contender spends its time on opening files."""
    with av.open(str(clip)) as source, av.open(str(path), "w") as output:
        track = output.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux(video=0) if packet.size]
        duration = sum(packet.duration for packet in packets)
        for lap, packet in itertools.product(range(-(-frames // len(packets))), packets):
            copy = av.Packet(bytes(packet))
            copy.pts, copy.dts = packet.pts + lap * duration, packet.dts + lap * duration
            copy.time_base, copy.is_keyframe, copy.stream = packet.time_base, packet.is_keyframe, track
            output.mux(copy)
    return path
