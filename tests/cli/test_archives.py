"""Folders of recordings: parts of them, resuming, and the formats MOT and COCO."""

import fcntl
import json
import random
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from pycocotools.coco import COCO

from headrace import UsageError
from tests.cli.files import HEADRACE, write_frames
from tests.stages.models.networks import blob_frames
from tests.streaming.watching import wait_for

NAMES = ["tapes/1", "tapes/day/1", "tapes/day/2"]


@pytest.fixture
def tapes(here):
    (here / "tapes/day").mkdir(parents=True)
    for name in NAMES:
        shutil.copy("blobs.mp4", f"{name}.mp4")


def records(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def content(path):
    """Whatever the order of the streams."""
    if Path(path).is_dir():
        return {str(each.relative_to(path)): each.read_text() for each in Path(path).rglob("*.txt")}
    text = Path(path).read_text()
    return text if text.startswith('{"info"') else sorted(records(path), key=lambda each: each["stream"])


def test_a_part_of_each_file_has_the_files_own_frame_numbers(headrace_run, tapes):
    assert headrace_run("blobs.onnx tapes --start 0.5 --end 0.8 --absolute-frames -o out") == 0
    found = [(each["stream"], each["frame"], each["time"]) for each in content("out")]
    assert found == [(name, frame, frame / 10) for name in NAMES for frame in (5, 6, 7)]


def test_mot_and_coco_hold_the_tracks_with_their_first_boxes(headrace_run, here):
    for format, path in {"jsonl": "out.jsonl", "mot": "out.txt", "coco": "out.json"}.items():
        assert headrace_run(f"blobs.onnx blobs.mp4 --track --format {format} -o {path}") == 0
    assert sorted(path.name for path in here.glob("out*")) == ["out.json", "out.jsonl", "out.txt"]
    lines = records("out.jsonl")
    assert not any("track_id" in each for each in lines[0]["detections"])
    ids = {each["label"]: each["track_id"] for each in lines[1]["detections"]}
    expected = [
        pytest.approx([line["frame"] + 1, ids[each["label"]], x1, y1, x2 - x1, y2 - y1, each["score"]])
        for line in lines
        for each in line["detections"]
        for x1, y1, x2, y2 in [each["box"]]
    ]
    assert len(expected) == 40
    mot = [list(map(float, line.split(","))) for line in Path("out.txt").read_text().splitlines()]
    assert [row[:7] for row in mot] == expected
    assert {tuple(row[7:]) for row in mot} == {(-1, -1, -1)}
    coco = COCO("out.json")
    boxes = coco.anns.values()
    assert [
        [coco.imgs[x["image_id"]]["frame"] + 1, x["track_id"], *x["bbox"], x["score"]] for x in boxes
    ] == expected
    assert {(coco.cats[each["category_id"]]["name"], each["track_id"]) for each in boxes} == ids.items()


@pytest.mark.parametrize(
    ("format", "lines", "journal"),
    [
        ("jsonl", "out", "out.resume"),
        ("coco", "out.lines", "out.resume"),
        ("mot", "out/tapes/1.txt", "out/.resume"),
    ],
)
def test_what_a_crash_has_cut_short_is_read_again(headrace_run, tapes, capfd, format, lines, journal):
    command = f"blobs.onnx tapes --track --format {format} -o out --max-open 1"
    assert headrace_run(command) == 0
    whole = content("out")
    Path(lines).write_bytes(Path(lines).read_bytes()[:-30] + bytes(9))
    with Path(journal).open("a") as file:
        file.write('{"stream": "tap')
    for complete in (2, 3):
        assert headrace_run(f"{command} --resume") == 0
        assert f"Resuming: {complete} of 3 recordings are complete" in capfd.readouterr().err
        assert content("out") == whole


def test_new_grown_and_failed_files_are_read_and_deleted_ones_keep_their_records(headrace_run, tapes, capfd):
    Path("tapes/late.mp4").touch()
    assert headrace_run("blobs.onnx tapes -o out") == 1
    shutil.copy("b.mp4", "tapes/late.mp4")
    shutil.copy("b.mp4", "tapes/new.mp4")
    write_frames("tapes/1.mp4", list(blob_frames(25)))
    Path("tapes/day/1.mp4").unlink()
    assert headrace_run("blobs.onnx ./tapes/ -o out --resume") == 0
    assert "\n35 frames in" in capfd.readouterr().err
    lengths = {"tapes/1": 25, "tapes/day/1": 20, "tapes/day/2": 20, "tapes/late": 5, "tapes/new": 5}
    found = [(each["stream"], each["frame"]) for each in content("out")]
    assert found == [(name, frame) for name, length in lengths.items() for frame in range(length)]


def test_resuming_never_mixes_two_jobs_or_loses_results(headrace_run, tapes, here):
    assert headrace_run("blobs.onnx tapes/1.mp4 -o out --resume") == 0
    shutil.copy("out", "plain")
    shutil.copy("colours.onnx", "tapes/blobs.onnx")
    before = {path: path.read_bytes() for path in here.iterdir() if path.is_file()}
    for arguments, message in {
        "blobs.onnx tapes/1.mp4 -o out --fps 2 --track": "other settings: fps, track",
        "tapes/blobs.onnx tapes/1.mp4 -o out": "other settings: model",
        "blobs.onnx tapes/day/1.mp4 -o out": "stream '1' is tapes/1.mp4, and now it would be tapes/day/1.mp4",
        "blobs.onnx tapes/1.mp4 -o out --format mot": "begun with --format jsonl",
        "blobs.onnx tapes/1.mp4 -o plain": "plain is not empty, and there is no plain.resume",
        "blobs.onnx tapes/1.mp4 -o a.mp4": "a.mp4 is not empty",
        "blobs.onnx tapes/1.mp4": "needs the results in a file",
        "blobs.onnx tapes --format mot": "Name their folder with -o",
        "blobs.onnx a.mp4 --loop --format coco -o new": "numbers start again",
        "blobs.onnx tapes -o new --video tapes/seen": "tapes/seen is inside",
    }.items():
        with pytest.raises(UsageError, match=message):
            headrace_run(f"{arguments} --resume")
    with Path("out.resume").open() as journal, pytest.raises(UsageError, match="Another run is writing out"):
        fcntl.flock(journal, fcntl.LOCK_EX)
        headrace_run("blobs.onnx tapes/1.mp4 -o out --resume")
    assert {path: path.read_bytes() for path in here.iterdir() if path.is_file()} == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "journal"), [("jsonl", "out.resume"), ("mot", "out/.resume"), ("coco", "out.resume")]
)
def test_200_files_killed_ten_times_give_the_records_of_one_run(here, format, journal):
    chance = random.Random(0)
    for number in range(200):
        (folder := here / "tapes" / f"day {number % 7}").mkdir(parents=True, exist_ok=True)
        write_frames(folder / f"{number}.mp4", list(blob_frames(chance.randint(8, 24))))
    command = [*HEADRACE, "run", "blobs.onnx", "tapes", "--track", "--format", format, "-o"]
    subprocess.run([*command, "once"], check=True)

    def complete():
        return Path(journal).read_bytes().count(b"\n") - 1 if Path(journal).exists() else 0

    for kill, files in enumerate(sorted(chance.sample(range(1, 170), 10))):
        with subprocess.Popen([*command, "out", *["--resume"] * bool(kill)]) as process:
            wait_for(lambda: complete() >= files)  # noqa: B023
            time.sleep(chance.uniform(0, 0.03))
            process.kill()
        assert process.returncode == -9
    assert complete() < 200
    subprocess.run([*command, "out", "--resume"], check=True)
    assert content("out") == content("once")
    assert complete() == 200
