"""Files to results, as a share of the slower of decoding alone and the model alone.

python -m benchmarks.streams.data_path yolox_nano.onnx --preset yolox --clip 720p.mp4 0.01

The number after a clip is the score at which it is crowded. A shared machine's speed drifts, so decoding
alone is measured before and after each row.
"""

import argparse
import collections
import functools
import json
import subprocess
import sys
import threading
import time

import psutil

import headrace
from benchmarks.streams import common
from headrace.stages.execution.compiled import Execution, bulk_batch
from headrace.stages.execution.measuring import Stopwatch
from headrace.stages.execution.settings import ExecutionSettings
from headrace.stages.tracking import service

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
    for child in psutil.Process().children():
        if service.__name__ in child.cmdline():
            seconds["trackers"] += sum(child.cpu_times()[:2])
    for thread in psutil.Process().threads():
        seconds[names.get(thread.id, "driver")] += thread.user_time + thread.system_time
    return seconds


def model_alone(model, seconds, batch=None):
    settings = ExecutionSettings(
        batch=batch or bulk_batch(ExecutionSettings(), model.head.graph), stages=None
    )
    return Stopwatch(Execution(model.head.graph, settings)).rate(seconds).frames_per_second


def counting(result):
    return len(result.detections)


def reading(result):
    return len([(each.label, each.score, each.box, each.track_id) for each in result.detections])


def through_python(model, sources, seconds, consume=counting, **settings):
    """Frames a second, and a remark on where the CPU time went."""

    def received():
        return sum(each.received for each in results.statistics().streams.values())

    def turn(seconds):
        """Frames that were decoded before it began do not count."""
        started, before, frames, boxes = time.perf_counter(), received(), 0, 0
        while time.perf_counter() < started + seconds:
            boxes += consume(next(results))
            frames += 1
        return min(frames, received() - before) / (time.perf_counter() - started), frames, boxes

    with headrace.stream(model, sources, **settings) as results:
        started = set()
        while len(started) < len(sources):
            started.add(next(results).stream)
        turn(seconds / 2 + 0.5)
        before = cpu_seconds()
        rate, frames, boxes = turn(seconds)
        used = cpu_seconds() - before
    head = results.statistics().stages["head"]
    costs = {name.removeprefix("headrace "): round(time / frames * 1e6) for name, time in used.most_common()}
    return rate, f"{boxes / frames:.1f} boxes, batch {head.frames / head.batches:.1f}, us a frame {costs}"


def through_the_command(arguments, clip, score, folder):
    """By the growth of the file that `headrace run -o` writes."""
    output = folder / "out.jsonl"
    output.write_bytes(b"")
    options = ["--preset", arguments.preset] * bool(arguments.preset) + [
        "--score",
        score,
        "--track",
        "--loop",
    ]
    command = [
        sys.executable,
        "-m",
        "headrace",
        "run",
        arguments.model,
        *[clip] * arguments.streams,
        *options,
    ]
    with subprocess.Popen([*command, "-o", output], stderr=subprocess.DEVNULL) as process:
        while not output.stat().st_size and process.poll() is None:
            time.sleep(0.05)
        time.sleep(arguments.seconds)
        start, started = output.stat().st_size, time.perf_counter()
        time.sleep(arguments.seconds)
        stop, seconds = output.stat().st_size, time.perf_counter() - started
        process.terminate()
    lines = output.read_bytes()[start:stop].splitlines()[1:-1]
    boxes = sum(len(json.loads(line)["detections"]) for line in lines[::20]) / len(lines[::20])
    return len(lines) / seconds, f"{boxes:.1f} boxes"


def rows(arguments, clip, score, folder):
    load = functools.partial(headrace.load, arguments.model, arguments.preset)
    sources = [headrace.Source(clip, loop=True)] * arguments.streams
    run = functools.partial(through_python, sources=sources, seconds=arguments.seconds, batch=arguments.batch)
    return {
        "plain": lambda: run(load()),
        "crowded": lambda: run(load(score=float(score)), track=True),
        "read": lambda: run(load(score=float(score)), track=True, consume=reading),
        "command": lambda: through_the_command(arguments, clip, score, folder),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--preset")
    parser.add_argument("--clip", nargs=2, action="append", required=True, metavar=("FILE", "SCORE"))
    parser.add_argument("--streams", type=int, default=16)
    parser.add_argument("--batch", type=int, help="for all rows but the command's")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rows", nargs="+", help="plain, crowded (and tracked), read (every box), command")
    arguments = parser.parse_args()
    alone = model_alone(
        headrace.load(arguments.model, arguments.preset), arguments.seconds / 3, arguments.batch
    )
    print(f"The model alone: {alone:.0f} frames/s")
    for clip, score in arguments.clip:
        print(clip)
        decode = functools.partial(decoding_alone, clip, arguments.streams, arguments.seconds / 2)
        after = decode()
        with common.scratch_folder() as folder:
            known = rows(arguments, clip, score, folder)
            for name in arguments.rows or known:
                before, (rate, remark), after = after, known[name](), decode()
                share, peer = (
                    rate / min(alone, (before + after) / 2),
                    f"decoding {before:.0f} and {after:.0f}",
                )
                print(f"  {name}: {rate:.0f} frames/s, {share:.1%} ({peer}); {remark}")


if __name__ == "__main__":
    main()
