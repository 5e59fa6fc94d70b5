"""What a frame costs the main process, with an empty model: python -m benchmarks.streams.host_cost"""

import argparse
import itertools
import time

import headrace
from benchmarks.streams.common import chosen_model, footage, scratch_folder, workers_cpu_seconds
from tests.stages.sources.clips import numbered


def measure(name, sources, arguments):
    frames = arguments.frames
    with headrace.stream(chosen_model(), sources, batch=arguments.batch, device=arguments.device) as results:
        for _ in itertools.islice(results, frames // 10):
            pass
        workers, started, cpu = workers_cpu_seconds(), time.perf_counter(), time.process_time()
        for _ in itertools.islice(results, frames):
            pass
        cpu, seconds = time.process_time() - cpu, time.perf_counter() - started
        workers, head = workers_cpu_seconds() - workers, results.statistics().stages["head"]
    print(
        f"{name}: {cpu / frames * 1e6:.0f} us of CPU a frame in the main process, driver included; "
        f"{workers / frames * 1e6:.0f} us in the decoders; {frames / seconds:.0f} frames/s; "
        f"{head.frames / head.batches:.1f} frames a batch on {results.device.name}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--streams", type=int, default=16)
    parser.add_argument("--frames", type=int, default=30_000)
    parser.add_argument("--size", type=int, nargs=2, default=(64, 48), help="width and height of the files")
    parser.add_argument("--device")
    arguments = parser.parse_args()
    measure("arrays", [itertools.repeat(numbered(0)) for _ in range(arguments.streams)], arguments)
    with scratch_folder() as folder:
        clip = footage(folder / "clip.mp4", arguments.size, frames=500 if arguments.size[0] < 500 else 100)
        measure("files", [headrace.Source(clip, loop=True)] * arguments.streams, arguments)


if __name__ == "__main__":
    main()
