"""Compiles in processes of their own, which leave the result in the driver's cache for the one that wants it.

A failure there is met again, and reported, when the program is built for use.
"""

import contextlib
import mmap
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from headrace.gpu.driver.devices import Device, list_devices
from headrace.gpu.driver.programs import build_program

_MOST_HELPERS = 7


class Trial(NamedTuple):
    """A kernel's first work-group, to be run on zeros."""

    kernel: str
    group_size: int
    views: Sequence[tuple[int, int]]  # each one's buffer in bytes, and its first element there


def precompile(device: Device, source: str) -> None:
    """Blocks."""
    with _helper(device, source, []) as process:
        process.wait()


@contextlib.contextmanager
def other_cores_compiling(device: Device, source: str, trials: Sequence[Trial]) -> Iterator[None]:
    """PoCL compiles each kernel at its first launch, on one core. Helpers start from the last one."""
    count = min(device.cl_device.max_compute_units, os.cpu_count() or 1, _MOST_HELPERS + 1) - 1
    with contextlib.ExitStack() as helpers:
        for first in range(count):
            helpers.enter_context(_helper(device, source, trials[::-1][first::count]))
        yield


@contextlib.contextmanager
def _helper(device: Device, source: str, trials: Sequence[Trial]) -> Iterator[subprocess.Popen[bytes]]:
    with tempfile.TemporaryFile() as order:
        pickle.dump((device.index, source, list(map(tuple, trials))), order)
        order.seek(0)
        command = [sys.executable, "-P", "-m", __name__]
        with subprocess.Popen(
            command, stdin=order, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            try:
                yield process
            finally:
                process.kill()


def _compile() -> None:
    parent = os.getppid()
    index, source, trials = pickle.load(sys.stdin.buffer)
    device = list_devices()[index]
    program, queue = build_program(device, source), device.new_queue()
    for name, group_size, views in trials:
        if os.getppid() != parent:
            return
        kernel, arguments = cl.Kernel(program, name), list[Any]()
        for nbytes, start in views:
            zeros = mmap.mmap(-1, nbytes + 1)  # pages that it does not touch cost nothing
            arguments += cl.Buffer(device.context, cl.mem_flags.USE_HOST_PTR, hostbuf=zeros), np.int64(start)
        kernel.set_args(*arguments)
        cl.enqueue_nd_range_kernel(queue, kernel, (group_size,), (group_size,)).wait()


if __name__ == "__main__":
    _compile()
