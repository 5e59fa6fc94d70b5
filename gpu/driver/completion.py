"""One thread that polls OpenCL events. A driver's own wait may spin a core, and has no deadline."""

import ctypes
import queue
import time
import weakref
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import ClassVar, Protocol

import attrs

from headrace.errors import DeviceError
from headrace.system import native
from headrace.threads import exiting, start_daemon

_COMPLETE = 0  # a negative status is an error
_SHORTEST_SLEEP, _LONGEST_SLEEP = 0.0002, 0.004
_SURELY_BUSY, _LONGEST_FIRST_SLEEP = 0.5, 0.02  # of the quickest recent work; for a batch that is smaller


class Event(Protocol):
    @property
    def command_execution_status(self) -> int: ...


@attrs.define
class _Watch:
    steps: deque[tuple[str, Event]]
    keep_alive: object
    future: Future[None]
    started: float = attrs.field(factory=time.perf_counter)


class Completion:
    """Sleeps for as long as nothing is watched."""

    _in_use: ClassVar[weakref.WeakSet["Completion"]] = weakref.WeakSet()

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._incoming: queue.SimpleQueue[_Watch | None] = queue.SimpleQueue()
        self._is_closed = False
        self._durations = deque([0.0], maxlen=16)
        start_daemon("completion", self._run)

    @classmethod
    def is_any_in_use(cls) -> bool:
        """Whether a pipeline of this process is running on a device."""
        return bool(cls._in_use)

    def watch(self, steps: Sequence[tuple[str, Event]], keep_alive: object) -> Future[None]:
        """Done once the named events have completed; a DeviceError if one fails or misses the deadline.

        Dropping an unfinished transfer's event would freeze the process, so `keep_alive` is held meanwhile.
        """
        self._in_use.add(self)
        watch = _Watch(deque(steps), keep_alive, Future())
        if not self._poll(watch):
            self._incoming.put(watch)
        return watch.future

    def close(self) -> None:
        """The thread ends once what it watches has."""
        self._in_use.discard(self)
        self._incoming.put(None)

    def _run(self) -> None:
        watches: list[_Watch] = []
        while watches or not self._is_closed:
            self._receive(watches, self._pause(watches[0]) if watches else None)
            oldest, watches = watches[:1], [watch for watch in watches if not self._poll(watch)]
            if oldest and oldest[0].future.done():
                self._durations.append(time.perf_counter() - oldest[0].started)
            del oldest  # or it would keep its frames and its model while this thread sleeps

    def _pause(self, watch: _Watch) -> float:
        """Long while the work is unlikely to be done. Otherwise the delay stays near a tenth of its time."""
        age = time.perf_counter() - watch.started
        until_likely = min(_SURELY_BUSY * min(self._durations) - age, _LONGEST_FIRST_SLEEP)
        return max(until_likely, min(age / 10, _LONGEST_SLEEP), _SHORTEST_SLEEP)

    def _receive(self, watches: list[_Watch], timeout: float | None) -> None:
        if timeout and native.HAS_COARSE_TIMEOUTS and self._incoming.empty():
            time.sleep(timeout)
            timeout = 0
        try:
            watch = self._incoming.get(timeout=timeout)
        except queue.Empty:
            return
        if watch is None:
            self._is_closed = True
        else:
            watches.append(watch)

    def _poll(self, watch: _Watch) -> bool:
        while watch.steps:
            name, event = watch.steps[0]
            try:
                status = event.command_execution_status
            except Exception as error:
                return _give_up(watch, f"the driver cannot report on the work of {name!r} ({error})")
            if status < _COMPLETE:
                return _give_up(watch, f"the work of {name!r} ended with OpenCL error {status}")
            if status > _COMPLETE:
                is_late = time.perf_counter() - watch.started > self._deadline
                return is_late and _give_up(
                    watch, f"the work of {name!r} did not end within {self._deadline:g} s"
                )
            watch.steps.popleft()
        if exiting.is_set():  # slow work may end just as Python stops waiting for this thread
            _never_free(watch)
        watch.future.set_result(None)
        return True


def _never_free(watch: _Watch) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(watch.keep_alive))


def _give_up(watch: _Watch, reason: str) -> bool:
    _never_free(watch)  # freeing a transfer that never ends would hang the process, even at its exit
    remedy = (
        "Check the driver's log and restart the program; for a model that is just slow, raise device_timeout"
    )
    watch.future.set_exception(DeviceError(f"{reason}. {remedy}"))
    return True
