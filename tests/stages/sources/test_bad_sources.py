"""Each bad source gets one clear message, and costs the others no frame."""

import os
import random
import wave

import av
import numpy as np
import pytest

import headrace
from headrace import Source
from tests.stages.models.networks import REFERENCE
from tests.stages.sources.clips import Run, counting, number_reader, numbered, write

FRAMES = 60


def cut(path, share):
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * share)])
    return path


def holding(path, data):
    path.write_bytes(data)
    return path


def only_sound(path):
    with wave.open(str(path), "wb") as output:
        output.setparams((1, 2, 8000, 0, "NONE", ""))
        output.writeframes(bytes(16000))
    return path


def grainy(path, **settings):
    """Its packets are large enough for a cut or a scratch to fall inside one."""
    noise = np.random.default_rng(0).integers(0, 40, (FRAMES, 48, 64, 3), np.uint8)
    pictures = [numbered(number) ^ grain for number, grain in enumerate(noise)]
    return write(path, pictures, **{"options": {"g": "10", "bf": "0"}} | settings)


def scratched(path, packets):
    with av.open(path) as container:
        places = [(packet.pos, packet.size) for packet in container.demux() if packet.size]
    data = bytearray(path.read_bytes())
    for index, share in packets.items():
        start, size = places[index]
        data[start + int(size * share) : start + size] = b"\xff" * (size - int(size * share))
    return holding(path, data)


def with_a_bad_frame_second():
    yield from (numbered(0), numbered(1).astype(float), numbered(2))


def raising():
    yield numbered(0)
    raise OSError("the lens fell off")


UNREADABLE = {
    "missing": (lambda at: at / "missing.mp4", "there is no such file. Check the path"),
    "empty": (lambda at: holding(at / "empty.mp4", b""), "the file is empty"),
    "no index": (lambda at: cut(grainy(at / "no-index.mp4"), 0.5), "truncated or damaged"),
    "noise": (lambda at: holding(at / "noise.mp4", random.Random(0).randbytes(9000)), "not a video"),
    "text": (lambda at: holding(at / "notes.txt", b"some notes\n" * 400), "no video track"),
    "web page": (lambda at: holding(at / "page.mp4", b"<html>Not found</html>"), "not a video"),
    "false picture": (lambda at: holding(at / "page.jpg", b"<html>Not found</html>"), "no frame of it"),
    "sound": (lambda at: only_sound(at / "sound.wav"), "no video track"),
    "no pictures": (lambda at: at, "the folder has no pictures"),
    "too wide": (lambda at: counting(at / "wide.mp4", 1, size=(8200, 16)), "8200x16, over the limit of 8192"),
    "too large": (lambda at: holding(at / "huge.y4m", b"YUV4MPEG2 W16000 H16000 F25:1\nFRAME\n"), "8192"),
    "late start": (lambda at: Source(counting(at / "short.mp4", 5), start=9), "ends before start=9"),
    "roi outside": (
        lambda at: Source(counting(at / "roi.mp4", 5), roi=(99, 0, 200, 9)),
        "no part of the 64x48",
    ),
    "protocol": (lambda at: "nosuch://clip", "does not know its protocol"),
    "no camera": (lambda at: "/dev/v4l/by-id/never-plugged-in", "Check that the camera is plugged in"),
    "floats": (lambda at: [np.zeros((4, 4, 3))], "float64[4, 4, 3]. Yield RGB uint8"),
    "paths": (lambda at: iter(["a.mp4"]), "put their paths in a list"),
    "wide array": (lambda at: [np.zeros((1, 8193, 3), np.uint8)], "over the limit of 8192"),
}
CUT_SHORT = {
    "cut.mp4": {"container_options": {"movflags": "faststart"}},
    "fragments.mp4": {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "cut.mkv": {},
    "cut.avi": {},
    "cut.ts": {},
    "cut.h264": {},
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    sources = {name: make(tmp_path_factory.mktemp("bad")) for name, (make, _) in UNREADABLE.items()}
    folder = tmp_path_factory.mktemp("damaged")
    sources |= {name: cut(grainy(folder / name, **settings), 0.61) for name, settings in CUT_SHORT.items()}
    sources |= {
        "good": counting(folder / "good.mp4", 200),
        "scratched": scratched(grainy(folder / "scratched.mp4"), {19: 0.0, 39: 0.3}),
        "bad frame": with_a_bad_frame_second(),
        "raises": raising(),
    }
    return Run(number_reader(), sources, batch=8)


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_source_names_cause_and_remedy(name, run):
    end = run.ends[name]
    assert (end.state, end.delivered, end.reconnects) == ("failed", 0, 0)
    assert UNREADABLE[name][1] in end.error and "\n" not in end.error
    assert end.source in end.error or repr(name) in end.error


def test_a_good_source_among_bad_ones_loses_nothing(run):
    assert run.numbers("good") == run.field("good", "frame") == list(range(200))
    assert (run.ends["good"].state, run.ends["good"].error) == ("finished", None)


@pytest.mark.parametrize("name", CUT_SHORT)
def test_a_file_cut_short_delivers_what_it_has_and_says_so(name, run):
    numbers = run.numbers(name)
    assert numbers == list(range(len(numbers))) and 30 <= len(numbers) <= 37
    assert run.ends[name].state == "failed" and "cut short after 1." in run.ends[name].error


def test_damaged_packets_are_counted_and_no_frame_is_made_up(run):
    assert run.numbers("scratched") == [number for number in range(FRAMES) if number not in (19, 39)]
    assert (run.ends["scratched"].state, run.ends["scratched"].damaged) == ("finished", 2)


def test_faults_of_an_iterable(run):
    assert run.numbers("bad frame") == run.field("bad frame", "frame") == [0, 2]
    assert run.ends["bad frame"].failed == 1
    assert run.numbers("raises") == [0] and "OSError: the lens fell off" in run.ends["raises"].error


def test_without_on_stream_end_iteration_raises_after_the_others_are_done(tmp_path):
    numbers, sources = [], [tmp_path / "absent.mp4", counting(tmp_path / "good.mp4", 30)]
    with (
        pytest.raises(headrace.SourceError, match=r"Stream 'absent' failed. Cannot read .*no such file"),
        headrace.stream(number_reader(), sources, **REFERENCE) as results,
    ):
        numbers.extend(result.value for result in results)
    assert numbers == list(range(30))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sources": [Source("a.mp4", mode="live")] * 513}, "512 open at once"),
        ({"sources": ["a.mp4"] * 100_001}, "Too many streams"),
        ({"sources": {3: "a.mp4"}}, "name must be a string"),
        ({"sources": [None]}, "A source is a path"),
        ({"sources": [""]}, "is empty"),
        ({"sources": numbered(0)}, "One array is not a source"),
        ({"mode": "fast"}, "'lossless', 'live', not 'fast'"),
        ({"max_open": 0}, "max_open must be a whole number above 0"),
        ({"batch": 0}, "batch"),
        ({"model": "model.onnx"}, "Pass headrace.load"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_read(arguments, message):
    arguments = {"model": number_reader(), **REFERENCE, **arguments}
    with pytest.raises(headrace.UsageError, match=message), headrace.stream(**arguments):
        pass


@pytest.mark.parametrize(
    "settings",
    [
        {"fps": 0},
        {"fps": "5"},
        {"weight": -1},
        {"start": float("nan")},
        {"roi": (5, 5, 1, 1)},
        {"options": "a"},
        {"end": 2, "start": 2},
        {"format": 3},
    ],
)
def test_a_bad_setting_of_a_source_is_named(settings):
    with pytest.raises(headrace.UsageError, match=f"^{next(iter(settings))} must be"):
        Source(os.devnull, **settings)
