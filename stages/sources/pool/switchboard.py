"""Listens to all decode jobs at once. Waking a task for each frame would double the host's work."""

import selectors
import socket
from collections.abc import Callable
from typing import TypeVar

import trio

T = TypeVar("T")

_PAUSE_FOR_EACH_JOB, _LONGEST_PAUSE = 0.00025, 0.004
_PATIENCE_WITH_FILES = 2  # times as long, while no live job waits


class Switchboard:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._live_jobs = 0

    async def run(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._selector.fileno())
            for key, _ in self._selector.select(0):
                key.data()
            pause = min(_PAUSE_FOR_EACH_JOB * len(self._selector.get_map()), _LONGEST_PAUSE)
            await trio.sleep(pause if self._live_jobs else _PATIENCE_WITH_FILES * pause)

    async def listen(self, connection: socket.socket, hear: Callable[[], T | None], is_live: bool) -> T:
        """Call `hear` whenever the connection can be read, until it returns something or raises."""
        heard: list[T | Exception] = []
        done = trio.Event()

        def on_readable() -> None:
            try:
                if not heard and (answer := hear()) is not None:
                    heard.append(answer)
            except Exception as error:
                heard.append(error)
            if heard:
                done.set()

        self._selector.register(connection, selectors.EVENT_READ, on_readable)
        self._live_jobs += is_live
        try:
            await done.wait()
        finally:
            self._live_jobs -= is_live
            self._selector.unregister(connection)
        if isinstance(answer := heard.pop(), Exception):
            raise answer
        return answer

    def close(self) -> None:
        self._selector.close()
