"""Run lengths against pycocotools, and the heads for masks and keypoints against OpenCV."""

import json

import cv2
import numpy as np
import pytest

import headrace
from headrace import Mask, ModelError, UsageError
from headrace.stages.results.masks import patch_counts
from tests.stages.models.networks import REFERENCE, ULTRALYTICS, answering, blank, everywhere, yolo_table


def shapes():
    random = np.random.default_rng(0)
    yield from (np.full(shape, value) for shape in [(1, 1), (3, 5), (1100, 1000)] for value in (False, True))
    for _ in range(200):
        coarse = random.random(random.integers(1, 8, 2)) < random.random()
        yield np.kron(coarse, np.ones(random.integers(1, 60, 2), bool))


def test_run_lengths_are_those_of_pycocotools():
    coco = pytest.importorskip("pycocotools.mask")
    for pixels in shapes():
        theirs = coco.encode(np.asfortranarray(pixels, np.uint8))
        mask = Mask.from_array(pixels)
        written = json.loads(json.dumps(mask.to_dict()))
        assert written == {"size": theirs["size"], "counts": theirs["counts"].decode()}
        assert mask.area == coco.area(written) == pixels.sum()
        np.testing.assert_array_equal(Mask.from_dict(written).to_array(), pixels, strict=True)


def test_a_patch_is_encoded_as_its_whole_frame_would_be():
    random = np.random.default_rng(1)
    for patch in [np.zeros((0, 0), bool), *shapes()]:
        (top, _), (left, _) = margins = random.integers(0, 2, (2, 2)) * random.integers(1, 40)
        whole = np.pad(patch, margins + [[0, patch.size == 0]] * 2)
        assert patch_counts(patch, (left, top), whole.shape[::-1]) == Mask.from_array(whole).counts


def test_a_mask_has_two_axes():
    with pytest.raises(UsageError, match=r"\(height, width\)"):
        Mask.from_array(np.zeros((2, 2, 1)))


def end_to_end(table):
    """The two boxes of `yolo_table` that survive, as an end-to-end export gives them."""
    rows = np.zeros((1, 300, table.shape[1] - 1))
    rows[0, :2] = np.hstack([[[15, 26, 25, 34, 0.9, 1], [15, 25.5, 25, 34.5, 0.6, 2]], table[[3, 80], 7:]])
    return rows


FORMS = {"by centres": lambda table: table.T[None], "end to end": end_to_end}


@everywhere
@pytest.mark.parametrize("form", FORMS)
def test_masks_are_the_enlarged_sums_of_prototypes_inside_their_boxes(form, backends):
    random = np.random.default_rng(2)
    prototypes, weights = random.normal(size=(5, 16, 16)), random.normal(size=(84, 5))
    outputs = {"output0": FORMS[form](np.hstack([yolo_table(), weights])), "output1": prototypes[None]}
    model = headrace.load(answering(outputs, metadata=ULTRALYTICS | {"task": "segment"}))
    detections = model.predict(blank(320, 160), backends=backends).detections
    assert [each.box for each in detections] == [(75, 50, 125, 90), (75, 47.5, 125, 92.5)]
    for detection, row, rows in zip(detections, (3, 80), (slice(50, 90), slice(48, 93)), strict=True):
        logits = cv2.resize(np.tensordot(weights[row], prototypes, 1), (320, 320))[80:240]
        expected = np.zeros((160, 320), bool)
        expected[rows, 75:125] = logits[rows, 75:125] > 0
        assert 0 < expected[rows, 75:125].mean() < 1
        np.testing.assert_array_equal(detection.mask.to_array(), expected)


@pytest.mark.parametrize("box", [[32, 32, 900, 900], [10.5, 30.5, 0.1, 0.1]], ids=["whole", "between pixels"])
def test_masks_of_extreme_boxes(box):
    table = np.zeros((84, 6))
    table[0] = [*box, 0.9, 1]
    model = headrace.load(answering({"a": np.ones((1, 1, 16, 16)), "b": table.T[None]}), "yolo")
    (detection,) = model.predict(blank(64, 40), **REFERENCE).detections
    assert detection.mask == Mask.from_array(np.full((40, 64), box[2] > 1))


@everywhere
@pytest.mark.parametrize(("form", "length"), [("by centres", 3), ("end to end", 2)])
def test_keypoints_are_mapped_and_kept_inside_the_frame(form, length, backends):
    points = np.zeros((84, 2, 3))
    points[3], points[80] = [[20, 30, 0.25], [-4, 60, 0.7]], [[1, 17, 1], [2, 18, 0]]
    table = np.hstack([yolo_table(), points[..., :length].reshape(84, -1)])
    metadata = ULTRALYTICS | {"task": "pose", "kpt_shape": f"[2, {length}]"}
    model = headrace.load(answering({"output0": FORMS[form](table)}, metadata=metadata))
    expected = np.array([[[40, 28, 0.25], [0, 64, 0.7]], [[2, 2, 1], [4, 4, 0]]])[..., :length]
    detections = model.predict(blank(128, 64), backends=backends).detections
    np.testing.assert_array_equal([each.keypoints for each in detections], expected)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"task": "pose"}, "no usable kpt_shape"),
        ({"task": "pose", "kpt_shape": "[0, 3]"}, "no usable kpt_shape"),
        ({"task": "pose", "kpt_shape": "[17, 3]"}, "does not fit"),
        ({"task": "segment"}, "does not fit"),
    ],
)
def test_a_task_without_its_outputs_is_refused(metadata, message):
    with pytest.raises(ModelError, match=message):
        headrace.load(answering({"output0": yolo_table().T[None]}, metadata=ULTRALYTICS | metadata))
