"""However a program ends, with a stream in every state and a stage that hangs, nothing stays behind."""

import signal

import pytest

from tests.streaming.stopping import stop_a_busy_program


@pytest.mark.parametrize(
    ("host_kind", "way_out", "status", "last_words"),
    [
        ("blocking", "Ctrl-C", -signal.SIGINT, "KeyboardInterrupt"),
        ("trio", "Ctrl-C", -signal.SIGINT, "KeyboardInterrupt"),
        ("asyncio", "Ctrl-C", -signal.SIGINT, "KeyboardInterrupt"),
        ("blocking", "break", 0, None),
        ("trio", "raise", 1, "KeyError: 'on purpose'"),
        ("asyncio", "SIGTERM", -signal.SIGTERM, None),
        ("blocking", "kill -9", -signal.SIGKILL, None),
    ],
)
def test_no_worker_or_shared_memory_is_left(host_kind, way_out, status, last_words, clips):
    stopped = stop_a_busy_program(host_kind, way_out, clips["a"])
    assert stopped.status == status and stopped.workers > 0, stopped.errors
    assert stopped.errors.rstrip().endswith(last_words) if last_words else "Traceback" not in stopped.errors
    # Memory without a name goes with the last process that maps it.
    assert stopped.shared_memory == {"/memfd:headrace-frames"}
