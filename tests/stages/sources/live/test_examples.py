"""The examples for live cameras, run as a user would run them."""

import contextlib
import itertools
import json
import signal
import subprocess
import sys

import httpx
import pytest

from tests.cli.files import fill, write_clip
from tests.stages.sources.live.rtsp import HOST, reserved_port
from tests.streaming.watching import PATIENCE, is_gone, wait_for, workers_of
from tests.support.paths import ROOT

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return fill(tmp_path_factory.mktemp("examples"))


@contextlib.contextmanager
def started(folder, example, *arguments):
    command = [sys.executable, "-u", EXAMPLES / example, "colours.onnx", *map(str, arguments)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as program:
        try:
            yield program
        finally:
            program.kill()


def test_the_fastapi_service_adds_and_removes_a_camera_with_no_gap_in_another(folder):
    def is_up():
        assert service.poll() is None
        with contextlib.suppress(httpx.ConnectError):
            return client.get("/cameras").is_success

    def read_until(name):
        for result in map(json.loads, lines):
            seen.append(result)
            if result["stream"] == name:
                return result
        raise AssertionError("the results ended")

    seen = []
    write_clip(folder / "long.mp4", [0] * 1000)
    with (
        reserved_port() as reservation,
        started(folder, "fastapi_service.py", port := reservation.getsockname()[1]) as service,
        httpx.Client(base_url=f"http://{HOST}:{port}", timeout=PATIENCE, trust_env=False) as client,
    ):
        wait_for(is_up)
        with client.stream("GET", "/results") as response:
            lines = response.iter_lines()
            assert client.put("/cameras/steady", json={"url": "long.mp4", "fps": 1}).is_success
            read_until("steady")
            assert client.put("/cameras/steady", json={"url": "b.mp4"}).status_code == 400
            assert client.put("/cameras/broken", json={"url": "missing.mp4"}).is_success
            assert client.put("/cameras/new", json={"url": "b.mp4"}).is_success
            assert read_until("new")["classifications"][0]["label"] == "blue"
            assert client.delete("/cameras/new").is_success
            read_until("steady")
            wait_for(lambda: client.get("/cameras").json()["broken"]["state"] == "failed")
            workers = workers_of(service.pid)
            service.send_signal(signal.SIGTERM)
            service.wait(PATIENCE)
    times = [result["time"] for result in seen if result["stream"] == "steady"]
    assert {round(b - a) for a, b in itertools.pairwise(times)} == {1}
    assert workers and all(map(is_gone, workers))


def test_the_trio_program_visits_cameras_in_turn(folder):
    with started(folder, "trio_cameras.py", 1000, "b.mp4") as program:
        lines = {program.stdout.readline().strip() for _ in range(4)}
    states = {f"camera 1 is {state}." for state in ("connecting", "running", "finished")}
    assert lines == {*states, "camera 1 sees blue"}
    with started(folder, "trio_cameras.py", 0.2, "a.mp4", "b.mp4") as program:
        assert "camera 2 is connecting." in program.stdout.read() and program.wait() == 0
