"""Background threads. They are daemons, so that one which hangs cannot hold up an exit.

As Python exits, it ends a daemon wherever that next asks for the GIL. Inside C++, such as PyOpenCL, this
aborts the process. So first each thread is told to stop, and gets a moment to do so.
"""

import atexit
import ctypes
import threading
import time
from collections.abc import Callable, Iterable

_SECONDS_TO_STOP, _SECONDS_FOR_THE_REST = 1.5, 0.5

Stop = Callable[[threading.Thread], object]

exiting = threading.Event()
_running: dict[threading.Thread, Stop | None] = {}


def start_daemon(name: str, function: Callable[[], object], at_exit: Stop | None = None) -> threading.Thread:
    """Without `at_exit`, whoever owns the thread must tell it to stop."""

    def run() -> None:
        try:
            function()
        finally:
            del _running[thread]

    thread = threading.Thread(target=run, name=f"headrace {name}", daemon=True)
    _running[thread] = at_exit
    thread.start()
    return thread


def interrupt(thread: threading.Thread) -> None:
    """As Ctrl-C does to the main thread: it raises once the thread is back in Python's own code."""
    identifier = ctypes.c_ulong(thread.ident or 0)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(identifier, ctypes.py_object(SystemExit))


def stop_before_earlier_exit_hooks() -> None:
    """For after the import of a library that shuts down at exit, and that our threads use."""
    atexit.unregister(_stop_all)
    atexit.register(_stop_all)


@atexit.register
def _stop_all() -> None:
    exiting.set()
    stops = {each: stop for each, stop in _running.copy().items() if stop and each.is_alive()}
    for thread, stop in stops.items():
        stop(thread)
    _join(stops, _SECONDS_TO_STOP)
    _join(_running.copy(), _SECONDS_FOR_THE_REST)


def _join(threads: Iterable[threading.Thread], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for thread in filter(threading.Thread.is_alive, threads):  # in a forked child, none is
        thread.join(deadline - time.monotonic())
