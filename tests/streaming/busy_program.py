"""A program with a stream in every state, to be stopped from outside: `busy_program.py HOST_KIND CLIP`.

It prints "ready" once its channels are full, and then waits for a line: "break" or "raise".
"""

import socket
import sys
import time

import anyio

import headrace
from headrace import Source, Stage
from tests.stages.sources.clips import number_reader, numbered
from tests.stages.sources.live.rtsp import HOST, reserved_port, url_of
from tests.streaming.watching import wait_for


class Stuck(Stage):
    def process(self, frame):
        time.sleep(1000 if frame.stream == "loops" and frame.index == 5 else 0)
        return frame.value


def never_again():
    yield numbered(0)
    time.sleep(1000)


def sources(clip):
    return {
        "loops": Source(clip, loop=True),
        "paced": Source(clip, loop=True, mode="live"),
        "refuses": url_of(refusing),
        "silent": Source(url_of(silent), timeout=1000),
        "missing": f"{clip}.missing",
        "blocked": never_again(),
    }


def wait_for_orders(pipeline):
    def is_jammed():
        statistics = pipeline.statistics()
        states = {stream.state for stream in statistics.streams.values()}
        return statistics.stages["Stuck"].queued and states >= {"connecting", "reconnecting", "failed"}

    wait_for(is_jammed)
    print("ready", flush=True)


def obey():
    if sys.stdin.readline().strip() == "raise":
        raise KeyError("on purpose")


async def in_a_loop(clip):
    async with headrace.open_pipeline(number_reader(), sources(clip), then=Stuck()) as pipeline:
        wait_for_orders(pipeline)
        await anyio.wait_readable(0)
        obey()


def blocking(clip):
    with headrace.stream(number_reader(), sources(clip), then=Stuck()) as pipeline:
        wait_for_orders(pipeline)
        obey()


if __name__ == "__main__":
    host_kind, clip = sys.argv[1:]
    with reserved_port() as refusing, socket.create_server((HOST, 0)) as silent:
        blocking(clip) if host_kind == "blocking" else anyio.run(in_a_loop, clip, backend=host_kind)
