"""With `fps`, or to resume, frames that nothing wanted depends on are counted but not decoded."""

import math

import pytest

from tests.stages.sources.worker.jobs import count_decoding, run_job
from tests.stages.sources.worker.recordings import FRAMES, NAMES, scratched


def sampled(frames, fps):
    """The first of each interval."""
    return list({math.floor((frame[1] + 0.002) * fps): frame for frame in reversed(frames)}.values())[::-1]


@pytest.mark.parametrize("name", NAMES)
def test_sampled_frames_and_the_account_are_those_of_decoding_everything(name, recording):
    for settings in ({}, {"start": 2.3, "end": 10}):
        whole = run_job(recording(name), **settings)
        for fps, cores in (0.3, 1), (25 / 29, 2), (4, 1):
            thinned = run_job(recording(name), cores, fps=fps, **settings)
            assert thinned.frames == sampled(whole.frames, fps) and set(thinned.lost) <= set(whole.lost)
            assert (thinned.received, thinned.damaged, thinned.error) == (
                whole.received,
                whole.damaged,
                whole.error,
            )


@pytest.mark.parametrize(
    ("name", "fps", "most"),
    [
        ("closed.mp4", 25 / 30, 10),  # key frames alone
        ("open.mp4", 25 / 30, 20),
        ("vp9.webm", 25 / 30, 10),
        ("closed.mp4", 5, 190),  # B-frames that nothing refers to
        ("open-hevc.mp4", 5, 190),
        ("one-key.mp4", 1, 160),
        ("closed.ts", 0.2, 90),  # the last group in full
        ("camera.avi", 0.2, 90),
        ("mjpeg.avi", 1, 14),
    ],
)
def test_little_is_decoded(name, fps, most, recording, monkeypatch):
    decoders = count_decoding(monkeypatch)
    assert run_job(recording(name), fps=fps).received == FRAMES and len(decoders) <= most


@pytest.mark.parametrize("name", ["closed.mp4", "open.ts", "open-hevc.mp4"])
@pytest.mark.parametrize("resume", [179, 200])
def test_a_job_resumes_without_decoding_what_was_sent(name, resume, recording, monkeypatch):
    whole, decoders = run_job(recording(name)), count_decoding(monkeypatch)
    assert run_job(recording(name), resume=resume, is_undamaged=True).frames == whole.frames[resume:]
    assert len(decoders) <= FRAMES - resume + 35


def test_a_wanted_frame_that_is_damaged_fails_and_the_others_keep_their_numbers(recording, tmp_path):
    whole = run_job(recording("camera.mp4"), fps=25 / 30)
    thinned = run_job(scratched(tmp_path / "a.mp4", recording("camera.mp4"), {60: 0.0}), fps=25 / 30)
    assert thinned.frames == [frame for frame in whole.frames if frame[0] != 60]
    assert (thinned.lost, thinned.received, thinned.damaged) == ([60], FRAMES, 1)
