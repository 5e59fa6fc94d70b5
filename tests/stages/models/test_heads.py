"""Each built-in head on set outputs, with answers worked out by hand or by OpenCV."""

import cv2
import numpy as np
import pytest
from onnx import helper

import headrace
from headrace import ModelError, UsageError
from tests.stages.models.networks import (
    REFERENCE,
    ULTRALYTICS,
    answering,
    blank,
    colour_classifier,
    everywhere,
    found,
    onnx_model,
    yolo_table,
)

PETS = ["cat", "dog", "bird"]


def yolox_output():
    """For an input of 96x64: grids of 12x8, 6x4 and 3x2 cells."""
    rows = np.zeros((1, 126, 8))
    rows[0, 2 * 12 + 3] = [0.5, 0.5, np.log(2), np.log(3), 0.9, 0.1, 0.8, 0.2]
    rows[0, 2 * 12 + 4] = [-0.4, 0.5, np.log(2), np.log(3), 0.8, 0.1, 0.8, 0.2]  # the same dog again
    rows[0, 96 + 1 * 6 + 4] = [0, 0.25, 0, 0, 1, 0.95, 0, 0]
    rows[0, 120 + 2] = [0.75, 0.5, 0, 0, 0.5, 0, 0, 0.7]  # reaches past the right edge
    rows[0, 7 * 12] = [0.5, 0.5, 0, 0, 1, 1, 0, 0]  # in the padding
    rows[0, 5] = [0, 0, 0, 0, 0.4, 0.7, 0, 0]  # below the threshold
    return answering({"output": rows}, (96, 64))


YOLO_BOXES = [(30, 20, 50, 36), (30, 19, 50, 37)]  # in a frame of 128x64, which lies 16 pixels down


@everywhere
def test_yolox(backends):
    model = headrace.load(yolox_output(), "yolox", labels=PETS)
    assert found(model.predict(blank(192, 96), backends=backends)) == [
        ("cat", 0.95, (112, 24, 144, 56)),
        ("dog", 0.72, (40, 16, 72, 64)),
        ("bird", 0.35, (144, 0, 192, 64)),
    ]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"score": 0.8}, ["cat"]),
        ({"iou": 0.95}, ["cat", "dog", "dog", "bird"]),
        ({"max_detections": 2}, ["cat", "dog"]),
        ({"classes": ["bird", "dog"]}, ["dog", "bird"]),
        ({"classes": "bird", "max_detections": 1}, ["bird"]),
        ({"labels": None, "classes": [1]}, ["1"]),
    ],
)
def test_overrides_change_what_is_kept(overrides, expected):
    model = headrace.load(yolox_output(), "yolox", **{"labels": PETS, **overrides})
    assert [each.label for each in model.predict(blank(192, 96), **REFERENCE).detections] == expected


@everywhere
def test_an_ultralytics_export_needs_no_settings(backends):
    model = headrace.load(answering({"output0": yolo_table().T[None]}, metadata=ULTRALYTICS))
    assert model.preset == "yolo"
    expected = [("dog", 0.9, YOLO_BOXES[0]), ("bird's nest", 0.6, YOLO_BOXES[1])]
    assert found(model.predict(blank(128, 64), backends=backends)) == expected


def test_ultralytics_tflite_boxes_are_fractions():
    table = yolo_table() / [64, 64, 64, 64, 1, 1, 1]
    model = headrace.load(answering({"out": table.T[None]}, metadata={"format": "tflite"}), "yolo")
    assert [each.box for each in model.predict(blank(128, 64), **REFERENCE).detections] == YOLO_BOXES


def test_yolov5_has_objectness():
    table = np.pad(np.insert(yolo_table(), 4, 0.5, axis=1), [(0, 2 * 84), (0, 0)])
    model = headrace.load(answering({"out": table[None]}, metadata={"stride": "32", "names": str(PETS)}))
    expected = [("dog", 0.45, YOLO_BOXES[0]), ("bird", 0.3, YOLO_BOXES[1])]
    assert found(model.predict(blank(128, 64), **REFERENCE)) == expected


@everywhere
def test_an_end_to_end_export_is_not_suppressed_again(backends):
    rows = np.zeros((1, 300, 6))
    rows[0, :4] = [
        [15, 26, 25, 34, 0.5, 1],
        [15, 26, 25, 34, 0.7, 1],
        [1, 20, 9, 30, 0.9, 2],
        [np.nan, 20, 9, 30, 1, 1],
    ]
    model = headrace.load(answering({"output0": rows}, metadata=ULTRALYTICS), classes=["dog"])
    expected = [("dog", 0.7, YOLO_BOXES[0]), ("dog", 0.5, YOLO_BOXES[0])]
    assert found(model.predict(blank(128, 64), backends=backends)) == expected


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("where", ["reference", "opencl", "a user's head"])
def test_suppression_matches_opencv(seed, where):
    random = np.random.default_rng(seed)
    centres, sizes = random.uniform(100, 540, (400, 2)), random.uniform(40, 190, (400, 2))
    scores = random.uniform(0, 1, (400, 3)).astype(np.float32)
    table = np.hstack([centres, sizes, scores])
    boxes = np.hstack([centres - sizes / 2, sizes])
    found = headrace.Candidates(
        np.hstack([boxes[:, :2], centres + sizes / 2]), scores.max(1), scores.argmax(1)
    )
    reading = {"head": lambda outputs, context: found} if where == "a user's head" else {"preset": "yolo"}
    model = headrace.load(answering({"out": table.T[None]}, (640, 640)), iou=0.3, score=0.5, **reading)
    kept = cv2.dnn.NMSBoxesBatched(boxes, scores.max(1), scores.argmax(1).astype(np.int32), 0.5, 0.3)
    backends = ["opencl" if where == "opencl" else "reference"]
    detections = model.predict(blank(640, 640), backends=backends, precision="fp32").detections
    assert 30 < len(kept) < 300
    assert [each.class_id for each in detections] == scores.argmax(1)[kept].tolist()
    np.testing.assert_allclose([each.box[:2] for each in detections], boxes[kept, :2], atol=0.01)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"task": "depth"}, "'depth'"),
        ({"task": "pose"}, "kpt_shape"),
    ],
)
def test_yolo_refuses_by_name_what_it_cannot_read(metadata, message):
    with pytest.raises(ModelError, match=message):
        headrace.load(answering({"output0": np.zeros((1, 8, 84))}, metadata=ULTRALYTICS | metadata))


@everywhere
def test_a_classifier_gives_probabilities_best_first(backends):
    model = headrace.load(colour_classifier(), "imagenet", labels=["red", "green", "blue"])
    result = model.predict(blank(40, 30, (120, 124, 100)), backends=backends)
    logits = 10 * (np.array([120, 124, 100]) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert [each.label for each in result.classifications] == ["green", "blue", "red"]
    expected = np.exp(logits[[1, 2, 0]]) / np.exp(logits).sum()
    np.testing.assert_allclose([each.score for each in result.classifications], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("last_op", "overrides", "expected"),
    [
        ("Softmax", {}, [(6, 0.6327), (5, 0.2328), (4, 0.0856), (3, 0.0315), (2, 0.0116)]),
        ("LogSoftmax", {"max_detections": 1}, [(6, 0.6327)]),
        ("Identity", {"score": 0.2}, [(6, 0.6327), (5, 0.2328)]),
        ("Identity", {"classes": [0, 5]}, [(5, 0.2328), (0, 0.0016)]),
        ("Sigmoid", {"classes": [0]}, [(0, 0.5)]),
    ],
)
def test_probabilities_are_not_made_twice(last_op, overrides, expected):
    model = headrace.load(answering({"out": [np.arange(7)]}, last_op=last_op), "imagenet", **overrides)
    best = model.predict(blank(8, 8), **REFERENCE).classifications
    assert [(each.class_id, round(each.score, 4)) for each in best] == expected


def test_an_ultralytics_classifier_is_fed_without_imagenet_statistics():
    model = headrace.load(colour_classifier(ULTRALYTICS | {"task": "classify"}))
    best = model.predict(blank(40, 30, (0, 51, 0)), **REFERENCE).classifications[0]
    assert (best.label, best.score) == ("dog", pytest.approx(np.exp(2) / (np.exp(2) + 2), abs=1e-5))


SSD = {
    "boxes": [[[0.1, 0.2, 0.5, 0.9], [0, 0, 1, 1], [0, 0, 1, 1]]],
    "classes": [[2, 1, 0]],
    "scores": [[0.8, 0.3, 0.99]],
    "count": [2],
}


@pytest.mark.parametrize(
    ("outputs", "backends"),
    [
        (dict(zip("abcd", SSD.values(), strict=True)), ["opencl"]),
        (
            dict(zip("abcd", map(SSD.get, ["scores", "boxes", "count", "classes"]), strict=True)),
            ["reference"],
        ),
        ({name: SSD[name] for name in ["boxes", "scores", "classes", "count"]}, ["reference"]),
    ],
    ids=["tensorflow 1", "tensorflow 2", "named"],
)
def test_ssd(outputs, backends):
    model = headrace.load(answering(outputs, (48, 32)), "ssd", labels=PETS)
    assert found(model.predict(blank(200, 100), backends=backends)) == [("bird", 0.8, (40, 10, 180, 50))]


@everywhere
def test_detr(backends):
    logits = np.log([[[0.05, 0.8, 0.15], [0.04, 0.01, 0.95]]])
    outputs = {"pred_boxes": [[[0.5, 0.25, 0.2, 0.1], [0.5, 0.5, 1, 1]]], "logits": logits}
    model = headrace.load(answering(outputs, (48, 32)), "detr", labels=["cat", "dog"])
    assert found(model.predict(blank(200, 100), backends=backends)) == [("dog", 0.8, (80, 20, 120, 30))]


@pytest.mark.parametrize(
    ("shape", "fit", "backends"),
    [([1, 3, 20, 40], "stretch", ["opencl"]), ([1, 40, 40, 3], "letterbox", ["reference"])],
)
def test_segment_gives_each_pixel_its_class(shape, fit, backends):
    network = onnx_model([helper.make_node("Relu", ["images"], ["scores"])], shape, ["scores"])
    picture = blank(80, 40, (255, 0, 0))
    picture[10:30, 40:] = (0, 0, 255)
    result = headrace.load(network, "segment", labels=["red", "green", "blue"], fit=fit).predict(
        picture, backends=backends
    )
    assert [(each.label, each.score) for each in result.classifications] == [("red", 0.75), ("blue", 0.25)]
    np.testing.assert_array_equal(result.segmentation.to_frame(80, 40), picture.argmax(2))


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (helper.make_node("ArgMax", ["images"], ["out"], axis=1, keepdims=0), [0, 0, 2, 2]),
        (helper.make_node("ReduceMean", ["images"], ["out"], axes=[1]), [0, 0, 1, 1]),
    ],
    ids=["class ids", "one logit"],
)
def test_segment_reads_other_forms(node, expected):
    network = onnx_model([node], [1, 3, 2, 4], ["out"])
    picture = blank(4, 2, (90, 0, 0))
    picture[:, 2:] = (200, 200, 255)
    result = headrace.load(network, "segment").predict(picture, **REFERENCE)
    assert result.segmentation.class_ids.tolist() == [expected] * 2


NETWORKS = {
    "imagenet": colour_classifier,
    "yolo": lambda: answering({"output0": yolo_table().T[None]}),
    "yolox": yolox_output,
    "ssd": lambda: answering(SSD),
    "detr": lambda: answering({"a": np.zeros((1, 5, 4)), "b": np.zeros((1, 5, 4))}),
    "segment": lambda: answering({"out": np.zeros((1, 3, 16, 16))}),
}


@pytest.mark.parametrize("right", NETWORKS)
def test_a_wrong_or_missing_preset_is_refused_and_the_right_one_named(right):
    for wrong in NETWORKS.keys() - {right}:
        with pytest.raises(ModelError, match=f"'{wrong}' does not fit.*which fit the preset '{right}'\\."):
            headrace.load(NETWORKS[right](), wrong)
    with pytest.raises(UsageError, match=f"name a preset.*which fit the preset '{right}'\\."):
        headrace.load(NETWORKS[right]())


@pytest.mark.parametrize("preset", ["imagenet", "yolo", "yolox", "detr", "segment"])
def test_labels_of_the_wrong_count_are_refused(preset):
    with pytest.raises(UsageError, match="has 3 classes, and there are 2 labels"):
        headrace.load(NETWORKS[preset](), preset, labels=["cat", "dog"])


def test_an_end_to_end_exports_labels_are_counted_by_its_metadata():
    with pytest.raises(UsageError, match="has 3 classes, and there are 2 labels"):
        headrace.load(answering({"out": np.zeros((1, 300, 6))}, metadata=ULTRALYTICS), labels=PETS[:2])


def test_ssd_labels_are_counted_where_the_file_states_its_classes_and_else_on_use():
    with pytest.raises(UsageError, match="has 90 classes, and there are 3 labels"):
        headrace.load(answering(SSD, metadata={"class_count": "90"}), "ssd", labels=PETS)
    with pytest.raises(UsageError, match="gave class 2, and there are only 2 labels"):
        headrace.load(answering(SSD), "ssd", labels=PETS[:2]).predict(blank(8, 8), **REFERENCE)
