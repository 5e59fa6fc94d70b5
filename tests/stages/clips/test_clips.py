"""Clips, read back with FFmpeg. Each frame shows its own number."""

import errno
import itertools
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import attrs
import av
import numpy as np
import pytest

import headrace
from headrace import Clips, Event, Result, Source, Stage
from headrace.stages.clips.file import ClipFile
from tests.stages.models.networks import REFERENCE
from tests.stages.sources.clips import Run, counting, number_reader, numbered, write
from tests.stages.sources.live.rtsp import MEDIAMTX, NEEDS_MEDIAMTX, Server
from tests.streaming.watching import wait_for
from tests.support.paths import ROOT

GROUPS = {"g": "10", "keyint_min": "10", "sc_threshold": "0"}
X265 = "log-level=none:pools=none:keyint=10:scenecut=0"


class Alarm(Stage[Result, Result]):
    def __init__(self, *frames, kind="alarm"):
        self.frames, self.kind = frames, kind

    def process(self, frame):
        events = [Event(self.kind, time=frame.time, value=frame.value.value)] * (frame.index in self.frames)
        return attrs.evolve(frame.value, events=[*frame.value.events, *events])


def alarms(source, *frames, **settings):
    run = Run(number_reader(), {"a": source}, then=Alarm(*frames), **settings)
    return [event for result in run.in_order for event in result.events], run.ends["a"]


def played(path):
    """The number in each frame, and its time."""
    with av.open(f"file:{path}") as clip:
        frames = list(clip.decode(video=0))
    assert frames[0].key_frame and not any(each.is_corrupt for each in frames)
    bars = [each.to_ndarray(format="gray")[0, each.width // 16 :: each.width // 8] > 127 for each in frames]
    return [int(each @ (1 << np.arange(8))) for each in bars], [each.time for each in frames]


def assert_covers(path, first, last, slack=25):
    """With no frame missing, at the source's pace, and with little more than a key frame asks for."""
    numbers, times = played(path)
    steps = (np.array(numbers) - numbers[0]) % 256
    earlier = (first - numbers[0]) % 256
    count = earlier + (last - first) % 256 + 1
    assert steps[:count].tolist() == list(range(count)) and earlier <= 12 and len(numbers) <= count + slack
    assert times == pytest.approx(steps / 25, abs=0.002)


def slices(path):
    """The coded pictures of H.264 or H.265 in MP4, without the parameter sets that a sender may add."""
    with av.open(f"file:{path}") as video:
        is_hevc, found = video.streams.video[0].codec_context.name == "hevc", []
        for data in map(bytes, video.demux(video=0)):
            while data:
                end = 4 + int.from_bytes(data[:4])
                if (data[4] >> 1 & 63 < 32) if is_hevc else (data[4] & 31 <= 5):
                    found.append(data[4:end])
                data = data[end:]
    return found


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return counting(tmp_path_factory.mktemp("video") / "video.mp4", 250, options=GROUPS)


def test_overlapping_clips_merge_and_hold_the_sources_packets(video, tmp_path):
    events, _ = alarms(Source(video, clips=Clips(tmp_path, before=1, after=1)), 5, 50, 150, 249)
    paths = [Path(each.clip) for each in events]
    assert paths[0] == paths[1] and sorted(tmp_path.iterdir()) == paths[1:]
    assert paths[2].name.startswith("a_00-00-06.000_")
    for path, span in zip(paths[1:], [(0, 75), (125, 175), (224, 249)], strict=True):
        assert_covers(path, *span)
        assert b"".join(slices(path)) in b"".join(slices(video))


FORMS = {
    "pyramid.ts": {"options": GROUPS | {"bf": "5", "b-pyramid": "normal", "b_strategy": "0"}},
    "open.mkv": {"codec": "libx265", "options": {"x265-params": X265 + ":open-gop=1:min-keyint=1"}},
    "bare.h264": {"options": GROUPS},
    "old.avi": {"codec": "mpeg4", "options": GROUPS | {"bf": "2", "sc_threshold": "1000000000"}},
    "web.webm": {"codec": "libvpx-vp9", "options": GROUPS},
    "jpegs.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
}


def test_every_form_of_video(tmp_path):
    clips = Clips(tmp_path / "clips", before=0.5, after=0.5)
    sources = {
        name: Source(counting(tmp_path / name, 80, **form), clips=clips) for name, form in FORMS.items()
    }
    run = Run(number_reader(), sources, then=Alarm(40))
    for name in FORMS:
        assert run.ends[name].error is None
        assert_covers(run.results[name][40].events[0].clip, 28, 52)


def test_sampling_starting_ending_and_looping(video, tmp_path):
    clips = Clips(tmp_path, before=1, after=1)
    (sampled,), _ = alarms(Source(video, fps=1, clips=clips), 100)
    assert_covers(sampled.clip, 50, 125)  # from the frame before, as an event may lie between the two
    (part,), _ = alarms(Source(video, start=4, end=6, clips=clips), 30)
    assert_covers(part.clip, 105, 149)
    with headrace.stream(
        number_reader(), Source(video, end=2, loop=True, clips=clips), then=Alarm(140), **REFERENCE
    ) as laps:
        results = list(itertools.islice(laps, 170))
    assert_covers(results[140].events[0].clip, 15, 49)


def test_a_turned_video_stays_turned(tmp_path):
    path = counting(tmp_path / "turned.mp4", 10, prepare=lambda track: track.set_display_rotation(90))
    (event,), _ = alarms(Source(path, clips=Clips(tmp_path / "clips")), 3)
    with av.open(event.clip) as clip:
        assert next(clip.decode(video=0)).rotation == 90


def test_on_chooses_events_and_no_name_leaves_the_folder(video, tmp_path):
    source = Source(video, end=1, clips=Clips(tmp_path / "clips", on="wanted"))
    names = ["../a", ".._a", "%d:" + "é" * 300]
    run = Run(number_reader(), dict.fromkeys(names, source), then=[Alarm(3), Alarm(3, kind="wanted")])
    ignored, wanted = zip(*(run.results[name][3].events for name in names), strict=True)
    assert {each.clip for each in ignored} == {None}
    assert sorted(Path(each.clip) for each in wanted) == sorted(tmp_path.glob("clips/*"))


def test_the_oldest_clips_make_room_and_other_files_stay(video, tmp_path):
    (own := tmp_path / "holiday.mp4").write_bytes(bytes(50_000))
    os.utime(own, (0, 0))
    clips, paths = Clips(tmp_path, before=0, after=1), []
    for start in range(4):
        paths.append(Path(alarms(Source(video, start=start, end=start + 1, clips=clips), 0)[0][0].clip))
        if start == 0:
            limit = 2.9 * paths[0].stat().st_size
            clips = attrs.evolve(clips, max_gigabytes=limit / 1e9)
    kept = sorted(set(tmp_path.iterdir()) - {own})
    assert (
        own.exists()
        and kept in (paths[-2:], paths[-3:])
        and sum(each.stat().st_size for each in kept) <= limit
    )
    assert_covers(paths[-1], 75, 99)


def test_one_clip_that_outgrows_the_limit_is_cut_short(video, tmp_path):
    limit = video.stat().st_size / 2
    (event,), end = alarms(Source(video, clips=Clips(tmp_path, after=10, max_gigabytes=limit / 1e9)), 0)
    assert (end.state, end.delivered) == ("finished", 250) and Path(event.clip).stat().st_size <= limit
    assert_covers(event.clip, 0, 25, slack=150)


def test_what_cannot_be_recorded_is_said_and_inference_goes_on(video, tmp_path, caplog):
    (tmp_path / "file").touch()
    raw = write(tmp_path / "raw.avi", [numbered(0)] * 5, codec="rawvideo")
    sources = {
        "Not a directory": Source(video, end=1, clips=Clips(tmp_path / "file" / "clips")),
        "MP4 cannot hold its rawvideo": Source(raw, clips=Clips(tmp_path)),
    }
    run = Run(number_reader(), sources, then=Alarm(3))
    for reason, end in run.ends.items():
        assert end.state == "finished" and f": {reason}" in caplog.text


def test_a_disk_that_hangs_does_not_hold_up_results(video, tmp_path, monkeypatch):
    awake, mux = threading.Event(), ClipFile._mux
    monkeypatch.setattr(ClipFile, "_mux", lambda *arguments: (awake.wait(), mux(*arguments)))
    with headrace.stream(
        number_reader(), Source(video, clips=Clips(tmp_path)), then=Alarm(0), **REFERENCE
    ) as results:
        first, *rest = results
        awake.set()
    assert len(rest) == 249
    assert_covers(first.events[0].clip, 0, 125)


PROGRAM = """
import resource, signal, sys, headrace
from tests.stages.clips.test_clips import Alarm, REFERENCE, number_reader

video, folder, mode, most_bytes = sys.argv[1:]
source = headrace.Source(video, mode=mode, clips=headrace.Clips(folder, before=1, after=60))
with headrace.stream(number_reader(), source, then=Alarm(*range(5, 10)), **REFERENCE) as results:
    for result in results:
        if result.frame == 0 and int(most_bytes):
            resource.setrlimit(resource.RLIMIT_FSIZE, (int(most_bytes),) * 2)
        print(result.frame, flush=True)
print(results.statistics().streams["video"].error)
"""


def program(*arguments):
    command = [sys.executable, "-B", "-c", PROGRAM, *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)


def test_a_clip_survives_a_killed_process(video, tmp_path):
    with program(video, tmp_path, "live", 0) as process:
        last = next(frame for frame in map(int, process.stdout) if frame >= 50)
        wait_for(lambda: sum(each.read_bytes().count(b"mdat") for each in tmp_path.iterdir()) >= 3)
        process.send_signal(signal.SIGKILL)
    (path,) = tmp_path.iterdir()
    assert_covers(path, 0, 30, slack=last + 150)


def test_a_full_disk_leaves_a_clip_that_plays(video, tmp_path):
    """A limit on a file's size fails a write halfway, as a full disk does."""
    with program(video, tmp_path, "lossless", video.stat().st_size // 2) as process:
        *frames, error = process.stdout.read().splitlines()
    (path,) = tmp_path.iterdir()
    assert len(frames) == 250 and os.strerror(errno.EFBIG) in error
    assert_covers(path, 0, 25, slack=150)


@pytest.mark.skipif(MEDIAMTX is None, reason=NEEDS_MEDIAMTX)
def test_cameras_in_h264_and_h265(tmp_path):
    videos = {
        "h264": counting(tmp_path / "a.mp4", 256, options=GROUPS | {"bf": "0"}),
        "h265": counting(
            tmp_path / "b.mp4", 256, codec="libx265", options={"x265-params": X265 + ":bframes=0"}
        ),
    }

    class AfterAWhile(Stage[Result, Result]):
        def __init__(self):
            self.events = {}

        def process(self, frame):
            if frame.index < 30 or frame.stream in self.events:
                return frame.value
            return attrs.evolve(
                frame.value,
                events=[
                    self.events.setdefault(
                        frame.stream, Event("alarm", time=frame.time, value=frame.value.value)
                    )
                ],
            )

    told, clips, reached = {}, Clips(tmp_path / "clips", before=1, after=0.6), {}
    with Server(tmp_path, videos) as server:
        sources = {name: Source(server.url(name), clips=clips) for name in videos}
        with headrace.stream(number_reader(), sources, then=AfterAWhile(), **REFERENCE) as results:
            for result in results:
                told |= {each.stream: each for each in result.events}
                reached[result.stream] = result.time
                if len(told) == 2 and all(reached[name] > told[name].time + 0.7 for name in told):
                    break
    for name, event in told.items():
        assert_covers(event.clip, event.value - 25, event.value + 15, slack=100)
        assert b"".join(slices(event.clip)) in b"".join(slices(videos[name]) * 2)
        assert Path(event.clip).name.startswith(f"{name}_20") and event.timestamp is not None
