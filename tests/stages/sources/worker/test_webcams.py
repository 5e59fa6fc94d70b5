"""Webcams by number on each system, with a file in the place of FFmpeg's device."""

import errno
import itertools

import av
import pytest

from headrace import Source
from headrace.stages.sources.worker import webcams
from tests.stages.sources.worker.jobs import run_job

DIRECTSHOW = [
    av.DeviceInfo("@device_pnp_front", "Webcam", False, ["video"]),
    av.DeviceInfo("@device_cm_microphone", "Microphone", False, ["audio"]),
    av.DeviceInfo("@device_pnp_back", "Webcam", False, ["audio", "video"]),
]


class Impatient:
    """Like AVFoundation, it has no frame at every other call."""

    def __init__(self, container):
        self._container, self._packets, self._calls = container, container.demux(), itertools.count()

    def __getattr__(self, name):
        return getattr(self._container, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._container.close()

    def demux(self):
        while next(self._calls) % 2:
            if (packet := next(self._packets, None)) is None:
                return
            yield packet
        raise av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")


@pytest.fixture
def play(monkeypatch, clips):
    def play(format_name, number, **options):
        def open_container(address, options, format_name, hwaccel):
            opened.append((address, options, format_name))
            return Impatient(av.open(clips["a"]))

        opened = []
        monkeypatch.setattr(webcams, "_FORMAT", format_name)
        monkeypatch.setattr(webcams, "open_container", open_container)
        monkeypatch.setattr(av, "enumerate_input_devices", {"dshow": DIRECTSHOW}.get)
        return run_job(Source(number).location, kind="camera", live=True, options=options), opened

    return play


@pytest.mark.parametrize(
    ("format_name", "options", "expected"),
    [
        ("dshow", {}, ("video=@device_pnp_back", {})),
        ("avfoundation", {}, ("1", {"framerate": "30"})),
        ("avfoundation", {"framerate": "15"}, ("1", {"framerate": "15"})),
    ],
)
def test_the_second_camera_gives_every_frame(play, format_name, options, expected):
    job, opened = play(format_name, 1, **options)
    assert opened == [(*expected, format_name)]
    assert (len(job.frames), job.error) == (40, None)


@pytest.mark.parametrize(("format_name", "number"), [("dshow", 2), ("dshow", -1), ("v4l2", 999)])
def test_a_camera_that_is_not_there(play, format_name, number):
    job, opened = play(format_name, number)
    assert "Check that the camera is plugged in" in job.error and not opened
