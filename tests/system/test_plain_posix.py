"""The path that macOS takes, here on Linux: no memfd, no epoll, and no priority for a thread."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

import headrace
from headrace import Source
from headrace.system import native
from tests.stages.models.networks import REFERENCE
from tests.stages.sources.clips import Run, counting, number_reader
from tests.streaming.stopping import stop_a_busy_program
from tests.streaming.watching import leaving_nothing, wait_for, workers_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, every test takes this path")


@pytest.fixture(autouse=True)
def _plain(monkeypatch):
    monkeypatch.setenv(native.PLAIN_VARIABLE, "1")
    monkeypatch.delattr(os, "memfd_create")
    monkeypatch.delattr("headrace.stages.sources.pool.switchboard._EpollSwitchboard")


def test_more_files_than_may_be_in_transit_give_every_frame(clips):
    with leaving_nothing():
        run = Run(number_reader(), {str(number): clips["ab"[number % 2]] for number in range(40)}, batch=8)
    assert [run.numbers(str(number)) for number in range(40)] == [[*range(40)], [*range(100, 123)]] * 20


def test_a_file_and_a_live_stream_outlive_their_workers(tmp_path):
    clip = counting(tmp_path / "clip.mp4", 200, options={"g": "30"})
    seen = {"file": [], "live": []}
    sources = {"file": clip, "live": Source(clip, mode="live", end=1)}
    with leaving_nothing(), headrace.stream(number_reader(), sources, **REFERENCE) as results:
        for result in results:
            seen[result.stream].append(result.value)
            if (result.stream, result.frame) == ("file", 20):
                for worker in workers_of():
                    assert {psutil.Process(each.id).nice() for each in worker.threads()} == {os.nice(0)}
                    worker.kill()
        assert results.statistics().streams["file"].reconnects == 1
        del results
    assert seen["file"] == list(range(200))
    assert seen["live"] == sorted(set(seen["live"])) and seen["live"][-1] == 24


def test_a_socket_stays_open_until_its_worker_has_it(clips):
    with headrace.stream(number_reader(), **REFERENCE) as results:
        results.add_stream("first", clips["c"])
        assert [result.value for result in results] == [200]
        (worker,) = workers_of()
        wait_for(lambda: worker.num_threads() == 1)
        worker.send_signal(signal.SIGSTOP)
        before = {each.fd for each in psutil.Process().net_connections("unix")}
        results.add_stream("second", clips["c"])
        wait_for(lambda: len(psutil.Process().net_connections("unix")) >= len(before) + 2)
        worker.send_signal(signal.SIGCONT)
        assert [result.value for result in results] == [200]
        wait_for(lambda: len(psutil.Process().net_connections("unix")) <= len(before))


@pytest.mark.parametrize(("way_out", "status"), [("Ctrl-C", -signal.SIGINT), ("kill -9", -signal.SIGKILL)])
def test_no_worker_or_shared_memory_is_left(way_out, status, clips):
    stopped = stop_a_busy_program("blocking", way_out, clips["a"])
    assert stopped.status == status and stopped.workers > 0 and stopped.shared_memory, stopped.errors
    for path in map(Path, stopped.shared_memory):
        assert path.parent == Path("/dev/shm") and len(f"/{path.name}") <= 31 and not path.exists()
