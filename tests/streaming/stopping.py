"""Start `busy_program`, stop it in some way, and see what is left."""

import signal
import subprocess
import sys
import time
from typing import NamedTuple

from tests.streaming.watching import PATIENCE, is_gone, wait_for, workers_of
from tests.support.paths import ROOT

SIGNALS = {"Ctrl-C": signal.SIGINT, "SIGTERM": signal.SIGTERM, "kill -9": signal.SIGKILL}
WAYS_OUT = ["break", "raise", *SIGNALS]


class Stopped(NamedTuple):
    status: int
    errors: str
    workers: int
    shared_memory: set[str]  # what the workers had mapped for writing
    seconds: float  # until the program and its last worker had gone


def stop_a_busy_program(host_kind, way_out, clip):
    with subprocess.Popen(
        [sys.executable, "-m", "tests.streaming.busy_program", host_kind, clip],
        cwd=ROOT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background jobs inherit an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as program:
        try:
            assert program.stdout.readline() == "ready\n", program.stderr.read()
            workers = workers_of(program.pid)
            maps = [each for worker in workers for each in worker.memory_maps(grouped=False)]
            shared = {each.path.removesuffix(" (deleted)") for each in maps if each.perms == "rw-s"}
            started = time.monotonic()
            if way_out in SIGNALS:
                program.send_signal(SIGNALS[way_out])
            else:
                print(way_out, file=program.stdin, flush=True)
            program.wait(PATIENCE)
            wait_for(lambda: all(map(is_gone, workers)))
            return Stopped(
                program.returncode, program.stderr.read(), len(workers), shared, time.monotonic() - started
            )
        finally:
            program.kill()
