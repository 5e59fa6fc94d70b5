"""Compiles in processes of their own, which leave the result in the driver's cache for the one that wants it.

Drivers compile on one core, and hold locks meanwhile that running kernels need too. A failure in a helper is
met again, and reported, when the program is built for use.
"""

import contextlib
import hashlib
import mmap
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from headrace.gpu.driver.devices import Device, list_devices
from headrace.gpu.driver.programs import build_program, cache_folder
from headrace.system import native

_DRIVER_CACHES = ("POCL_CACHE_DIR", "CUDA_CACHE_PATH")
_POLL_SECONDS = 0.1


class Trial(NamedTuple):
    """A kernel's first work-group, to be run on zeros: PoCL puts off most of its compiling until then."""

    kernel: str
    group_size: int
    views: Sequence[tuple[int, int]]  # each one's buffer in bytes, and its first element there


class Program(NamedTuple):
    source: str
    trials: Sequence[Trial]  # one for each kernel


def is_new(device: Device, program: Program) -> bool:
    """Whether no helper has compiled it yet. Where nothing can be cached, a helper would be of no use."""
    note = _note(device, program)
    try:
        note.parent.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(note.parent, os.W_OK) and not note.exists()


@contextlib.contextmanager
def compiling(device: Device, programs: Sequence[Program]) -> Iterator[Iterator[int]]:
    """Starts a helper for each. The iterator counts the finished kernels, and ends when the helpers have."""
    with contextlib.ExitStack() as stack:
        tally = stack.enter_context(tempfile.NamedTemporaryFile("ab"))  # a byte for each finished kernel
        helpers = [stack.enter_context(_helper(device, program, tally.fileno())) for program in programs]
        yield _counts(helpers, lambda: os.fstat(tally.fileno()).st_size)
        for program, helper in zip(programs, helpers, strict=True):
            if helper.returncode == 0:
                with contextlib.suppress(OSError):
                    _note(device, program).touch()


def _counts(helpers: Sequence[subprocess.Popen[bytes]], finished: Callable[[], int]) -> Iterator[int]:
    for helper in helpers:
        while helper.poll() is None:
            yield finished()
            with contextlib.suppress(subprocess.TimeoutExpired):
                helper.wait(_POLL_SECONDS)


def _note(device: Device, program: Program) -> Path:
    """A file that says that the program is in the driver's cache, which no driver will tell."""
    key = repr([device.name, device.driver, *map(os.environ.get, _DRIVER_CACHES), program.source])
    return cache_folder() / "compiled" / hashlib.sha256(key.encode()).hexdigest()[:32]


@contextlib.contextmanager
def _helper(device: Device, program: Program, tally: int) -> Iterator[subprocess.Popen[bytes]]:
    with tempfile.TemporaryFile() as order:
        pickle.dump((os.getpid(), device.index, program.source, list(map(tuple, program.trials))), order)
        order.seek(0)
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # its idle threads spin at first
        with native.start_python(
            ["-P", "-m", __name__], environment, stdin=order, stdout=tally, stderr=subprocess.DEVNULL
        ) as process:
            try:
                yield process
            finally:
                process.kill()


def _compile() -> None:
    parent, index, source, trials = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    device = list_devices()[index]
    program, queue = build_program(device, source), device.new_queue()
    for trial in trials:
        if device.is_pocl:
            _run(program, queue, Trial(*trial))
        os.write(sys.stdout.fileno(), b".")


def _end_with(parent: int) -> None:
    while native.is_parent_alive(parent):
        time.sleep(_POLL_SECONDS)
    os._exit(1)


def _run(program: cl.Program, queue: cl.CommandQueue, trial: Trial) -> None:
    kernel, arguments = cl.Kernel(program, trial.kernel), list[Any]()
    for nbytes, start in trial.views:
        zeros = mmap.mmap(-1, nbytes + 1)  # pages that it does not touch cost nothing
        arguments += cl.Buffer(queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=zeros), np.int64(start)
    for index, argument in enumerate(arguments):
        kernel.set_arg(index, argument)
    cl.enqueue_nd_range_kernel(queue, kernel, (trial.group_size,), (trial.group_size,)).wait()


if __name__ == "__main__":
    _compile()
