import contextlib
import json
import os
import pty
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest

from headrace import Result
from headrace.gpu.driver.devices import select_device
from tests.cli.files import HEADRACE, fill, run, write_clip
from tests.stages.models.networks import echo

ON_HOST = [*HEADRACE, "run", "--backends", "reference"]
EARLIER = "an earlier run\n" * 1000


@pytest.fixture
def folder(tmp_path):
    return fill(tmp_path)


def best_labels(text, stream):
    results = [Result.from_dict(json.loads(line)) for line in text.splitlines()]
    return [(each.frame, each.classifications[0].label) for each in results if each.stream == stream]


@contextlib.contextmanager
def long_run(folder, *arguments):
    write_clip(folder / "long.mp4", [0] * 1500)
    command = [*ON_HOST, *arguments, "long.mp4"]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_each_frame_becomes_one_line_and_the_first_log_line_names_the_device(folder):
    (folder / "out.jsonl").write_text(EARLIER)
    settings = ["--preset", "imagenet", "--labels", "labels.txt", "--batch", "3", "-o", "out.jsonl"]
    done = run(folder, *HEADRACE, "run", "bare.onnx", "a.mp4", "b.mp4", *settings)
    assert (done.returncode, done.stdout) == (0, "")
    assert select_device(None).name in done.stderr.splitlines()[0]
    assert "\x1b" not in done.stderr
    lines = (folder / "out.jsonl").read_text()
    assert best_labels(lines, "a") == list(enumerate(["rot"] * 6 + ["grün"] * 4))
    assert best_labels(lines, "b") == list(enumerate(["blau"] * 5))


def test_options_reach_the_model_and_the_sources(folder):
    settings = [
        "--fps",
        "5",
        "--classes",
        "green, blue",
        "--mean",
        "1,2,3",
        "--size",
        "16x16",
        "--score",
        "0.5",
    ]
    done = run(folder, *ON_HOST, "colours.onnx", "a.mp4", *settings)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    seen = [(line["frame"], [each["label"] for each in line["classifications"]]) for line in lines]
    assert seen == [(0, []), (2, []), (4, []), (6, ["green"]), (8, ["green"])]


def test_bad_sources_each_get_a_message_and_cost_the_others_nothing(folder):
    (folder / "empty.mp4").touch()
    (folder / "cut.mp4").write_bytes((folder / "a.mp4").read_bytes()[:300])
    (folder / "notes.mp4").write_text("not a video")
    bad = ["missing.mp4", "empty.mp4", "cut.mp4", "notes.mp4"]
    done = run(folder, *ON_HOST, "colours.onnx", *bad, "b.mp4")
    assert done.returncode == 1
    assert best_labels(done.stdout, "b") == list(enumerate(["blue"] * 5))
    assert [sum(name in line for line in done.stderr.splitlines()) for name in bad] == [1] * 4


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("damaged.onnx a.mp4 --preset raw", 2, "damaged"),
        ("best.pt a.mp4", 2, "yolo export model=best.pt format=onnx"),
        ("bare.onnx a.mp4", 2, "fit the preset 'imagenet'"),
        ("bare.onnx a.mp4 --preset yolox", 2, "'yolox' does not fit"),
        ("colours.onnx a.mp4 --labels two.txt", 2, "3 classes, and there are 2 labels"),
        ("colours.onnx a.mp4 --size big", 2, "Write 640 or 640x384"),
        ("colours.onnx a.mp4 --batch 0", 2, "batch"),
        ("colours.onnx a.mp4 --backends opencl --device nonesuch", 2, "nonesuch"),
        ("colours.onnx missing.mp4", 1, "missing.mp4"),
    ],
)
def test_a_run_that_cannot_start_says_why_and_keeps_earlier_output(folder, arguments, status, message):
    (folder / "damaged.onnx").write_bytes((folder / "bare.onnx").read_bytes()[:70])
    (folder / "best.pt").write_bytes(b"PK\x03\x04")
    (folder / "two.txt").write_text("a\nb\n")
    (folder / "out.jsonl").write_text(EARLIER)
    done = run(folder, *ON_HOST, *arguments.split(), "-o", "out.jsonl")
    assert done.returncode == status
    assert done.stderr.count("Error:") == 1
    assert message in done.stderr
    assert (folder / "out.jsonl").read_text() == EARLIER


def test_a_zoo_model_without_a_network_leaves_no_file(folder):
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(folder / "cache")}
    done = run(folder, *ON_HOST, "resnet18", "a.mp4", "-o", "out.jsonl", env=offline)
    assert done.returncode == 2
    assert "network" in done.stderr
    assert not (folder / "out.jsonl").exists()


@pytest.mark.parametrize("output", ["./a.mp4", "link.jsonl", "colours.onnx", "labels.txt", "stills/1.png"])
def test_the_output_never_overwrites_an_input(folder, output):
    (folder / "link.jsonl").hardlink_to(folder / "a.mp4")
    (folder / "stills").mkdir()
    (folder / "stills/1.png").write_bytes(b"a picture")
    before = (folder / output).read_bytes()
    done = run(folder, *ON_HOST, "colours.onnx", "a.mp4", "stills", "--labels", "labels.txt", "-o", output)
    assert done.returncode == 2
    assert "would overwrite the input" in done.stderr
    assert (folder / output).read_bytes() == before


def test_an_output_that_cannot_be_opened_is_bad_usage(folder):
    done = run(folder, *ON_HOST, "colours.onnx", "a.mp4", "-o", "nowhere/out.jsonl")
    assert done.returncode == 2
    assert "Cannot write nowhere/out.jsonl: No such file or directory" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_is_reported(folder):
    done = run(folder, *ON_HOST, "colours.onnx", "a.mp4", "-o", "/dev/full")
    assert done.returncode == 1
    assert "No space left on device" in done.stderr


def test_a_line_that_only_half_fits_is_taken_back(tmp_path):
    script = """if True:
        import pathlib, resource
        from headrace import PipelineError
        from headrace.cli.output import LineOutput
        resource.setrlimit(resource.RLIMIT_FSIZE, (25, 25))
        try:
            with LineOutput(pathlib.Path("out"), []) as output:
                for _ in range(3):
                    output.write("123456789")
        except PipelineError as error:
            print(error)
    """
    assert "The lines so far are whole" in run(tmp_path, sys.executable, "-B", "-c", script).stdout
    assert (tmp_path / "out").read_text() == "123456789\n" * 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_in_the_middle_of_a_line_lets_it_finish(folder, number):
    onnx.save(echo([1, 3, 128, 128]), folder / "echo.onnx")  # each line is many times a pipe's capacity
    with long_run(folder, "echo.onnx", "--preset", "raw") as process:
        start = process.stdout.read(1)
        process.send_signal(number)
        rest, errors = process.communicate(timeout=60)
    assert process.returncode == 130
    assert b"Traceback" not in errors
    assert rest.endswith(b"\n")
    assert np.shape(json.loads(start + rest)["outputs"]["seen"]) == (1, 3, 128, 128)


def test_a_signal_ends_a_run_whose_reader_has_stalled(folder):
    onnx.save(echo([1, 3, 128, 128]), folder / "echo.onnx")
    with long_run(folder, "echo.onnx", "--preset", "raw") as process:
        process.stdout.read(1)
        process.terminate()
        assert process.wait(60) == 130


def test_a_closed_pipe_ends_the_run_quietly(folder):
    with long_run(folder, "colours.onnx") as process:
        assert json.loads(process.stdout.readline())["frame"] == 0
        process.stdout.close()
        assert process.wait(60) == 141
        assert len(process.stderr.read().splitlines()) == 1


def test_a_terminal_shows_progress_and_the_lines_stay_clean(folder):
    terminal, its_end = pty.openpty()
    command, environment = [*ON_HOST, "colours.onnx", "a.mp4", "b.mp4"], {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=its_end, env=environment
    ) as process:
        os.close(its_end)
        shown = b""
        with os.fdopen(terminal, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while chunk := screen.read(4096):
                shown += chunk
        lines = process.stdout.read().decode()
    assert b"15/15" in shown
    assert b"2 of 2 streams done" in shown
    assert len(best_labels(lines, "a")) == 10


def test_help_lists_every_command(tmp_path):
    listed = run(tmp_path, *HEADRACE, "--help").stdout.partition("Commands:")[2]
    assert {"run", "demo", "devices", "inspect", "bench"} <= set(listed.split())
