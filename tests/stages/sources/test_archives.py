"""Folders of recordings, parts of recordings, and FFmpeg's options."""

import itertools
import logging
import os
import shutil

import pytest
from PIL import Image

from headrace import Source
from headrace.streaming.naming import named_sources
from tests.stages.sources.clips import Run, counting, number_reader, numbered


def test_absolute_frames_are_those_of_a_reading_from_the_start(tmp_path):
    uneven = [number + number // 3 * 2 for number in range(90)]  # so that no rate gives a frame's number
    files = [
        counting(tmp_path / "a.mp4", 90, ticks=uneven, options={"g": "10"}),
        counting(tmp_path / "b.mkv", 90, ticks=uneven, options={"g": "10", "x264-params": "open-gop=1"}),
        counting(tmp_path / "c.ts", 90, codec="mpeg2video"),
        [numbered(number) for number in range(90)],
    ]
    sources = {}
    for place, target in enumerate(files):
        for fps in (None, 4):
            sources[f"{place} {fps}"] = Source(target, fps=fps)
            sources[f"{place} {fps} part"] = Source(target, fps=fps, start=2.1, end=3.3, absolute_frames=True)
    run = Run(number_reader(), sources)
    for name in list(sources)[::2]:
        whole, part = (
            [(each.frame, each.value, each.time) for each in run.results[key]]
            for key in (name, f"{name} part")
        )
        assert part == [each for each in whole if 2.1 <= each[2] < 3.3] != []
        assert all(frame == number for frame, number, _ in part)
        end = run.ends[f"{name} part"]
        assert end.received == end.delivered + end.skipped > part[-1][0]


def test_with_absolute_frames_a_start_past_the_end_is_still_an_error(clips):
    run = Run(number_reader(), {"a": Source(clips["a"], start=60, absolute_frames=True)})
    assert "it ends before start=60 s" in run.ends["a"].error


@pytest.mark.parametrize(
    ("options", "unused"),
    [
        ({"t": "1", "probesize": "5000", "rtsp_transport": "udp", "crf": "9"}, "t, rtsp_transport, crf"),
        ({"ignore_editlist": "0", "skip_loop_filter": "none", "blocksize": "4096", "rw_timeout": "9"}, None),
    ],
)
def test_options_that_nothing_uses_get_one_warning(clips, caplog, options, unused):
    with caplog.at_level(logging.WARNING):
        run = Run(number_reader(), {"a": Source(clips["a"], options=options)})
    assert run.numbers("a") == list(range(40))
    assert [f"options={unused!r} " in each for each in caplog.messages] == [True] * bool(unused)


@pytest.fixture
def archive(tmp_path, clips):
    videos = ["a/cam/10.mp4", "a/cam/2.MP4", "a/cam/day/x.mp4", "a/cam/day/x.mov", "b/cam/2.mp4", "c/y.z.mp4"]
    for name in [*videos, "a/cam/._2.mp4", "a/cam/.trash/3.mp4", "a/cam/notes.txt", "a/cam/day/x.jpg"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(clips["c"], tmp_path / name)
    (tmp_path / "a/cam/day/again").symlink_to(tmp_path / "a/cam")
    return tmp_path


def test_the_videos_of_folders_have_the_same_names_in_any_order(archive, caplog):
    expected = {
        "a/cam/2": "a/cam/2.MP4",
        "a/cam/10": "a/cam/10.mp4",
        "a/cam/day/x.mov": "a/cam/day/x.mov",
        "a/cam/day/x.mp4": "a/cam/day/x.mp4",
        "b/cam/2": "b/cam/2.mp4",
        "c/y.z": "c/y.z.mp4",
    }
    for folders in itertools.permutations([archive / "a/cam", f"{archive}/b/cam/", archive / "a/../c"]):
        named = named_sources(folders, None)
        assert {name: os.path.relpath(each.location, archive) for name, each in named.items()} == expected
    assert "no videos: notes.txt, x.jpg" in caplog.text


def test_a_named_folder_passes_its_name_and_settings_on(archive):
    run = Run(number_reader(), {"door": Source(archive / "b", fps=1), "none": Source(archive / "c", start=9)})
    assert run.numbers("door/cam/2") == [200]
    assert "before start=9" in run.ends["none/y.z"].error


def test_a_folder_with_pictures_of_its_own_stays_one_stream(archive):
    Image.fromarray(numbered(7)).save(archive / "c/1.png")
    assert Run(number_reader(), archive / "c").numbers("c") == [7]
