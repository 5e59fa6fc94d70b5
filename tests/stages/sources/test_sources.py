"""Kinds of source, and the settings of one."""

import itertools
import logging
import os
import re
import time

import av
import numpy as np
import pytest
from PIL import Image

import headrace
from headrace import Source
from tests.stages.models.networks import REFERENCE
from tests.stages.sources.clips import Run, counting, mirror, number_reader, numbered, smooth
from tests.streaming.watching import wait_for

RAW = {"video_size": "64x48", "pixel_format": "rgb24"}


def with_tags_in_latin_1(path):
    def tag(track):
        track.metadata["title"] = track.container.metadata["title"] = "cafX"

    data = counting(path.with_stem("tagged"), 3, prepare=tag).read_bytes()
    assert data.count(b"cafX") == 2
    path.write_bytes(data.replace(b"cafX", b"caf\xe9"))
    return path


def reusing_its_buffer(count):
    buffer = numbered(0)
    for number in range(count):
        buffer[:] = numbered(number)
        yield buffer


async def asynchronous(count):
    for number in range(count):
        yield numbered(number), 100 + number / 10


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    for suffix in ("mp4", "mkv", "ts", "avi", "h264"):
        counting(folder / f"long.{suffix}", 150, options={"g": "20"})
    counting(folder / "short.mp4", 10)
    (folder / "bare.rgb").write_bytes(b"".join(numbered(number).tobytes() for number in range(3)))
    (folder / "album").mkdir()
    for number in (1, 2, 10):
        Image.fromarray(numbered(number, (32 * number, 40))).save(folder / "album" / f"shot {number}.PNG")
    (folder / "album" / "shot 3.jpg").write_bytes(b"not a picture")
    (folder / "album" / "._shot 1.PNG").write_bytes(b"left by macOS")
    (folder / "album" / "Thumbs.db").write_bytes(b"left by Windows")
    return folder


@pytest.fixture(scope="module")
def run(folder):
    sources = {
        "sampled": Source(folder / "long.mkv", fps=5),
        "oversampled": Source(folder / "short.mp4", fps=25),
        **{path.name: Source(path, start=3.5) for path in folder.glob("long.*")},
        "clip": Source(folder / "long.ts", start=1, end=2.01),
        "first frame": Source(folder / "long.mp4", end=0.04),
        "beyond": Source(folder / "short.mp4", end=60),
        "between frames": Source(folder / "short.mp4", start=0.01, end=0.02),
        "two pictures": Source(folder / "album", end=0.08),
        "endless": Source(map(numbered, itertools.count()), end=0.2),
        "clipped pairs": Source(asynchronous(10), end=100.3),
        "latin-1": with_tags_in_latin_1(folder / "latin.mkv"),
        "latin-1 avi": with_tags_in_latin_1(folder / os.fsdecode(b"caf\xe9.avi")),
        "named format": Source(folder / "bare.rgb", format="rawvideo", options=RAW),
        "album": folder / "album",
        "file url": (folder / "album" / "shot 2.PNG").as_uri(),
        "options": Source(folder / "long.h264", options={"skip_frame": "nokey"}),
        "generator": reusing_its_buffer(40),
        "async": asynchronous(10),
        "sampled pairs": Source(asynchronous(10), fps=5, start=100.35),
        "stack": np.stack([numbered(number) for number in range(3)]),
        "bgr view": [numbered(7)[..., ::-1]],
        "nothing": iter([]),
    }
    return Run(number_reader(), sources, batch=4)


def test_fps_samples_by_presentation_time(run):
    assert run.numbers("sampled") == run.field("sampled", "frame") == list(range(0, 150, 5))
    end = run.ends["sampled"]
    assert (end.received, end.delivered, end.skipped, end.total) == (150, 30, 120, 150)
    assert run.numbers("oversampled") == list(range(10))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "avi", "h264"])
def test_start_is_exact_between_key_frames(suffix, run):
    name = f"long.{suffix}"
    assert run.numbers(name) == list(range(88, 150))
    assert run.field(name, "time") == pytest.approx([number / 25 for number in range(88, 150)])
    assert run.field(name, "frame") == list(range(62))
    assert run.ends[name].state == "finished"


def test_end_stops_before_the_frame_at_that_time(run):
    expected = {
        "clip": range(25, 51),
        "first frame": [0],
        "beyond": range(10),
        "two pictures": [1, 2],
        "endless": range(5),
        "clipped pairs": range(3),
    }
    for name, numbers in expected.items():
        assert run.numbers(name) == list(numbers)
        assert (run.ends[name].state, run.ends[name].received) == ("finished", len(numbers))
    assert "no frame between start and end" in run.ends["between frames"].error


def test_tags_need_not_be_utf_8_and_a_format_can_be_named(run):
    assert run.numbers("latin-1") == run.numbers("latin-1 avi") == run.numbers("named format") == [0, 1, 2]


@pytest.mark.parametrize(
    ("settings", "mode", "ignored"),
    [
        ({"max_age": 1, "max_in_flight": 4, "timeout": 3}, None, ["max_age", "max_in_flight"]),
        ({"max_age": 1, "max_in_flight": 4, "timeout": 3}, "live", []),
        ({"target": [numbered(0)], "timeout": 3, "retries": 0}, "live", ["timeout", "retries"]),
    ],
)
def test_a_setting_that_has_no_effect_is_a_warning(settings, mode, ignored, folder, caplog):
    with caplog.at_level(logging.WARNING):
        Run(number_reader(), [Source(**{"target": folder / "short.mp4"} | settings)], mode=mode)
    assert re.findall(r"setting ignored.* setting='?(\w+)", caplog.text) == ignored


def test_a_folder_gives_its_pictures_in_natural_order(run, folder):
    assert run.numbers("album") == [1, 2, 10]
    assert run.field("album", "source") == [str(folder / "album" / f"shot {n}.PNG") for n in (1, 2, 10)]
    assert run.field("album", "width") == [32, 64, 320]
    assert run.ends["album"].failed == 1 and "shot 3.jpg" in run.ends["album"].error
    assert run.numbers("file url") == [2]


def test_options_reach_ffmpeg(run):
    assert 0 < len(run.numbers("options")) < 75


def test_iterables(run):
    assert run.numbers("generator") == list(range(40))
    assert run.field("async", "time") == pytest.approx([100 + number / 10 for number in range(10)])
    assert run.numbers("sampled pairs") == [4, 6, 8]
    assert (run.numbers("stack"), run.numbers("bgr view")) == ([0, 1, 2], [7])
    assert (run.ends["nothing"].state, run.ends["nothing"].received) == ("finished", 0)


def test_only_a_file_has_no_timestamp(run):
    assert set(run.field("sampled", "timestamp")) == {None}
    assert all(time.time() - 600 < stamp < time.time() for stamp in run.field("generator", "timestamp"))


def test_a_roi_is_what_the_model_sees():
    picture = smooth((200, 100))
    run = Run(mirror((64, 48)), {"a": Source([picture], roi=(100, 30, 164, 78))})
    (result,) = run.results["a"]
    np.testing.assert_allclose(result.value, picture[30:78, 100:164], atol=0.01)
    assert (result.width, result.height) == (200, 100)


def test_a_loop_counts_on(folder):
    sources = {
        "file": Source(folder / "short.mp4", loop=True),
        "part": Source(folder / "long.mp4", end=0.4, loop=True),
        "list": Source([numbered(number) for number in range(10)], loop=True),
    }
    seen = {name: [] for name in sources}
    with headrace.stream(number_reader(), sources, **REFERENCE) as results:
        for result in itertools.takewhile(lambda _: min(map(len, seen.values())) < 35, results):
            seen[result.stream].append((result.frame, result.value, result.time))
    for frames in seen.values():
        assert frames[:35] == [(index, index % 10, pytest.approx(index / 25)) for index in range(35)]


def test_a_live_file_is_never_ahead_of_its_own_clock(folder):
    run = Run(number_reader(), {"a": folder / "short.mp4"}, mode="live")
    first, *_, last = run.results["a"]
    assert last.timestamp - first.timestamp > last.time - first.time - 0.02
    assert run.numbers("a") == run.field("a", "frame") and last.frame == 9
    assert run.ends["a"].received == 10 == run.ends["a"].delivered + run.ends["a"].dropped


def test_a_decoder_is_named_and_a_fall_back_to_software_is_a_warning(folder, caplog):
    absent = next(kind for kind in ("d3d11va", "vaapi") if kind not in av.codec.hwaccel.hwdevices_available())
    sources = {kind: Source(folder / "short.mp4", hwaccel=kind) for kind in (absent, "no such thing", "cuda")}
    with caplog.at_level(logging.WARNING):
        run = Run(number_reader(), sources)
    for kind in sources:
        has_warned = any(f"hwaccel={kind!r} cannot" in record.message for record in caplog.records)
        assert run.numbers(kind) == list(range(10))
        assert run.ends[kind].decoder == ("h264" if has_warned else f"h264 ({kind}, through the host)")
        assert has_warned or kind == "cuda"


def test_streams_in_a_list_are_named_after_their_files(folder):
    paths = [folder / "short.mp4", str(folder / "short.mp4"), Source(folder / "short.mp4", fps=1)]
    assert set(Run(number_reader(), paths).ends) == {"short", "short-2", "short-3"}


def test_an_archive_runs_with_few_files_open_and_each_end_is_reported(tmp_path):
    clip = counting(tmp_path / "clip.avi", 10, codec="mjpeg", pix_fmt="yuvj420p").read_bytes()
    paths = [tmp_path / f"{number}.avi" for number in range(1000)]
    for number, path in enumerate(paths):
        path.write_bytes(clip if number % 100 else b"")
    ends, numbers, most_open = {}, {}, 0
    settings = {"max_open": 4, "on_stream_end": lambda end: ends.update({end.name: end}), **REFERENCE}
    with headrace.stream(number_reader(), [Source(path, fps=5) for path in paths], **settings) as results:
        for count, result in enumerate(results):
            assert result.stream not in ends
            numbers.setdefault(result.stream, []).append(result.value)
            if count % 200 == 0:
                states = [stream.state for stream in results.statistics().streams.values()]
                most_open = max(most_open, states.count("connecting") + states.count("running"))
    assert numbers == {str(number): [0, 5] for number in range(1000) if number % 100}
    assert [ends[str(number)].state for number in range(1000)] == (["failed"] + ["finished"] * 99) * 10
    assert 0 < most_open <= 4


@pytest.mark.parametrize("frames", [1, 3])
def test_a_short_looped_file_waits_for_a_program_that_does_not_read(tmp_path, frames):
    source = Source(counting(tmp_path / "short.mp4", frames), loop=True)
    with headrace.stream(number_reader(), {"a": source}, batch=1) as results:
        first, counts = next(results), [None]

        def has_stopped():
            counts.append(results.statistics().streams["a"].received)
            assert counts[-1] < 300
            return counts[-1] == counts[-2]

        wait_for(has_stopped, pause=0.3)
        later = itertools.islice(results, counts[-1] + 10)
        assert [each.value for each in (first, *later)] == [n % frames for n in range(counts[-1] + 11)]
