"""One file on many cores gives what one decoder on one thread gives."""

import operator
import random
import threading
import time

import av
import pytest

from headrace import Source
from headrace.stages.sources.worker import parts
from headrace.stages.sources.worker.decoder import Step
from headrace.stages.sources.worker.link import HungUp
from tests.stages.sources.clips import Run, counting, number_reader
from tests.stages.sources.worker.jobs import count_decoding, run_job
from tests.stages.sources.worker.recordings import FRAMES, NAMES, scratched
from tests.stages.sources.worker.test_forms import joined

WITHOUT_A_CLEAN_CUT = {"refresh.mp4", "one-key.mp4"}


@pytest.mark.parametrize("name", NAMES)
def test_the_same_frames_numbers_and_times_in_the_same_order(name, recording, monkeypatch):
    expected = run_job(recording(name))
    with av.open(recording(name)) as container:
        assert "cut-short" in name or "midway" in name or expected.received == len(list(container.decode()))
    decoders = count_decoding(monkeypatch)
    assert run_job(recording(name), cores=6) == expected
    assert (len(set(decoders)) == 1) == (name in WITHOUT_A_CLEAN_CUT)
    # Each decoder has to learn for itself that the times of that one are false.
    assert len(decoders) < 1.25 * expected.received or name == "untimed.mp4", "a lane's work was thrown away"


@pytest.mark.parametrize("name", ["open-hevc.mp4", "edited.mp4"])
@pytest.mark.parametrize("settings", [{"start": 2.3}, {"start": 1.1, "end": 9}, {"resume": 170}, {"fps": 7}])
def test_with_settings(name, settings, recording):
    assert run_job(recording(name), cores=4, **settings) == run_job(recording(name), **settings)


def check_damaged(path, packets):
    """How FFmpeg paints over damage depends on its threads, so only undamaged groups must be equal."""
    spoilt = {(index + reach) // 30 for index in packets for reach in (0, 4)}

    def seen(cores):
        run = run_job(path, cores)
        run.frames = [frame[:2] if round(frame[1] * 25) // 30 in spoilt else frame for frame in run.frames]
        return run

    assert seen(2) == seen(16) == seen(1)


@pytest.mark.parametrize("name", ["open.mp4", "open-hevc.mp4"])
@pytest.mark.parametrize(
    "packets", [{90: 0.0}, {90: 0.5}, {89: 0.0, 91: 0.3}, {180: 0.5, 270: 0.0}, {297: 0.0}], ids=str
)
def test_damage_at_and_around_a_cut(name, packets, recording, tmp_path):
    check_damaged(scratched(tmp_path / name, recording(name), packets), packets)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100))
def test_damage_anywhere(seed, recording, tmp_path):
    draw = random.Random(seed)
    name = draw.choice(["closed.mp4", "closed.mkv", "open.mp4", "camera.mp4", "open-hevc.mp4"])
    packets = {draw.randrange(1, FRAMES): draw.choice([0, 0.5]) for _ in range(4)}
    check_damaged(scratched(tmp_path / name, recording(name), packets), packets)


def test_lanes_run_ahead_only_as_far_as_memory_allows_and_stop_with_the_job(tmp_path, monkeypatch):
    frames_allowed, cores = 200, 4
    monkeypatch.setattr(parts, "_BYTES_FOR_EACH_CORE", frames_allowed * 64 * 48 * 3 // 2 // cores)
    path, decoders = counting(tmp_path / "long.mp4", 2000, options={"g": "70"}), count_decoding(monkeypatch)
    threads, leads = threading.active_count(), []

    def stall(index):
        if index % 200 == 0:
            time.sleep(0.05)
            leads.append(len(decoders) - index * 1.1)  # two lanes decode each cut
        if index == 1000:
            raise HungUp

    with pytest.raises(HungUp):
        run_job(path, cores, stall)
    assert 20 < max(leads) <= frames_allowed + 10 and threading.active_count() == threads


def test_through_a_pipeline(tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.stages.sources.pool.workers.usable_cores", lambda: 8)
    halves = [
        counting(tmp_path / f"{first}.ts", 300, first, size, options={"g": "40"})
        for first, size in [(0, (64, 48)), (300, (128, 96))]
    ]
    source = Source(joined(tmp_path / "long.ts", *halves), start=1, end=23)
    run = Run(number_reader(), {"a": source}, batch=16)
    assert run.numbers("a") == [number % 256 for number in range(25, 575)]
    assert run.field("a", "frame") == list(range(550))


def test_reading_ahead_keeps_the_order_and_holds_at_most_a_part(monkeypatch):
    monkeypatch.setattr(parts, "_MOST_PART_BYTES", 30)
    unread = iter(steps := [Step(av.Packet(bytes(10)), number) for number in range(20)])
    ahead = parts.ReadAhead(unread)
    assert list(ahead.between(iter("frames"))) == list("frames")
    assert operator.length_hint(unread) == 17
    assert list(ahead) == steps
