"""Still frames do not reach the model, and nothing else is lost."""

import cv2
import numpy as np
import pytest

import headrace
from headrace import Motion, Result, Source
from headrace.stages.models.inference import Inference
from tests.stages.models.networks import everywhere
from tests.stages.sources.clips import Run, mirror, write
from tests.streaming.scenes import colour_finder, scene

RATE = 10
SIZE = (640, 360)
NEVER = Motion(refresh=float("inf"))


def room(seed=0):
    patches = np.random.default_rng(seed).uniform(50, 190, (9, 16, 3)).astype(np.float32)
    return cv2.resize(patches, SIZE, interpolation=cv2.INTER_CUBIC)


def filmed(pictures, noise=6.0):
    """With a sensor's noise, and with times."""
    grain = np.random.default_rng(1).normal(0, noise, (SIZE[1] + 64, SIZE[0], 3)).astype(np.float32)
    for number, picture in enumerate(pictures):
        top = number * 13 % 64
        yield (picture + grain[top : top + SIZE[1]]).clip(0, 255).astype(np.uint8), number / RATE


def looks(frames, motion=NEVER, **settings):
    run = Run(mirror((8, 8)), {"s": Source(frames, motion=motion)}, **settings)
    return [each.frame for each in run.results["s"] if not each.still]


def with_figure(picture, left, size=(16, 40), contrast=45):
    shape = np.zeros(picture.shape[:2], np.float32)
    shape[200 : 200 + size[1], : size[0]] = contrast
    return picture - cv2.warpAffine(shape, np.float32([[1, 0, left], [0, 1, 0]]), SIZE)[..., None]


@pytest.mark.parametrize("noise", [0, 15])
def test_noise_is_no_motion(noise):
    assert looks(filmed([room()] * 15, noise)) == [0]


def test_compression_is_no_motion(tmp_path):
    pictures = [picture for picture, _ in filmed([room()] * 25)]
    assert looks(write(tmp_path / "a.mp4", pictures, rate=RATE, options={"crf": "30", "g": "8"})) == [0]


def test_slow_changes_of_light_are_no_motion_but_a_lamp_is():
    dusk = [room() * (1 - 0.005 * number) for number in range(20)]
    assert looks(filmed([*dusk, room() * 0.4])) == [0, 20]


def test_a_clock_is_passed_over_and_hides_nobody():
    pictures = []
    for number in range(60):
        pictures.append(room() if number < 55 else with_figure(room(), 300))
        cv2.putText(
            pictures[-1], f"12:00:{number // RATE:02}.{number % RATE}", (8, 24), 0, 0.7, (255,) * 3, 2
        )
    assert [each for each in looks(filmed(pictures)) if each > 25] == [55]


def test_a_figure_that_takes_a_minute_to_cross_is_followed():
    step = SIZE[0] / 60 / RATE
    seen = looks(filmed(with_figure(room(), 100 + step * number) for number in range(80)))
    assert np.diff([*seen, 80]).max() * step < 8  # half its width


def test_the_model_looks_now_and_then():
    assert looks(filmed([room()] * 12), Motion(refresh=0.5)) == [0, 5, 10]


def test_only_the_roi_counts():
    frames = list(filmed(with_figure(room(), 30 * number) for number in range(5)))
    run = Run(mirror((8, 8)), {"s": Source(frames, motion=True, roi=(0, 0, 640, 180))})
    assert run.field("s", "still") == [False, True, True, True, True]


def walk_and_wait():
    lefts = [*range(4, 24, 2), *[24] * 90, *range(24, 44, 2)]
    return [(scene([(left, 8, 0), (100, 40, 2)]), number / RATE) for number, left in enumerate(lefts)]


@everywhere
def test_still_frames_repeat_the_detections_and_tracks_live_on(backends, monkeypatch):
    model, frames, rows, read = colour_finder(), walk_and_wait(), [], Inference.read

    def counted(self, outputs, transforms):
        rows.extend(transforms)
        return read(self, outputs, transforms)

    full = Run(model, {"s": frames}, track=True).results["s"]
    monkeypatch.setattr(Inference, "read", counted)
    run = Run(model, {"s": Source(frames, motion=True)}, track=True, backends=backends, batch=4)
    results, end = run.results["s"], run.ends["s"]
    assert [each.detections for each in results] == [each.detections for each in full]
    assert {each.track_id for result in results[1:] for each in result.detections} == {1, 2}
    assert len(rows) == sum(not each.still for each in results) < 0.3 * len(frames)
    assert (end.received, end.delivered, end.skipped, end.dropped) == (110, 110, 0, 0)
    assert Result.from_dict(results[45].to_dict()).still and "still" not in results[0].to_dict()


def test_batches_and_neighbours_change_nothing():
    model, frames = colour_finder(), walk_and_wait()[:30]
    alone = Run(model, {"s": Source(frames, motion=True)}, batch=1)
    sources = {"other": Source(frames[::3], motion=True), "s": Source(frames, motion=True), "plain": frames}
    among = Run(model, sources, batch=7)
    assert among.timeless("s") == alone.timeless("s") and not any(among.field("plain", "still"))


def test_a_failure_is_not_repeated():
    calls = []

    def head(outputs, context):
        calls.append(None)
        return 1 // (len(calls) - 1)

    model = headrace.load(mirror((8, 8)).graph, head=head)
    run = Run(model, {"s": Source([scene([])] * 40, motion=True)}, batch=1)
    assert run.numbers("s")[-1] is not None and run.ends["s"].failed < 20
    assert run.ends["s"].failed + run.ends["s"].delivered == 40


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: Source("a.mp4", motion=0.5), "True, or a headrace.Motion"),
        (lambda: Motion(threshold=0), "threshold must be"),
        (lambda: Motion(refresh=-1), "refresh must be"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(headrace.UsageError, match=message):
        make()
