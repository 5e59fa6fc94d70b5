"""How long a pipeline holds up its owner's event loop, and what it costs when idle.

python -m benchmarks.streams.event_loop --model yolox_nano.onnx --preset yolox [--loop trio]
"""

import argparse
import time

import anyio

import headrace
from benchmarks.streams import common

TICK = 0.001


class Heartbeat:
    def __init__(self):
        self._longest, self._last = 0.0, time.perf_counter()

    async def beat(self):
        while True:
            await anyio.sleep(TICK)
            now = time.perf_counter()
            self._longest, self._last = max(self._longest, now - self._last - TICK), now

    async def report(self, phase):
        await anyio.sleep(2 * TICK)
        print(f"longest stall {phase}: {self._longest * 1e3:.0f} ms", flush=True)
        self._longest = 0.0


async def watch(model, clip, arguments):
    heartbeat, source = Heartbeat(), headrace.Source(clip, loop=True)
    async with anyio.create_task_group() as group:
        group.start_soon(heartbeat.beat)
        await anyio.sleep(2)
        await heartbeat.report("with no pipeline")
        async with headrace.open_pipeline(model, [source] * 4, stages=arguments.stages) as pipeline:
            await heartbeat.report("while it opens and compiles")
            with anyio.move_on_after(arguments.seconds):
                async for _ in pipeline:
                    pass
            await heartbeat.report("while it runs")
        await heartbeat.report("while it closes")
        group.cancel_scope.cancel()


def idle_share(model, clip, stages, seconds=3):
    with headrace.stream(model, [headrace.Source(clip, fps=1)] * 4, stages=stages) as results:
        list(results)
        before = common.workers_cpu_seconds() + time.process_time()
        time.sleep(seconds)
        return (common.workers_cpu_seconds() + time.process_time() - before) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loop", choices=["asyncio", "trio"], default="asyncio")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--stages", type=int, default=1)
    common.add_model_arguments(parser)
    arguments = parser.parse_args()
    model = common.chosen_model(arguments)
    with common.scratch_folder() as folder:
        clip = common.footage(folder / "clip.mp4")
        anyio.run(watch, model, clip, arguments, backend=arguments.loop)
        print(f"idle: {idle_share(model, clip, arguments.stages):.2%} of a core")


if __name__ == "__main__":
    main()
