"""`load`, its overrides, users' own heads, and `predict`."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import headrace
from headrace import Candidates, ModelError, SourceError, UsageError
from headrace.graph.tensor import Quantization, TensorType
from headrace.graph.writer import GraphWriter
from tests.stages.models.networks import REFERENCE, blank, colour_classifier, echo, found, onnx_model

PHOTO = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)
SAME_SIZE = [1, 12, 20, 3]


def seen(network, preset="raw", picture=PHOTO, **overrides):
    model = headrace.load(network, preset, outputs=["seen"], **overrides)
    return model.predict(picture, **REFERENCE).outputs["seen"]


def quantised_echo(dtype, scale, zero_point):
    writer = GraphWriter()
    images = writer.input("images", TensorType(SAME_SIZE, dtype, Quantization(scale, zero_point)))
    return writer.finish({"seen": writer.cast(images, np.int32)})


@pytest.mark.parametrize("backends", [["opencl"], ["reference"]])
def test_raw_is_rgb_over_255_stretched(backends):
    network = onnx_model([helper.make_node("Relu", ["images"], ["seen"])], [1, 3, 9, 33], ["seen"])
    result = headrace.load(network, "raw").predict(PHOTO, backends=backends)
    expected = cv2.resize(PHOTO.astype(np.float32), (33, 9)).transpose(2, 0, 1)[None] / 255
    np.testing.assert_allclose(result.outputs["seen"], expected, atol=1e-5, strict=True)
    assert (result.width, result.height, result.frame, result.timestamp) == (20, 12, 0, None)


def test_overrides_replace_single_fields_of_a_preset():
    expected = np.full((1, 20, 20, 3), 114.0)
    expected[0, :12] = PHOTO[..., ::-1]
    np.testing.assert_allclose(seen(echo([1, 20, 20, 3]), "yolox"), expected, atol=1e-3)

    expected[:], expected[0, 4:16] = (1, 2, 3), PHOTO
    overrides = {
        "channels": "RGB",
        "align": "centre",
        "pad": (1, 2, 3),
        "mean": 100,
        "std": np.array([1, 2, 4]),
    }
    np.testing.assert_allclose(
        seen(echo([1, 20, 20, 3]), "yolox", **overrides), (expected - 100) / [1, 2, 4], atol=1e-3
    )


def test_a_presets_statistics_follow_their_colours():
    flipped = seen(echo(SAME_SIZE), "imagenet", channels="bgr")
    np.testing.assert_allclose(flipped[..., ::-1], seen(echo(SAME_SIZE), "imagenet"), atol=1e-5)


def test_a_single_channel_is_grey():
    expected = cv2.cvtColor(PHOTO.astype(np.float32), cv2.COLOR_RGB2GRAY).round() / 255
    np.testing.assert_allclose(seen(echo([1, 12, 20])), expected[None], atol=1e-5)


def test_integer_inputs_take_pixels_unless_told_otherwise():
    np.testing.assert_array_equal(seen(echo(SAME_SIZE, TensorProto.UINT8), "imagenet"), PHOTO[None])
    np.testing.assert_array_equal(seen(quantised_echo(np.int8, 0.02, -14), "imagenet"), PHOTO[None] - 128.0)
    told = seen(quantised_echo(np.int8, 0.01, -14), mean=100, std=50)
    np.testing.assert_array_equal(told, ((PHOTO[None] - 100.0) * 2 - 14).clip(-128, 127))


@pytest.mark.parametrize(
    ("shape", "preset", "size", "expected"),
    [
        (["n", 3, "h", "w"], "imagenet", None, (224, 224)),
        (["n", "c", "h", "w"], "raw", 24, (24, 24)),
        (["n", "h", "w", 3], "raw", (48, 16), (48, 16)),
        (["n", 3, 32, "w"], "raw", (96, 32), (96, 32)),
    ],
)
def test_open_sizes_are_fixed_at_load(shape, preset, size, expected):
    assert headrace.load(echo(shape), preset, size=size, outputs="seen").input_size == expected


def test_an_ultralytics_export_with_open_sizes_gets_the_size_it_was_made_for():
    metadata = {"task": "detect", "names": "{0: 'a'}", "imgsz": "[32, 96]"}
    assert headrace.load(echo(["n", 3, "h", "w"], metadata=metadata), outputs="seen").input_size == (96, 32)


def test_outputs_gives_inner_tensors_with_the_presets_feeding():
    model = headrace.load(colour_classifier(), "imagenet", outputs=["means"])
    result = model.predict(blank(9, 9, (255, 0, 0)), **REFERENCE)
    np.testing.assert_allclose(
        result.outputs["means"], [[0.515 / 0.229, -0.456 / 0.224, -0.406 / 0.225]], rtol=1e-5
    )
    assert result.classifications == ()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"preset": "yolov8"}, "no preset 'yolov8'. Choose one of imagenet"),
        ({"preset": ""}, "no preset ''"),
        ({"size": 0}, "size must be a side .* not 0"),
        ({"size": (1, 2, 3)}, "width, height"),
        ({"size": 10**6}, "from 1 to 8192"),
        ({"size": 32}, r"fixed at \(16, 16\)"),
        ({"channels": "yuv"}, "'rgb', 'bgr', 'grey'"),
        ({"mean": (0.485, 0.456, 0.406)}, "Multiply it by 255: 123.675, 116.28, 103.53"),
        ({"mean": (1, 2)}, "one number or three"),
        ({"std": 0}, "above 0"),
        ({"pad": 256}, "from 0 to 255"),
        ({"fit": "cover"}, "'stretch', 'letterbox', 'crop'"),
        ({"align": 3}, "'center', 'top-left'"),
        ({"score": 50}, "from 0 to 1"),
        ({"score": float("nan")}, "from 0 to 1"),
        ({"iou": "0.5"}, "from 0 to 1"),
        ({"iou": 0.5}, "iou has no effect here, as a classifier has no boxes"),
        ({"preset": "raw", "score": 0.5}, "score has no effect"),
        ({"max_detections": 2.5}, "whole number"),
        ({"max_detections": True}, "whole number"),
        (
            {"labels": ["red", "green", "blue"], "classes": ["Gren"]},
            "no class 'Gren'. Its nearest label is 'green'",
        ),
        ({"classes": ["red"]}, "has no labels"),
        ({"classes": [3]}, "class 3. The model has 0 to 2"),
        ({"classes": []}, "classes is empty"),
        ({"labels": {"a", "b", "c"}}, "in the order of the classes"),
        ({"labels": "no such file.txt"}, "Cannot read the labels in no such file.txt: No such file"),
        ({"head": "yolo"}, "Give a function"),
        ({"outputs": []}, "list of tensor names"),
    ],
)
def test_a_bad_override_is_refused(overrides, message):
    with pytest.raises(UsageError, match=message):
        headrace.load(colour_classifier(), **{"preset": "imagenet", **overrides})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (echo([1, 10]), "is not a picture"),
        (echo([1, 3, 8, 8], TensorProto.INT64), "is not a picture"),
        (echo([1, "tokens"]), "is not a picture and leaves its size open"),
        (echo([4, 3, 8, 8]), "fixed at 4 pictures"),
        (echo([1, 3, "h", "w"]), r"\[1, 3, \?, \?\] leaves its size open. Give size"),
        (echo([1, 3, 8, 8], metadata={"names": "{1: 'a'"}), "class names .* are damaged"),
        ("resnet19", "nor a name in the zoo .resnet18"),
        ("missing.onnx", "does not exist"),
    ],
)
def test_a_model_that_cannot_be_fed_is_refused(source, message):
    with pytest.raises((ModelError, UsageError), match=message):
        headrace.load(source, "raw")


def with_head(answer, **overrides):
    model = headrace.load(echo([1, 3, 20, 20]), head=answer, fit="letterbox", **overrides)
    return model.predict(blank(80, 40), **REFERENCE)


def test_candidates_are_filtered_suppressed_and_mapped():
    candidates = Candidates(
        boxes=[[1, 6, 5, 10], [1, 6, 5, 10.2], [10, 0, 30, 8], [0, 6, 2, 8], [1, 6, 5, 10]],
        scores=[0.5, 0.75, 0.6, 0.1, np.nan],
        class_ids=[1, 1, 0, 0, 0],
        keypoints=[[[index, 5, 0.5]] for index in range(5)],
    )
    result = with_head(lambda outputs, context: candidates, labels=["cat", "dog"])
    assert found(result) == [("dog", 0.75, (4, 4, 20, 20.8)), ("cat", 0.6, (40, 0, 80, 12))]
    assert [each.keypoints for each in result.detections] == [((4, 0, 0.5),), ((8, 0, 0.5),)]
    assert found(with_head(lambda outputs, context: candidates, classes=[0])) == [("0", 0.6, (40, 0, 80, 12))]
    assert with_head(lambda outputs, context: Candidates([], [], keypoints=[])).detections == ()


def test_any_other_answer_becomes_the_value():
    def head(outputs, context):
        return outputs["seen"].shape, context.input_size, context.to_frame([[0, 5, 20, 15]]).tolist()

    assert with_head(head).value == ((1, 3, 20, 20), (20, 20), [[0, 0, 80, 40]])


@pytest.mark.parametrize(
    ("candidates", "message"),
    [
        (Candidates(np.zeros((1, 2, 4)), [1, 1]), r"boxes as float64 of shape \(1, 2, 4\).*shape \(2, 4\)"),
        (Candidates(np.zeros((2, 4)), np.ones((2, 3))), r"scores as float64 of shape \(2, 3\)"),
        (Candidates(np.zeros((2, 4)), [1, 1], ["cat", "dog"]), "Give class_ids as numbers"),
        (Candidates(np.zeros((2, 4)), [1, 1], keypoints=np.zeros((2, 6))), r"\(2, K, 2\)"),
    ],
)
def test_misshapen_candidates_are_refused(candidates, message):
    with pytest.raises(UsageError, match=message):
        with_head(lambda outputs, context: candidates)


def test_predict_reads_a_pictures_path(tmp_path):
    onnx.save(echo(SAME_SIZE), tmp_path / "echo.onnx")
    cv2.imwrite(str(tmp_path / "photo.png"), PHOTO[..., ::-1])
    model = headrace.load(tmp_path / "echo.onnx", "raw", std=1)
    result = model.predict(tmp_path / "photo.png", **REFERENCE)
    np.testing.assert_allclose(result.outputs["seen"][0], PHOTO, atol=1e-3)
    assert (model.name, result.stream, result.source) == ("echo.onnx", "photo", str(tmp_path / "photo.png"))
    with pytest.raises(SourceError, match="missing"):
        model.predict(tmp_path / "missing.png", **REFERENCE)


@pytest.mark.parametrize("picture", [PHOTO / 255, PHOTO[..., 0], PHOTO[:0], PHOTO[None], None, [[[0, 0, 0]]]])
def test_predict_refuses_what_is_not_an_rgb_picture(picture):
    with pytest.raises(UsageError, match=r"RGB uint8 array of shape \(height, width, 3\)"):
        headrace.load(echo(SAME_SIZE), "raw").predict(picture, **REFERENCE)


def test_a_model_serves_threads_and_survives_pickling_after_use():
    model = headrace.load(colour_classifier(), "imagenet")
    pictures = [blank(30 + index, 20, np.eye(3)[index % 3] * 255)[::-1] for index in range(24)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(model.predict, pictures))
    assert [each.classifications[0].class_id for each in results] == [0, 1, 2] * 8
    assert pickle.loads(pickle.dumps(model)).predict(pictures[5]) == results[5]


def test_recurrent_state_is_neither_a_picture_nor_an_answer():
    writer = GraphWriter()
    images, state = (
        writer.input("images", TensorType((3, 1, 1))),
        writer.input("total", TensorType((3, 1, 1))),
    )
    total = writer.map("add", images, state)
    graph = writer.finish({"logits": total, "next": total}, states={"total": "next"})
    model = headrace.load(graph, "imagenet")
    assert model.head.graph.states == {"total": "next"}
    assert model.predict(blank(4, 4, (0, 255, 0)), **REFERENCE).classifications[0].class_id == 1
