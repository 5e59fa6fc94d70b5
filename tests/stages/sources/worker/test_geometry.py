"""Pixels that are not square: the model sees the scene as it is shown, and boxes are in stored pixels."""

from fractions import Fraction

import av
import numpy as np
import pytest

import headrace
from tests.stages.sources.clips import Run, echo, write
from tests.stages.sources.worker.test_forms import joined

WHITE = np.full((64, 64, 3), 255, np.uint8)


def shaped(aspect, degrees=0):
    def prepare(track):
        track.codec_context.sample_aspect_ratio = Fraction(aspect)
        track.set_display_rotation(degrees)

    return {"prepare": prepare}


def filled(outputs, context):
    """The width and height of what is white in the model's input."""
    is_white = outputs["seen"][0, 0] > 0.5
    return int(is_white.any(0).sum()), int(is_white.any(1).sum())


def measurer(fit="letterbox"):
    return headrace.load(echo([1, 3, 64, 64]), head=filled, fit=fit, pad=0)


def bright_box(outputs, context):
    rows, columns = np.nonzero(outputs["seen"][0, 0] > 0.5)
    box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    return headrace.Candidates(np.array([box], np.float32), np.ones((1, 1), np.float32))


@pytest.fixture(scope="module")
def square(tmp_path_factory):
    """A square of the scene, 16 pixels wide and 32 high as it is stored."""
    picture = np.zeros_like(WHITE)
    picture[16:48, 24:40] = 255
    return write(tmp_path_factory.mktemp("square") / "square.mp4", [picture] * 2, **shaped(2))


def test_a_letterbox_holds_the_scene_as_it_is_shown(tmp_path):
    def clip(name, *geometry, **settings):
        return write(tmp_path / name, [WHITE] * 6, **shaped(*geometry), **settings)

    wide, tall = (64, 32), (32, 64)
    expected = {
        clip("wide.mp4", 2): [wide] * 6,
        clip("wide.h264", 2): [wide] * 6,
        clip("tall.mkv", "1/2"): [tall] * 6,
        clip("container.mov", 2, codec="png", pix_fmt="rgb24"): [wide] * 6,
        clip("turned.mp4", 2, 90): [tall] * 6,
        clip("absurd.mp4", 200): [(64, 64)] * 6,
        joined(tmp_path / "changes.ts", clip("a.ts", 2), clip("b.ts", "1/2")): [wide] * 6 + [tall] * 6,
    }
    run = Run(measurer(), {path.name: path for path in expected}, batch=4)
    for path, sizes in expected.items():
        assert run.numbers(path.name) == sizes, path.name
        assert measurer().predict(path, backends=["reference"]).value == sizes[0]
        assert {(result.width, result.height) for result in run.results[path.name]} == {(64, 64)}


@pytest.mark.parametrize(
    ("fit", "roi", "size"),
    [("crop", None, (32, 32)), ("stretch", None, (16, 32)), ("letterbox", (16, 0, 48, 64), (32, 32))],
)
def test_other_fits_and_a_roi(fit, roi, size, square):
    assert Run(measurer(fit), [headrace.Source(square, roi=roi)]).numbers("square") == [size] * 2


def test_boxes_crops_and_the_annotated_video(square, tmp_path):
    finder = headrace.load(echo([1, 3, 64, 64]), head=bright_box, fit="letterbox", pad=0, labels=["square"])
    run = Run(finder, [square], then=headrace.Crops(measurer()), images=True)
    with headrace.VideoWriter(tmp_path) as videos:
        for result in run.in_order:
            (found,) = result.detections
            assert (found.box, found.value, result.image.shape) == ((24, 16, 40, 48), (64, 64), (64, 64, 3))
            path = videos.write(result)
    with av.open(path) as container:
        frame = next(container.decode(video=0)).to_ndarray(format="rgb24").astype(int)
        assert frame.shape == (64, 128, 3) and container.streams.video[0].sample_aspect_ratio in (None, 0, 1)
    outline = np.flatnonzero(frame[40, :, 2] - frame[40, :, 0] > 80)
    assert (outline.min(), outline.max()) == pytest.approx((48, 80), abs=1)
