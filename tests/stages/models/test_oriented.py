"""Oriented boxes, against OpenCV's geometry and the definition of ProbIoU."""

import io
import json
import pickle

import cv2
import numpy as np
import pytest
from PIL import Image

import headrace
from tests.stages.models.networks import REFERENCE, ULTRALYTICS, answering, blank, everywhere

OBB = ULTRALYTICS | {"task": "obb"}
# Two crossed bars have one upright box, yet both stay. The third is the first again, a little turned.
BARS = [
    (32, 32, 40, 6, 0, 0.9, 0, np.pi / 4),
    (32, 32, 40, 6, 0, 0.8, 0, -np.pi / 4),
    (32, 32, 40, 6, 0, 0.7, 0, 0.8),
]


def oriented(rows, size=(64, 64), **overrides):
    table = np.vstack([rows, np.zeros((84, 8))])
    return headrace.load(answering({"output0": table.T[None]}, size, OBB), **overrides)


def opencv_corners(x, y, width, height, angle):
    return cv2.boxPoints(((x, y), (width, height), np.degrees(angle)))[[3, 2, 1, 0]]


@everywhere
def test_corners_come_in_frame_pixels_and_crossed_boxes_both_stay(backends):
    rows = [*BARS, (np.nan, 32, 9, 9, 1, 0, 0, 0), (32, 32, 9, 9, 1, 0, 0, np.inf)]
    found = oriented(rows).predict(blank(128, 64), backends=backends, precision="fp32").detections
    assert [(each.label, each.score) for each in found] == [("dog", 0.9), ("dog", 0.8)]
    for each, angle in zip(found, (np.pi / 4, -np.pi / 4), strict=True):
        corners = opencv_corners(64, 32, 80, 12, angle)
        np.testing.assert_allclose(each.corners, corners, atol=0.01)
        np.testing.assert_allclose(each.box, (corners[:, 0].min(), 0, corners[:, 0].max(), 64), atol=0.01)


def probiou(a, b):
    def covariance(box):
        return np.cov(opencv_corners(*box).T, bias=True) / 3

    mean, step = (covariance(a) + covariance(b)) / 2, a[:2] - b[:2]
    ratio = np.linalg.det(mean) / np.sqrt(np.linalg.det(covariance(a)) * np.linalg.det(covariance(b)))
    return 1 - np.sqrt(1 - np.exp(-step @ np.linalg.solve(mean, step) / 8 - np.log(ratio) / 2))


def test_suppression_in_a_batch_follows_the_definition():
    random = np.random.default_rng(0)
    boxes = random.uniform((60, 60, 10, 10, -1), (260, 260, 70, 40, 2), (150, 5))
    ids, scores = random.integers(3, size=150), np.linspace(0.99, 0.3, 150)
    kept = [
        i for i in range(150) if all(probiou(boxes[i], boxes[j]) < 0.4 for j in range(i) if ids[i] == ids[j])
    ]
    assert 30 < len(kept) < 120
    rows = np.hstack([boxes[:, :4], np.eye(3)[ids] * scores[:, None], boxes[:, 4:]])
    model = oriented(random.permutation(rows), (320, 320), iou=0.4)
    with headrace.stream(model, headrace.Source([blank(320, 320)] * 4), batch=4, **REFERENCE) as results:
        found = [[each.corners for each in result.detections] for result in results]
    np.testing.assert_allclose(found, [[opencv_corners(*boxes[i]) for i in kept]] * 4, atol=0.01)


def test_an_end_to_end_export_is_not_suppressed():
    rows = np.zeros((1, 300, 7))
    rows[0, :2] = 32, 32, 20, 10, 0.9, 1, 0
    found = headrace.load(answering({"output0": rows}, metadata=OBB)).predict(blank(64, 64), **REFERENCE)
    assert [each.corners for each in found.detections] == [((42, 37), (42, 27), (22, 27), (22, 37))] * 2


def test_a_frame_may_have_none():
    assert oriented(BARS, score=0.95).predict(blank(64, 64), **REFERENCE).detections == ()


def test_corners_last_through_tracking_json_and_pickling():
    with headrace.stream(
        oriented(BARS[:1]), headrace.Source([blank(64, 64)] * 3), track=True, **REFERENCE
    ) as run:
        *_, result = run
    data = json.loads(json.dumps(result.to_dict()))
    np.testing.assert_allclose(
        data["detections"][0]["corners"], opencv_corners(32, 32, 40, 6, np.pi / 4), atol=0.01
    )
    assert result.detections[0].track_id == 1
    assert headrace.Result.from_dict(data) == result == pickle.loads(pickle.dumps(result))


def test_an_upright_box_has_no_corners():
    upright = headrace.Detection("cat", 0, 0.5, (0, 0, 1, 1))
    assert upright.corners is None
    assert "corners" not in upright.to_dict()


def test_the_turned_outline_is_drawn():
    result = oriented(BARS[:1]).predict(blank(640, 640), images=True, **REFERENCE)
    drawn = np.array(Image.open(io.BytesIO(result.jpeg(annotate=True)))).max(2) > 100
    corners, (left, _, _, bottom) = np.array(result.detections[0].corners), result.detections[0].box
    for x, y in ((corners + np.roll(corners, 1, 0)) / 2).round().astype(int):
        assert drawn[y, x]
    assert not drawn[round(bottom) - 5 : round(bottom) + 5, round(left) - 5 : round(left) + 5].any()


def test_supervision_draws_them_as_oriented():
    supervision = pytest.importorskip("supervision")
    detections = oriented(BARS[:1]).predict(blank(64, 64), **REFERENCE).to_supervision()
    drawn = supervision.OrientedBoxAnnotator().annotate(blank(64, 64), detections).any(2)
    assert (drawn[46, 46], drawn[46, 18]) == (True, False)
