"""The wheel under Wine gives what Linux gives, and leaves no process behind: `make windows`."""

import itertools
import json
import os
import re
import subprocess
import urllib.request
from pathlib import Path

import av
import numpy as np
import pytest

from tests.cli.files import HEADRACE, fill
from tests.release.test_packages import wheel
from tests.stages.sources.clips import counting
from tests.stages.sources.live.rtsp import HOST, Server, reserved_port
from tests.streaming.watching import wait_for
from tests.windows.terminal import Terminal
from tests.windows.wine import Wine, windows_path

FOLDER = os.environ.get("HEADRACE_WINE")
UNGUARDED = windows_path(Path(__file__).with_name("unguarded.py"))
pytestmark = [pytest.mark.skipif(not FOLDER, reason="`make windows` runs these"), pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    wine = Wine(Path(FOLDER).resolve())
    wine.install(wheel(tmp_path_factory.mktemp("wheel")))
    return wine


@pytest.fixture
def wine(installed, monkeypatch):
    monkeypatch.setattr("tests.streaming.watching.PATIENCE", 240)
    yield installed
    monkeypatch.setattr("tests.streaming.watching.PATIENCE", 10)
    try:
        wait_for(lambda: not installed.processes())
    finally:
        for process in installed.processes():
            process.kill()


@pytest.fixture
def here(tmp_path):
    (folder := tmp_path / "Vidéos 視 & more").mkdir()
    return fill(folder)


@pytest.fixture(scope="module")
def camera_clip(tmp_path_factory):
    return counting(tmp_path_factory.mktemp("camera") / "clip.mp4", 256, options={"g": "8", "bf": "0"})


def run(command, folder, variables=None, status=0):
    done = subprocess.run(command, cwd=folder, env=variables, input=b"", capture_output=True)
    errors = done.stderr.decode(errors="replace")
    assert done.returncode == status and "Traceback" not in errors, errors
    return done.stdout.decode(errors="replace"), errors


def on_both(wine, folder, *arguments):
    """What Windows and Linux print. Each has its own folder for {system}."""
    return [
        run([*command, *(each.format(system=system) for each in arguments)], folder, variables)[0]
        for system, command, variables in (
            ("windows", wine.headrace, wine.variables),
            ("linux", HEADRACE, None),
        )
    ]


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


def pictures_of(path):
    with av.open(path) as container:
        return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)], float)


def test_the_demo(wine, tmp_path):
    windows, linux = (text.splitlines() for text in on_both(wine, tmp_path, "demo", "--fps", "2"))
    assert sorted(windows[:-1]) == sorted(linux[:-1])
    assert windows[-1].startswith("39 frames of 3 clips") and "bow tie" in windows[-3]


def test_the_tracking_demo(wine, tmp_path):
    windows, linux = (text.splitlines() for text in on_both(wine, tmp_path, "demo", "--track", "--fps", "2"))
    assert windows[:-1] == linux[:-1] and any("#" in line for line in windows)


def test_two_files_with_tracking_and_videos(wine, here, monkeypatch):
    monkeypatch.setenv("XDG_DATA_DIRS", str(here))  # so that both write labels in the font that Pillow brings
    printed = on_both(wine, here, "run", "blobs.onnx", "blobs.mp4", "a.mp4", "--track", "--video", "{system}")
    windows, linux = (
        sorted(map(json.loads, text.splitlines()), key=lambda each: (each["stream"], each["frame"]))
        for text in printed
    )
    assert len(windows) == 30 and "\r" not in printed[0]
    assert {found.get("track_id") for each in windows for found in each["detections"]} >= {1, 2}
    for result in linux:
        for found in result["detections"]:
            found.update(
                box=pytest.approx(found["box"], abs=0.02), score=pytest.approx(found["score"], abs=1e-4)
            )
    assert windows == linux
    for name in ("a.mp4", "blobs.mp4"):
        ours, theirs = (pictures_of(here / system / name) for system in ("windows", "linux"))
        assert ours.shape == theirs.shape and np.abs(ours - theirs).mean() < 1


@pytest.mark.parametrize("host_kind", ["blocking", "trio", "asyncio"])
def test_a_camera_drops_and_returns_and_ctrl_c_ends_the_wait_for_it(wine, host_kind, camera_clip, tmp_path):
    def numbers():
        """Of the frames before and after the drop."""
        rows = [line.split() for line in lines_of(tmp_path / "seen")[1:] if line != "interrupted"]
        return [[int(row[1]) for row in rows if (row[0] != "0") == is_later] for is_later in (False, True)]

    with (
        Server(tmp_path, {"open": camera_clip}) as server,
        Terminal([*wine.python, UNGUARDED, host_kind, server.url()], tmp_path, wine.variables) as terminal,
    ):
        terminal.wait_for(lambda: len(numbers()[0]) > 25)
        server.kill()
        server.start()
        terminal.wait_for(lambda: len(numbers()[1]) > 25)
        server.kill()
        assert len(wine.processes()) == 3  # the environment's launcher, the script and a worker
        assert terminal.press_ctrl_c() == 0 and "Traceback" not in terminal.shown
    lines = lines_of(tmp_path / "seen")
    assert (lines.count("started"), lines[-1]) == (1, "interrupted")
    for seen in numbers():
        steps = [(later - earlier) % 256 for earlier, later in itertools.pairwise(seen[-20:])]
        assert min(steps) == 1 and max(steps) < 128


def test_the_command_serves_its_preview_keeps_its_lock_and_obeys_ctrl_c(wine, here, camera_clip):
    with reserved_port() as reservation:
        port = reservation.getsockname()[1]
    with Server(here.parent, {"open": camera_clip}) as server:
        command = [
            *wine.headrace,
            "run",
            "colours.onnx",
            server.url(),
            "a.mp4",
            "-o",
            "out.jsonl",
            "--resume",
        ]
        with Terminal(
            [*command, "--video", "videos", "--preview-port", str(port)], here, wine.variables
        ) as terminal:
            terminal.wait_for(lambda: len(lines_of(here / "out.jsonl")) > 40)
            with urllib.request.urlopen(f"http://{HOST}:{port}/state") as answer:
                assert "open" in answer.read().decode()
            assert "Another run is writing" in run(command, here, wine.variables, status=2)[1]
            assert terminal.press_ctrl_c() == 130 and "Traceback" not in terminal.shown
    streams = [json.loads(line)["stream"] for line in lines_of(here / "out.jsonl")]
    assert streams.count("a") == 10 and len(pictures_of(here / "videos" / "open.mp4")) == streams.count(
        "open"
    )
    resumed = [*wine.headrace, "run", "colours.onnx", "?.mp4", "-o", "out.jsonl", "--resume"]
    assert "1 of 2 recordings are complete" in run(resumed, here, wine.variables)[1]


def test_workers_end_with_a_program_that_is_killed(wine, camera_clip, tmp_path):
    with (
        Server(tmp_path, {"open": camera_clip}) as server,
        Terminal([*wine.python, UNGUARDED, "blocking", server.url()], tmp_path, wine.variables) as terminal,
    ):
        terminal.wait_for(lambda: len(lines_of(tmp_path / "seen")) > 5)
        (script,) = (
            each for each in wine.processes() if re.search(r"py.python.*unguarded", " ".join(each.cmdline()))
        )
        script.kill()
        wait_for(lambda: not wine.processes())


def test_tracks_go_on_in_another_process_and_after_its_death(wine, here):
    script = windows_path(Path(__file__).with_name("offloaded.py"))
    printed, errors = run([*wine.python, script], here, wine.variables)
    assert printed.split() == ["1", "2"] and errors.count("tracker process died") == 1


def test_names_paths_and_options_as_windows_has_them(wine, here):
    door = windows_path((here / "a.mp4").rename(here / "me@home.mp4"))
    address = "file:///" + door.replace("\\", "/")
    (here / "job.toml").write_text(
        f"""version = 1
        model = "blobs.onnx"
        track = true
        output = {{ file = 'tracks\\', format = "mot", video = "videos" }}
        [sources]
        aux = '{door}'
        address = {{ target = '{address}', options = {{ probesize = 5000, no_such = 1 }} }}
        missing = 'C:\\you@home.mp4'
        webcam = 0
        [sources.blobs]
        target = "blobs.mp4"
        clips = "clips"
        zones = [{{ name = "right", polygon = [[0.5, 0], [1, 0], [1, 1], [0.5, 1]] }}]
        """
    )
    _, errors = run([*wine.headrace, "run", "--config", "job.toml"], here, wine.variables, status=1)
    assert "options=no_such " in errors and "Cannot read C:\\you@home.mp4: there is no such file" in errors
    assert "Cannot read camera 0: there is no such camera" in errors
    assert lines_of(here / "tracks" / "%61ux.txt") == lines_of(here / "tracks" / "address.txt") != []
    assert len(pictures_of(here / "videos" / "_aux.mp4")) == 10
    assert [len(pictures_of(clip)) for clip in (here / "clips").iterdir()] == [20]


def test_a_password_is_not_taken_for_a_variable(wine, tmp_path):
    script = "from headrace.system import native; print(*native.command_line())"
    for name in ("[1].mp4", "[2].mp4"):
        (tmp_path / name).touch()
    words = ["rtsp://me:pa$$w%%rd@door/?", "[?].mp4", "*.avi"]
    printed, _ = run([*wine.python, "-c", script, *words], tmp_path, wine.variables)
    assert printed.split() == [words[0], "[1].mp4", "[2].mp4", "*.avi"]
