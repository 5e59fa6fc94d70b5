"""Clips from 1080p cameras: are they whole, and what do they cost? python -m benchmarks.streams.clips"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import attrs
import numpy as np

import headrace
from benchmarks.streams.common import FPS, camera_server, resources, scratch_folder
from tests.stages.clips.test_clips import played, slices
from tests.stages.sources.clips import number_reader, numbered, write

SIZE, FRAMES, SPAN = (1920, 1080), 256, 5
EVENT_AT, SECONDS = 9, 17


def footage(path, codec, megabits):
    """A key frame every two seconds. Noise below the numbers uses up the bit rate."""
    random = np.random.default_rng(0)

    class Pictures:
        def __getitem__(self, frame):
            if frame == FRAMES:
                raise IndexError
            picture = numbered(frame, SIZE)
            picture[-200:] = random.integers(80, 170, (50, 480, 1), np.uint8).repeat(4, 0).repeat(4, 1)
            return picture

    rate = f"bitrate={megabits * 1000}:vbv-maxrate={megabits * 1000}:vbv-bufsize={megabits * 1000}"
    settings = f"keyint={2 * FPS}:scenecut=0:bframes=0:open-gop=0:{rate}"
    options = (
        {"x264-params": settings} if codec == "libx264" else {"x265-params": f"log-level=none:{settings}"}
    )
    return write(path, Pictures(), codec=codec, options={"preset": "ultrafast", **options})


class Alarm(headrace.Stage[headrace.Result, headrace.Result]):
    def __init__(self):
        self.rung = set()

    def process(self, frame):
        if frame.time < EVENT_AT or frame.stream in self.rung:
            return frame.value
        self.rung.add(frame.stream)
        return attrs.evolve(
            frame.value, events=[headrace.Event("alarm", time=frame.time, value=frame.value.value)]
        )


def watch(url, cameras, clips):
    """In a new process. Gives the events, the greatest memory, and this process's share of a core."""
    events, most, sources = [], 0, [headrace.Source(url, clips=clips)] * cameras
    with headrace.stream(number_reader(), sources, then=Alarm(), on_event=events.append) as results:
        due, spent, started, cpu = 0, 0, time.monotonic(), time.process_time()
        for result in results:
            if result.time > due:
                before = time.thread_time()
                due, most = result.time + 1, max(most, resources()["MB"])
                spent += time.thread_time() - before
            if result.time > SECONDS:
                break
        return events, most, (time.process_time() - cpu - spent) / (time.monotonic() - started)


def check(event, source):
    numbers, times = played(event.clip)
    at = numbers.index(event.value, SPAN * FPS - 1)
    assert (np.diff(numbers) % FRAMES == 1).all(), "a frame is missing"
    assert b"".join(slices(event.clip)) in b"".join(slices(source) * 3), "these are not the source's packets"
    return times[at] - times[0], times[-1] - times[at]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", type=int, default=3)
    parser.add_argument("--megabits", type=int, default=4)
    parser.add_argument("--codecs", nargs="+", default=["libx264", "libx265"])
    arguments = parser.parse_args()
    cameras, fresh = (
        arguments.cameras,
        {"mp_context": multiprocessing.get_context("spawn"), "max_tasks_per_child": 1},
    )
    with scratch_folder() as folder, ProcessPoolExecutor(1, **fresh) as processes:
        for codec in arguments.codecs:
            source = footage(folder / f"{codec}.mp4", codec, arguments.megabits)
            clips = headrace.Clips(folder / codec, before=SPAN, after=SPAN)
            with camera_server(folder, source) as server:
                (_, plain, plain_cpu), (events, most, cpu) = (
                    processes.submit(watch, server.url(), cameras, each).result() for each in (None, clips)
                )
            before, after = np.min([check(each, source) for each in events], 0)
            print(
                f"{codec}, {source.stat().st_size * 8e-6 * FPS / FRAMES:.1f} Mbit/s: {len(events)} clips "
                f"play from a key frame and hold the source's packets, at least {before:.2f} s before and "
                f"{after:.2f} s after; each camera takes {(most - plain) / cameras:.1f} MB and "
                f"{(cpu - plain_cpu) / cameras:.1%} of a core more ({plain} to {most} MB)"
            )


if __name__ == "__main__":
    main()
