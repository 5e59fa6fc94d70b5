import random
import string
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import headrace
from headrace import Source
from tests.stages.sources.clips import number_reader


@pytest.mark.parametrize(
    ("target", "label", "name"),
    [
        ("rtsp://me:secret@cam.invalid:554/main", "rtsp://me:***@cam.invalid:554/main", "main"),
        ("RTSP://me@work:secret@cam.invalid", "RTSP://me@work:***@cam.invalid", "cam.invalid"),
        ("https://secret@cam.invalid/a.m3u8", "https://***@cam.invalid/a.m3u8", "a"),
        (
            "http://cam.invalid/v.cgi?user=me&pwd=secret&n=1",
            "http://cam.invalid/v.cgi?user=me&pwd=***&n=1",
            "v",
        ),
        ("rtsp://cam.invalid/user=me_password=secret_0.sdp", "rtsp://cam.invalid/user=me_password=***", None),
        ("srt://cam.invalid:9?passphrase=secret", "srt://cam.invalid:9?passphrase=***", "cam.invalid:9"),
        (Path("rtsp://me:secret@cam.invalid"), "rtsp:/me:***@cam.invalid", None),
        ("me:secret@cam.invalid", "me:***@cam.invalid", None),
        ("clips/12:30@door.mp4", "clips/12:30@door.mp4", "12:30@door"),
        (0, "camera 0", None),
    ],
)
def test_how_a_source_is_shown_and_named(target, label, name):
    source = Source(target, options={"headers": "Authorization: secret"})
    assert source.label == label and name in (None, source.stem)
    assert "secret" not in repr(source) + source.stem


def test_any_password_is_hidden_and_reaches_ffmpeg_whole():
    rng, marks = random.Random(0), string.punctuation.replace("%", "") + " é"
    for _ in range(2000):
        password = "QZ".join(rng.choices([*marks, ""], k=rng.randint(2, 5)))
        source = Source(f"rtsp://me:{password}@cam.invalid:554/main")
        assert "QZ" not in repr(source) + source.stem
        parts = urlsplit(source.location.replace("[", "%5B").replace("]", "%5D"))
        assert (parts.hostname, unquote(parts.password)) == ("cam.invalid", password)


def test_a_name_that_holds_a_password_is_refused():
    with pytest.raises(headrace.UsageError, match=r"'rtsp://me:\*\*\*@cam.invalid' holds a password"):
        headrace.stream(number_reader(), {"rtsp://me:secret@cam.invalid": "clip.mp4"})
