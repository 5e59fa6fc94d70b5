"""On Windows, neither Ctrl-C nor a notebook's stop button comes as a signal that ends the wait for a lock."""

import subprocess
import sys

import pytest

SCRIPT = """
import _thread, signal, threading
from concurrent.futures import Future
from headrace.pipeline.loops import Call, Signal

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.2, _thread.interrupt_main).start()
"""


@pytest.mark.parametrize("wait", ["Signal().block_until(bool)", "Call(Future(), bool).block()"])
def test_a_blocking_wait_can_be_interrupted(wait):
    done = subprocess.run([sys.executable, "-c", SCRIPT + wait], capture_output=True, text=True, timeout=60)
    assert done.stderr.rstrip().endswith("KeyboardInterrupt")
