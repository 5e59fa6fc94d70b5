"""A script with no __main__ guard, which notes its frames in ./seen: `unguarded.py HOST_KIND SOURCE...`."""

import asyncio
import sys

import trio

import headrace
from tests.stages.sources.clips import number_reader

host_kind, *sources = sys.argv[1:]
seen = open("seen", "a", buffering=1)  # noqa: PTH123, SIM115
print("started", file=seen)


def note(pipeline, result):
    print(pipeline.statistics().streams[result.stream].reconnects, result.value, file=seen)


async def in_a_loop():
    async with headrace.open_pipeline(number_reader(), sources) as pipeline:
        async for result in pipeline:
            note(pipeline, result)


try:
    if host_kind == "blocking":
        with headrace.stream(number_reader(), sources) as results:
            for result in results:
                note(results, result)
    else:
        trio.run(in_a_loop) if host_kind == "trio" else asyncio.run(in_a_loop())
except KeyboardInterrupt:
    print("interrupted", file=seen)
