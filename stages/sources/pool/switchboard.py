"""Listens to the sockets of decode jobs."""

import contextlib
import selectors
import socket
from collections.abc import Callable
from typing import Any, TypeVar

import trio

from headrace.system import native

T = TypeVar("T")

_PAUSE_FOR_EACH_JOB, _LONGEST_PAUSE = 0.00025, 0.004


class Switchboard:
    """Each job's own task waits for its socket."""

    async def run(self) -> None:
        pass

    async def listen(self, connection: socket.socket, hear: Callable[[], T | None]) -> T:
        """Call `hear` whenever the connection can be read, until it returns something or raises."""
        while True:
            await trio.lowlevel.wait_readable(connection)
            with contextlib.suppress(BlockingIOError):  # readiness is only a hint
                if (answer := hear()) is not None:
                    return answer

    def close(self) -> None:
        pass


class _EpollSwitchboard(Switchboard):
    """One task waits for all. Waking a task for each frame would double the host's work."""

    def __init__(self) -> None:
        self._selector: Any = selectors.DefaultSelector()

    async def run(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._selector.fileno())
            for key, _ in self._selector.select(0):
                key.data()
            await trio.sleep(min(_PAUSE_FOR_EACH_JOB * len(self._selector.get_map()), _LONGEST_PAUSE))

    async def listen(self, connection: socket.socket, hear: Callable[[], T | None]) -> T:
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
        try:
            await done.wait()
        finally:
            self._selector.unregister(connection)
        if isinstance(answer := heard.pop(), Exception):
            raise answer
        return answer

    def close(self) -> None:
        self._selector.close()


def new_switchboard() -> Switchboard:
    return _EpollSwitchboard() if native.has_linux_extras() else Switchboard()
