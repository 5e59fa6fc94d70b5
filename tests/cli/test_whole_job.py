"""`run` with tracking, a second model, videos, servers and a trace."""

import json
import resource
import signal
import subprocess

import av
import httpx
import numpy as np
import pytest

from tests.cli.files import HEADRACE, fill, run, write_frames

ON_HOST = [*HEADRACE, "run", "--backends", "reference"]


@pytest.fixture
def folder(tmp_path):
    return fill(tmp_path)


def frame_times(path):
    with av.open(path) as container:
        return [frame.time for frame in container.decode(video=0)]


def test_detect_track_classify_and_record(folder):
    then = "--then bare.onnx --then-preset imagenet --then-labels labels.txt --then-classes ball"
    done = run(folder, *ON_HOST, *f"blobs.onnx blobs.mp4 --track --fps 5 --video out {then}".split())
    assert done.returncode == 0, done.stderr
    results = [json.loads(line) for line in done.stdout.splitlines()]
    seen = {
        (
            each["label"],
            each.get("track_id"),
            *(best["label"] for best in each.get("classifications", [])[:1]),
        )
        for result in results[1:]
        for each in result["detections"]
    }
    assert seen in ({("ball", 1, "rot"), ("crate", 2)}, {("ball", 2, "rot"), ("crate", 1)})
    assert frame_times(folder / "out" / "blobs.mp4") == pytest.approx(np.arange(10) / 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("colours.onnx a.mp4 --track", "Tracking needs boxes"),
        ("blobs.onnx a.mp4 --then-labels labels.txt", "--then-labels needs --then MODEL"),
        ("blobs.onnx a.mp4 --then bare.onnx", "--then-preset"),
        ("blobs.onnx a.mp4 --then colours.onnx --then-classes bal", "'ball'"),
        ("blobs.onnx a.mp4 --then colours.onnx -o colours.onnx", "would overwrite the input"),
        ("blobs.onnx a.mp4 --video .", "could overwrite"),
        ("blobs.onnx a.mp4 --video labels.txt", "Cannot make the folder"),
        ("blobs.onnx a.mp4 --trace a.mp4", "would overwrite a.mp4"),
        ("blobs.onnx a.mp4 --trace x.json -o ./x.json", "Give each its own file"),
        ("blobs.onnx a.mp4 --metrics-port 70000", "port up to 65535"),
    ],
)
def test_bad_usage_is_named_and_changes_no_file(folder, arguments, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    done = run(folder, *ON_HOST, *arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_the_servers_answer_and_after_ctrl_c_the_video_holds_every_frame(folder):
    arguments = "blobs.onnx blobs.mp4 --loop --video out --preview-port 0 --metrics-port 0 --trace t.json"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*ON_HOST, *arguments.split()], cwd=folder, **pipes) as process:
        try:
            _, preview, metrics = (process.stderr.readline().split()[-1] for _ in range(3))
            lines = [process.stdout.readline() for _ in range(25)]
            assert preview.startswith("http://127.0.0.1:")
            assert httpx.get(f"{preview}picture?stream=blobs", trust_env=False).content[:2] == b"\xff\xd8"
            assert 'headrace_stream_up{stream="blobs"} 1' in httpx.get(metrics, trust_env=False).text
            process.send_signal(signal.SIGINT)
            lines += process.stdout.readlines()
            assert process.wait(60) == 130
        finally:
            process.kill()
    assert frame_times(folder / "out" / "blobs.mp4") == pytest.approx([json.loads(x)["time"] for x in lines])
    assert json.loads((folder / "t.json").read_text())


@pytest.mark.parametrize("arguments", ["--video out", "--trace t.json"])
def test_a_full_disk_ends_in_a_message_with_earlier_output_intact(folder, arguments):
    random = np.random.default_rng(0)
    write_frames(folder / "noise.mp4", list(random.integers(0, 256, (200, 48, 64, 3), np.uint8)))
    limit = 100_000
    command = [*ON_HOST, "colours.onnx", "noise.mp4", "--batch", "1", *arguments.split()]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.read(1)  # by now its frames have their shared memory, which the limit counts too
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (limit, limit))
        errors = process.communicate(timeout=60)[1].decode()
    assert process.returncode == 1
    assert errors.count("Error: Cannot write") == 1
    assert "Traceback" not in errors
    if "--video" in arguments:
        assert len(frame_times(folder / "out" / "noise.mp4")) >= 20
    else:
        assert len(json.loads((folder / "t.json").read_text() + "]")) > 100
