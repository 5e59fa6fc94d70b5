"""Waiting for what other threads and processes do, and counting what a process holds."""

import contextlib
import gc
import threading
import time

import psutil

PATIENCE = 60.0  # it only bounds a failing test


def wait_for(condition, pause=0.01):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(pause)
    return value


def workers_of(pid=None):
    found = []
    for child in psutil.Process(pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if "headrace.stages.sources.worker.main" in child.cmdline():
                found.append(child)
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def holdings():
    gc.collect()
    process = psutil.Process()
    return {
        "workers": len(workers_of()),
        "threads": sum(thread.name.startswith("headrace ") for thread in threading.enumerate()),
        "descriptors": process.num_fds(),
    }


@contextlib.contextmanager
def leaving_nothing():
    before = holdings()
    yield
    wait_for(lambda: all(count <= before[kind] for kind, count in holdings().items()))
