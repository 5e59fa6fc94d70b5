"""The examples run as a user would run them, on small stand-ins for the models that they name."""

import contextlib
import re
import sqlite3
import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest

from tests.cli.files import fill, run, write_frames
from tests.stages.models.networks import answering, blank, blob_frames
from tests.support.paths import ROOT

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = fill(tmp_path_factory.mktemp("examples"))
    cv2.imwrite(str(folder / "picture.png"), blank(1024, 600))
    return folder


def printed(folder, example, arguments):
    done = run(folder, sys.executable, EXAMPLES / example, *arguments.split())
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_blocking_script(folder):
    lines = printed(folder, "blocking_script.py", "colours.onnx a.mp4 b.mp4")
    assert sorted(lines) == ["a at 0.00 s: red", "a at 0.60 s: green", "b at 0.00 s: blue"]


def test_trio_program(folder):
    lines = printed(folder, "trio_program.py", "colours.onnx a.mp4 b.mp4")
    assert lines == ["a: green x 4", "a: red x 6", "b: blue x 5"]


def test_frame_rate(folder):
    lines = printed(folder, "frame_rate.py", "colours.onnx a.mp4 --streams 3 --batches 1 3")
    assert [re.sub(r"[\d.]+ frames/s", "", line) for line in lines] == [
        "batch 1: 30 frames, ",
        "batch 3: 30 frames, ",
    ]


def test_zones_and_lines(folder):
    write_frames(folder / "half.mp4", [frame[:128] for frame in blob_frames()])
    assert printed(folder, "zones_and_lines.py", "blobs.onnx events.db blobs.mp4 half.mp4") == [
        "blobs: 2 in the zone, 1 crossed to the right, 1 to the left",
        "half: 1 in the zone, 1 crossed to the right, 0 to the left",
    ]
    with contextlib.closing(sqlite3.connect(folder / "events.db")) as database:
        kinds = "SELECT json_extract(event, '$.kind'), count(*) FROM events GROUP BY 1"
        assert dict(database.execute(kinds)) == {"enter": 3, "exit": 3, "cross": 3}


def test_track_and_watch(folder):
    lines = printed(folder, "track_and_watch.py", "blobs.onnx colours.onnx videos blobs.mp4")
    assert sorted(line.split(": ")[1] for line in lines) == ["ball, red", "crate, blue"]
    assert (folder / "videos" / "blobs.mp4").stat().st_size > 1000


def test_every_example_is_run_by_some_test():
    tests = "".join(path.read_text() for path in Path(__file__).parents[1].rglob("*.py"))
    assert [path.name for path in EXAMPLES.iterdir() if path.stem not in tests + "__pycache__"] == []


def test_yunet_head(folder):
    outputs = {
        f"{name}_{stride}": np.zeros((1, (512 // stride) ** 2, columns))
        for name, columns in {"cls": 1, "obj": 1, "bbox": 4, "kps": 10}.items()
        for stride in (8, 16, 32)
    }
    cell = 3 * 32 + 5
    outputs["cls_16"][0, cell], outputs["obj_16"][0, cell] = 0.9, 0.8
    outputs["bbox_16"][0, cell] = [0.5, 0, np.log(2), np.log(3)]
    outputs["kps_16"][0, cell, 2] = 1
    onnx.save(answering(outputs, (512, 512)), folder / "yunet.onnx")
    assert printed(folder, "yunet_head.py", "yunet.onnx picture.png") == [
        "face 0.720 at (144.0, 48.0, 208.0, 144.0), eyes at ((160.0, 96.0), (192.0, 96.0))"
    ]


def test_crnn_head(folder):
    (folder / "letters.txt").write_text("a\nl\n")
    onnx.save(
        answering({"out": np.eye(4)[None, [1, 1, 2, 0, 2, 2, 3, 1, 0]]}, (192, 32)), folder / "crnn.onnx"
    )
    assert printed(folder, "crnn_head.py", "crnn.onnx letters.txt picture.png") == ["all a"]
