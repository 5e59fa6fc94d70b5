"""None of our threads runs on while Python shuts down, as one inside PyOpenCL would abort the process."""

import contextlib
import subprocess
import sys
import weakref
from types import SimpleNamespace

import pytest

from headrace.gpu.driver import completion
from tests.streaming.watching import PATIENCE
from tests.support.paths import ROOT

START = """
import atexit, sys, threading, time
atexit.register(lambda: print([each.name for each in threading.enumerate() if "headrace " in each.name]))

import trio
import headrace
from headrace import threads
from headrace.gpu.driver.completion import Completion
from headrace.streaming import assembly
from tests.stages.sources.clips import number_reader

threads._SECONDS_TO_STOP = threads._SECONDS_FOR_THE_REST = 20  # a busy machine must not decide
model, source, is_under_way = number_reader(), headrace.Source(sys.argv[1], loop=True), threading.Event()
"""

SLOW_TO_FREE = """
receive = Completion._receive
Completion._receive = lambda self, *rest: (receive(self, *rest), time.sleep(0.5 * self._is_closed))
with headrace.stream(model, source) as results:
    next(results)
"""

STILL_OPEN = """
def consume():
    with headrace.stream(model, source) as results:
        for _ in results:
            is_under_way.set()
    print("all frames were seen")

threads.start_daemon("consumer", consume)  # so that the exit waits to hear what it prints
is_under_way.wait()
"""

STILL_COMPILING = """
def compile_for_ever(plan):
    while True:
        is_under_way.set()
        time.sleep(0.01)

async def open_pipeline():
    async with headrace.open_pipeline(model, source):
        pass

async def give_up():
    async with trio.open_nursery() as nursery:
        nursery.start_soon(open_pipeline)
        await trio.to_thread.run_sync(is_under_way.wait)
        nursery.cancel_scope.cancel()

assembly.Assembly = compile_for_ever
trio.run(give_up)
"""


@pytest.mark.parametrize(
    "ending", [SLOW_TO_FREE, STILL_OPEN, STILL_COMPILING], ids=["closed", "open", "compiling"]
)
def test_no_thread_is_left_at_the_exit(ending, clips):
    command = [sys.executable, "-c", START + ending, clips["a"]]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stdout) == (0, "[]\n"), ended.stderr
    assert "Traceback" not in ended.stderr


@pytest.mark.parametrize("is_exiting", [False, True])
def test_work_that_ends_during_the_exit_frees_nothing(is_exiting, monkeypatch):
    monkeypatch.setattr(completion, "exiting", SimpleNamespace(is_set=lambda: is_exiting))
    held = weakref.ref(memory := {"frames"})
    with contextlib.closing(completion.Completion(1)) as watcher:
        watcher.watch([("model", SimpleNamespace(command_execution_status=0))], memory).result()
    del memory
    assert (held() is not None) == is_exiting
