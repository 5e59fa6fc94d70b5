"""Files to results, as a share of decoding alone, and where the CPU time goes.

python -m benchmarks.streams.decode_share --model resnet18 [--clip 720p.mp4]
"""

import argparse
import collections
import itertools
import subprocess
import sys
import threading
import time

import psutil

import headrace
from benchmarks.streams import common

DECODER = """
import sys, time, av

def laps():
    while True:
        with av.open(sys.argv[1]) as container:
            container.streams.video[0].codec_context.thread_count = 1
            yield from container.decode(video=0)

print("ready", flush=True)
deadline = float(input()) + time.perf_counter()
print(next(count for count, _ in enumerate(laps()) if time.perf_counter() > deadline))
"""


def decoding_alone(clip, streams, seconds):
    """A process for each stream."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    decoders = [subprocess.Popen([sys.executable, "-c", DECODER, clip], **pipes) for _ in range(streams)]
    for decoder in decoders:
        decoder.stdout.readline()
    for decoder in decoders:
        print(seconds, file=decoder.stdin, flush=True)
    return sum(int(decoder.communicate()[0]) for decoder in decoders) / seconds


def cpu_seconds():
    names = {thread.native_id: thread.name.partition("_")[0] for thread in threading.enumerate()}
    seconds = collections.Counter(decoders=common.workers_cpu_seconds())
    for thread in psutil.Process().threads():
        seconds[names.get(thread.id, "driver")] += thread.user_time + thread.system_time
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clip", help="by default, generated 720p H.264")
    parser.add_argument("--streams", type=int, default=16)
    parser.add_argument("--frames", type=int, default=1000, help="of each stream")
    parser.add_argument("--batch", type=int)
    common.add_model_arguments(parser)
    arguments = parser.parse_args()
    model, frames = common.chosen_model(arguments), arguments.streams * arguments.frames
    with common.scratch_folder() as folder:
        clip = arguments.clip or common.footage(folder / "clip.mp4", (1280, 720))
        ceiling = decoding_alone(clip, arguments.streams, 5)
        sources = [headrace.Source(clip, loop=True)] * arguments.streams
        with headrace.stream(model, sources, batch=arguments.batch) as results:
            collections.deque(itertools.islice(results, frames // 4), maxlen=0)
            before, started = cpu_seconds(), time.perf_counter()
            collections.deque(itertools.islice(results, frames), maxlen=0)
            rate, used = frames / (time.perf_counter() - started), cpu_seconds() - before
    head = results.statistics().stages["head"]
    print(f"{rate:.0f} frames/s, {rate / ceiling:.0%} of decoding alone ({ceiling:.0f})")
    print(f"{head.frames / head.batches:.1f} frames a batch, {used.total() * rate / frames:.1f} cores busy")
    print("us of CPU a frame:", {name: round(seconds / frames * 1e6) for name, seconds in used.most_common()})


if __name__ == "__main__":
    main()
