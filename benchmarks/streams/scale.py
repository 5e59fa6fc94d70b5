"""How time and memory grow with streams and with duration: python -m benchmarks.streams.scale"""

import collections
import time

import headrace
from benchmarks.streams import common

FRAMES = 100


def run_files(clip, streams, laps):
    """Seconds, and the resources in use at the end."""
    source, started = headrace.Source(clip, loop=True), time.perf_counter()
    with headrace.stream(common.chosen_model(), [source] * streams, batch=8) as results:
        for _ in range(streams * laps * FRAMES):
            next(results)
        return time.perf_counter() - started, common.resources()


def run_archive(clip, files):
    started = time.perf_counter()
    with headrace.stream(common.chosen_model(), [headrace.Source(clip, fps=5)] * files, batch=8) as results:
        frames = sum(1 for _ in results)
        return frames, time.perf_counter() - started, common.resources()


def run_cameras(server, cameras, seconds=10):
    with headrace.stream(common.chosen_model(), [server.url()] * cameras, batch=8) as results:
        started = set()
        while len(started) < cameras:
            started.add(next(results).stream)
        frames, deadline = collections.Counter(dict.fromkeys(started, 0)), time.monotonic() + seconds
        while time.monotonic() < deadline:
            frames[next(results).stream] += 1
        return min(frames.values()) / seconds, max(frames.values()) / seconds, common.resources()


def main():
    with common.scratch_folder() as folder:
        clip = common.footage(folder / "clip.mp4", frames=FRAMES)
        run_files(clip, 1, 1)  # compiles
        base = None
        for streams, laps in ((6, 2), (60, 2), (6, 20), (6, 100)):
            seconds, used = run_files(clip, streams, laps)
            base = base or seconds
            print(
                f"{streams} files of {laps * FRAMES} frames: {seconds:.1f} s ({seconds / base:.1f}x), {used}"
            )
        frames, seconds, used = run_archive(common.footage(folder / "short.mp4", frames=10), 1000)
        print(f"1000 files of 10 frames, sampled to {frames} in all: {seconds:.1f} s, {used}")
        with common.camera_server(folder, clip) as server:
            slowest, fastest, used = run_cameras(server, 64)
        print(f"64 RTSP cameras at 360p: {slowest:.1f} to {fastest:.1f} frames/s each, {used}")


if __name__ == "__main__":
    main()
