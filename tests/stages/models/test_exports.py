"""Models as their exporters write them. Where a graph does its own reading, ONNX Runtime is the oracle."""

import json
import zipfile

import numpy as np
import onnxruntime
import pytest

import headrace
from headrace import ModelError, UsageError
from headrace.graph.tensor import TensorType
from headrace.graph.writer import GraphWriter
from headrace.stages.models.heads.grids import cells
from tests.graph.importers.tflite.files import Model
from tests.stages.models.exports import (
    crowd,
    graph_of,
    layer,
    layer_values,
    paddle_with_nms,
    ultralytics_with_nms,
)
from tests.stages.models.networks import REFERENCE, ULTRALYTICS, answering, blank, found

PETS = ["cat", "dog", "bird"]
WIDE = "float[1,3,32,48] images"
IMAGENET_GAIN = 1 / 58.395


def run(model, **others):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {session.get_inputs()[0].name: np.zeros((1, 3, 64, 64), "f4"), **others})


def assert_rows(result, rows):
    """Each row is a class, a score and two corners."""
    assert len(rows) > 5
    found = [(each.class_id, each.score, *each.box) for each in result.detections]
    np.testing.assert_allclose(found, rows[np.argsort(-rows[:, 1])], atol=0.006)


@pytest.mark.parametrize(
    ("options", "backends"),
    [({}, ["opencl"]), ({"most": 7}, ["reference"]), ({"agnostic": True}, ["opencl"])],
)
def test_ultralytics_with_nms_gives_what_its_own_suppression_gives(options, backends):
    network = ultralytics_with_nms(*crowd(0), **options)
    before, rows = network.SerializeToString(), run(network)[0][0]
    result = headrace.load(network).predict(blank(64, 64), backends=backends, precision="fp32")
    assert_rows(result, rows[rows[:, 4] > 0][:, [5, 4, 0, 1, 2, 3]])
    assert network.SerializeToString() == before


@pytest.mark.parametrize("read", [headrace.Engine, lambda model: headrace.load(model, "raw")])
def test_where_nms_cannot_be_cut_off_the_option_is_named(read):
    with pytest.raises(ModelError, match=r"(?s)NonZero.*option nms=True. Export the model without it"):
        read(ultralytics_with_nms(*crowd(0)))


@pytest.mark.parametrize(
    ("background", "count", "backends"),
    [(None, 1500, ["opencl"]), (0, 99, ["reference"]), (2, 99, ["reference"])],
)
def test_paddle_with_nms_gives_what_its_own_suppression_gives(background, count, backends, caplog):
    boxes, scores = crowd(1, count)
    scores[:-99] /= 2
    network = paddle_with_nms(boxes, scores, background)
    model = headrace.load(network, labels=PETS[: background or 3])
    result = model.predict(blank(64, 64), backends=backends, precision="fp32")
    assert_rows(result, run(network, scale_factor=np.ones((1, 2), "f4"))[0])
    assert "infer_cfg.yml" in caplog.text


def test_paddles_detr_gets_its_shape_height_first():
    body = """
        original = Div(im_shape, scale_factor)
        sides = Gather<axis=1>(original, order)
        fractions = Add(values, nothing)
        corners = Mul(fractions, sides)
        rows = Concat<axis=1>(found, corners)
        count = Identity(one)"""
    inputs = "float[N,3,32,48] image, float[N,2] im_shape, float[N,2] scale_factor"
    values = {
        "values": [[0.1, 0.2, 0.5, 1]] * 2,
        "found": [[2, 0.8], [1, 0.9]],
        "order": [1, 0, 1, 0],
        "one": [1],
    }
    model = headrace.load(graph_of(body, inputs, "float[M,6] rows, int64[1] count", **values), labels=PETS)
    assert found(model.predict(blank(200, 100), **REFERENCE)) == [("bird", 0.8, (20, 20, 100, 100))]


def ranking_detector(stem=""):
    """RT-DETR's, D-FINE's and DEIM's own postprocessor, on two queries and three classes."""
    body = f"""
        {stem}
        logits = Add(logit_values, nothing)
        chances = Sigmoid(logits)
        pairs = Flatten(chances)
        scores, index = TopK(pairs, four)
        labels = Mod(index, three)
        query = Div(index, three)
        both = Concat<axis=1>(orig_target_sizes, orig_target_sizes)
        sides = Cast<to=1>(both)
        scaled = Mul(corners, sides)
        boxes = Gather(scaled, query)"""
    chances = np.array([[[0.1, 0.9, 0.6], [0.7, 0.2, 0.3]]])
    return graph_of(
        body,
        "float[N,3,32,48] images, int64[N,2] orig_target_sizes",
        "int64[N,4] labels, float[N,4,4] boxes, float[N,4] scores" + ", float[N,1,2,3] tokens" * bool(stem),
        logit_values=np.log(chances / (1 - chances)),
        corners=[[0.1, 0.2, 0.5, 1], [0, 0, 0.25, 0.5]],
        patch=np.ones((1, 3, 16, 16)),
        four=[4],
        three=3,
    )


PAIRS = [("dog", 0.9, (20, 20, 100, 100)), ("cat", 0.7, (0, 0, 50, 50)), ("bird", 0.6, (20, 20, 100, 100))]


def test_a_model_with_a_size_input_runs_in_a_pipeline_on_frames_of_any_size():
    model = headrace.load(ranking_detector(), labels=PETS)
    assert (model.preset, model.feed.gain[0]) == ("rtdetr", 1 / 255)
    with headrace.stream(
        model, headrace.Source([blank(200, 100), blank(400, 50)]), precision="fp32"
    ) as results:
        small, flat = map(found, results)
    assert small == PAIRS
    assert flat[0] == ("dog", 0.9, (40, 10, 200, 50))


def test_a_ranking_detectors_classes_are_counted_in_its_graph():
    with pytest.raises(UsageError, match="has 3 classes, and there are 2 labels"):
        headrace.load(ranking_detector(), labels=PETS[:2])


def test_deim_on_a_vision_transformer_gets_imagenets_statistics():
    network = ranking_detector("tokens = Conv<strides=[16, 16]>(images, patch)")
    assert headrace.load(network).feed.gain[0] == IMAGENET_GAIN


def query_detector(*, refines, enlarges=False, names=("logits", "pred_boxes"), metadata=None):
    chances = np.array([[[0.1, 0.9, 0.6], [0.7, 0.2, 0.3], *[[0.01] * 3] * 4]])
    boxes = np.array([[[0.3, 0.6, 0.4, 0.8], *[[0.125, 0.25, 0.25, 0.5]] * 5]])
    body = f"""
        {layer("raw")}
        places = Add(raw, guesses)
        {names[1]} = Sigmoid(places)
        maps = {"Resize(pixel_values, , twice)" if enlarges else "Identity(pixel_values)"}
        top = ReduceMax<keepdims=0>(maps)
        none = Sub(top, top)
        {names[0]} = Add(logit_values, none)"""
    return graph_of(
        body,
        "float[1,3,32,48] pixel_values",
        f"float[1,6,3] {names[0]}, float[1,6,4] {names[1]}",
        metadata,
        logit_values=np.log(chances / (1 - chances)),
        guesses=np.zeros((1, 6, 4) if refines else 4),
        twice=[1.0, 1, 2, 2],
        **layer_values(raw=np.log(boxes / (1 - boxes))),
    )


@pytest.mark.parametrize(
    ("network", "named", "preset", "gain", "backends"),
    [
        (query_detector(refines=True, enlarges=True), None, "rtdetr", 1 / 255, ["opencl"]),
        (query_detector(refines=True, enlarges=True), "detr", "rtdetr", 1 / 255, ["reference"]),
        (query_detector(refines=True), None, "rfdetr", IMAGENET_GAIN, ["reference"]),
        (
            query_detector(refines=False, names=("labels", "dets")),
            None,
            "rfdetr",
            IMAGENET_GAIN,
            ["reference"],
        ),
    ],
    ids=["rt-detr", "misnamed", "deformable detr", "rf-detr"],
)
def test_detrs_heirs_are_read_with_a_sigmoid(network, named, preset, gain, backends):
    model = headrace.load(network, named, labels=PETS)
    assert (model.preset, model.feed.gain[0]) == (preset, gain)
    assert found(model.predict(blank(200, 100), backends=backends, precision="fp32")) == PAIRS


def test_detr_itself_is_read_with_a_softmax():
    model = headrace.load(query_detector(refines=False), labels=PETS[:2])
    odds = np.array([1 / 9, 9, 1.5])
    best = found(model.predict(blank(200, 100), **REFERENCE))[0]
    assert (model.preset, best) == ("detr", ("dog", round(9 / odds.sum(), 4), (20, 20, 100, 100)))


def test_rf_detr_states_its_labels():
    stated = {"rfdetr_inference": json.dumps({"class_id_to_name": {1: "dog", 2: "bird"}})}
    model = headrace.load(
        query_detector(refines=True, names=("labels", "dets"), metadata=stated), classes="bird"
    )
    assert model.labels == ("0", "dog", "bird")
    assert found(model.predict(blank(200, 100), **REFERENCE)) == PAIRS[2:]


@pytest.mark.parametrize("is_recent", [True, False])
def test_ultralytics_rtdetr_is_stretched_and_in_fractions(is_recent):
    """With two classes, both of its forms have six columns."""
    boxes = np.array([[[0.3, 0.6, 0.4, 0.8]]])
    body = f"""
        {layer("raw")}
        boxes = Sigmoid(raw)
        output0 = Concat<axis=2>(boxes, {"score, class" if is_recent else "scores"})"""
    metadata = {**ULTRALYTICS, "names": str(PETS[:2])}
    values = {"score": [[[0.9]]], "class": [[[1.0]]], "scores": [[[0.3, 0.9]]]}
    network = graph_of(
        body,
        WIDE,
        "float[1,1,6] output0",
        metadata,
        **values,
        **layer_values(raw=np.log(boxes / (1 - boxes))),
    )
    assert found(headrace.load(network).predict(blank(200, 100), **REFERENCE)) == PAIRS[:1]


def decoding(ending, metadata=None, transposed=False, tail=(0.9, 0, 1, 0), **constants):
    """One dog in cell (3, 3) of stride 8, decoded in the graph into `centres` and `sizes` in pixels."""
    grid = cells((96, 64), (8, 16, 32))
    raw, rest = np.zeros((1, len(grid), 4)), np.zeros((1, len(grid), len(tail)))
    raw[0, 39], rest[0, 39] = (0.5, 0.5, np.log(2), np.log(3)), tail
    body = f"""
        {layer("raw")}
        offsets, logs = Split<axis=2>(raw)
        in_cells = Add(offsets, grid)
        centres = Mul(in_cells, strides)
        factors = Exp(logs)
        sizes = Mul(factors, strides)
        {ending}
        output = Transpose<perm={[0, 2, 1] if transposed else [0, 1, 2]}>(rows)"""
    values = {"grid": grid[:, :2], "strides": grid[:, 2:], "rest": rest, "half": 0.5, "sides": [96.0, 64]}
    return graph_of(
        body,
        "float[1,3,64,96] images",
        "float[] output",
        metadata,
        **values,
        **layer_values(raw=raw),
        **constants,
    )


CENTRES = "rows = Concat<axis=2>(centres, sizes, rest)"
CORNERS = "h = Mul(sizes, half) a = Sub(centres, h) b = Add(centres, h) rows = Concat<axis=2>(a, b, rest)"
FRACTIONS = "a = Div(centres, sides) b = Div(sizes, sides) rows = Concat<axis=2>(a, b, rest)"
DOG = [("dog", 0.9, (20, 16, 36, 40))]


@pytest.mark.parametrize("ending", [CENTRES, CORNERS], ids=["centres", "corners"])
def test_yolox_that_decodes_in_its_graph_is_not_decoded_again(ending):
    assert (
        found(headrace.load(decoding(ending), "yolox", labels=PETS).predict(blank(96, 64), **REFERENCE))
        == DOG
    )


def test_yolox_that_decodes_into_something_else_is_refused():
    with pytest.raises(ModelError, match="decodes its boxes in a way of its own"):
        headrace.load(decoding(FRACTIONS), "yolox")


@pytest.mark.parametrize("stated", [{}, {"format": "tflite"}], ids=["onnx", "tflite"])
@pytest.mark.parametrize("ending", [CENTRES, CORNERS, FRACTIONS], ids=["centres", "corners", "fractions"])
def test_yolos_graph_shows_the_form_of_its_boxes(ending, stated):
    model = headrace.load(decoding(ending, ULTRALYTICS | stated, transposed=True, tail=(0, 0.9, 0)))
    assert found(model.predict(blank(96, 64), **REFERENCE)) == DOG


@pytest.mark.parametrize(
    ("columns", "kind"), [("more = Identity(centres)", "keypoints"), ("more = Cos(logs)", "oriented boxes")]
)
def test_without_metadata_keypoints_and_angles_do_not_pass_for_classes(columns, kind):
    network = decoding(f"{columns} rows = Concat<axis=2>(centres, sizes, rest, more)", transposed=True)
    with pytest.raises(ModelError, match=f"gives {kind}, but has lost the metadata"):
        headrace.load(network, "yolo")


def test_yolov5s_undecoded_outputs_are_passed_over():
    table = np.zeros((1, 252, 8))
    table[0, 0] = 28, 28, 16, 24, 0.9, 0, 1, 0
    model = headrace.load(answering({"output": table, "397": np.ones((1, 3, 8, 8, 8))}), "yolo", labels=PETS)
    assert found(model.predict(blank(64, 64), **REFERENCE)) == DOG


def tflite_pose(folder, name, text, last_op="ADD"):
    """One person with two keypoints, all in fractions of a 64x32 input."""
    table = np.zeros((1, 11, 42))
    table[0, :, 5] = 0.5, 0.5, 0.25, 0.5, 0.9, 0.5, 0.25, 0.8, 0.25, 0.5, 0.1
    model = Model()
    peak = model.op("REDUCE_MAX", [model.input((1, 32, 64, 3)), [0, 1, 2, 3]], "Reducer", keep=False)
    model.op(last_op, [model.constant(table, "f4"), peak])
    with zipfile.ZipFile(model.save(folder), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, text)
    return folder / "model.tflite"


POSE = {"task": "pose", "stride": 32, "names": {0: "person"}, "kpt_shape": [2, 3], "args": {"nms": True}}


@pytest.mark.parametrize(("name", "written"), [("metadata.json", json.dumps), ("temp_meta.txt", str)])
def test_a_tflite_export_states_its_task_in_an_appended_zip(tmp_path, name, written):
    result = headrace.load(tflite_pose(tmp_path, name, written(POSE))).predict(blank(64, 32), **REFERENCE)
    assert found(result) == [("person", 0.9, (24, 8, 40, 24))]
    assert result.detections[0].keypoints == ((32, 8, 0.8), (16, 16, 0.1))


@pytest.mark.parametrize(
    ("name", "text", "last_op", "message"),
    [
        ("metadata.json", json.dumps(POSE)[:-9], "ADD", "metadata.json inside .* is damaged"),
        ("metadata.json", json.dumps(POSE), "WHERE", "option nms=True"),
        ("labelmap.txt", "person", "ADD", "name a preset"),
    ],
    ids=["damaged", "nms", "another tool's"],
)
def test_other_appended_zips(tmp_path, name, text, last_op, message):
    with pytest.raises((ModelError, UsageError), match=message):
        headrace.load(tflite_pose(tmp_path, name, text, last_op))


def shifted(inputs="float[1,3,2,2] images, float[N,3,1,1] shift"):
    return graph_of("seen = Add(images, shift)", inputs, "float[] seen")


def shifted_graph():
    writer = GraphWriter()
    shift, images = (
        writer.input("shift", TensorType((1, 3, 1, 1))),
        writer.input("images", TensorType((1, 3, 2, 2))),
    )
    return writer.finish({"seen": writer.map("add", images, shift)})


@pytest.mark.parametrize("network", [shifted(), shifted_graph()], ids=["onnx", "graph"])
@pytest.mark.parametrize(("shift", "expected"), [([1, 2, 3], [2, 3, 4]), (5, [6, 6, 6])])
def test_inputs_gives_other_inputs_constants(network, shift, expected):
    model = headrace.load(network, "raw", inputs={"shift": shift})
    seen = model.predict(blank(2, 2, (255, 255, 255)), **REFERENCE).outputs["seen"]
    np.testing.assert_allclose(seen[0, :, 0, 0], expected, rtol=1e-6)


def test_a_constant_input_may_decide_a_size():
    network = graph_of("seen = Tile(images, repeats)", f"{WIDE}, int64[4] repeats", "float[] seen")
    assert headrace.load(network, "raw", inputs={"repeats": [1, 1, 2, 1]}).graph.outputs["seen"].shape == (
        1,
        3,
        64,
        48,
    )


def test_a_pixel_mask_is_all_ones():
    network = graph_of("seen = Identity(pixel_mask)", f"{WIDE}, int64[N,H,W] pixel_mask", "int64[] seen")
    seen = headrace.load(network, "raw", size=(48, 32)).predict(blank(2, 2), **REFERENCE).outputs["seen"]
    np.testing.assert_array_equal(seen, np.ones((1, 32, 48)))


@pytest.mark.parametrize(
    ("network", "inputs", "message"),
    [
        (shifted(), None, r"takes 2: .*'shift'.*inputs="),
        (shifted(), [1], "Give a dict"),
        (shifted(), {"shfit": 1}, r"'shfit', which is not an input.*'shift'"),
        (shifted(), {"shift": "1"}, "other than numbers"),
        (shifted(), {"shift": [[1], [2, 3]]}, "other than numbers"),
        (shifted(), {"shift": [1, 2]}, r"float32\[1, 3, 1, 1\], and cannot take int64\[2\]"),
        (shifted(), {"shift": 1, "images": 0}, "no input for the picture"),
        (ranking_detector(), {"orig_target_sizes": [1.5, 2]}, "cannot take float64"),
        (ranking_detector(), {"orig_target_sizes": [1920, 1080]}, r"other than \[48, 32\].*Leave it out"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_inputs_are_refused(network, inputs, message):
    with pytest.raises((ModelError, UsageError), match=message):
        headrace.load(network, "rtdetr", inputs=inputs)
