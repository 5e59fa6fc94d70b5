"""The interface of an imported model, the forms that real files take, and refusals."""

import zipfile

import numpy as np
import pytest
import tflite
from flatbuffers import flexbuffers

from headrace import Engine
from headrace.errors import ModelError, UsageError
from headrace.graph.importers import MAX_FILE_BYTES, read_model
from headrace.graph.tensor import Quantization
from tests.graph.importers.tflite import float_cases
from tests.graph.importers.tflite.files import Model, Table, model_of


def run(path, feeds, **settings):
    return Engine(path, backends=["reference"], **settings).run(feeds)


def dense_layer(m):
    m.op("FULLY_CONNECTED", [m.input((2, 8)), m.weights((4, 8)), m.weights((4,))], "FullyConnected")


def test_inputs_and_outputs_keep_their_names_and_quantisation(tmp_path):
    model = Model()
    x = model.input((1, 4, 4, 3), "u1", (0.5, 128), name="serving_default_画像:0")
    y = model.op("QUANTIZE", [x], to=("i1", (0.25, -3)))
    graph = read_model(model.save(tmp_path))
    assert [(each.name, str(each.type)) for each in graph.inputs] == [(model.name(x), "uint8[1, 4, 4, 3]")]
    assert graph.inputs[0].type.quantization == Quantization(0.5, 128)
    assert graph.outputs[model.name(y)].type.quantization == Quantization(0.25, -3)


def test_dynamic_sizes_are_fixed_by_input_shapes(tmp_path):
    model = Model()
    x = model.input((1, 1, 1, 2), name="x", shapeSignature=[-1, -1, -1, 2])
    model.op("CONV_2D", [x, model.weights((3, 3, 3, 2)), model.weights((3,))], "Conv2D", strideH=2, strideW=2)
    path, model.feeds["x"] = model.save(tmp_path), model.sample((1, 9, 6, 2))
    with pytest.raises(ModelError, match=r"input_shapes=\{'x': \(1, \?, \?, 2\)\}"):
        read_model(path)
    with pytest.raises(UsageError, match=r"declares \(\?, \?, \?, 2\)"):
        read_model(path, input_shapes={"x": (1, 9, 6, 3)})
    with pytest.raises(UsageError, match="'y', which is not an input"):
        read_model(path, input_shapes={"y": (1, 9, 6, 2)})
    (actual,) = run(path, model.feeds, input_shapes={"x": (1, 9, 6, 2)}).values()
    (expected,) = model.litert()(model.feeds).values()
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_unsupported_operators_are_listed_at_once_and_can_be_cut_off(tmp_path):
    model = Model()
    inner = model.op("NEG", [model.input((3,))], keep=False)
    unique = model.op("UNIQUE", [model.op("UNIQUE", [inner], keep=False)], keep=False)
    model.op("edgetpu-custom-op", [model.op("WHERE", [unique], keep=False)])
    model.op("ABS", [model.tensor((1,), type=tflite.TensorType.STRING, name="words")])
    path = model.save(tmp_path)
    with pytest.raises(ModelError) as refusal:
        read_model(path)
    for part in (
        "UNIQUE (at 't/2/UNIQUE' and 1 more)",
        "WHERE",
        "'edgetpu-custom-op'",
        "STRING (at 'words')",
    ):
        assert part in str(refusal.value)
    (actual,) = run(read_model(path, outputs=[model.name(inner)]), model.feeds).values()
    np.testing.assert_array_equal(actual, -model.feeds["t/0"])
    with pytest.raises(UsageError, match="Did you mean 't/1/NEG'"):
        read_model(path, outputs=["t/1/NEGG"])


def test_an_lstm_carries_its_variables_from_frame_to_frame(tmp_path):
    model = Model()
    inputs = float_cases.lstm_inputs(model, model.input((2, 3), name="x"), extras=True)
    name = model.name(model.op("LSTM", inputs, "LSTM", fusedActivationFunction=float_cases.TANH))
    graph, litert, states = read_model(model.save(tmp_path)), model.litert(), {}
    for _ in range(4):
        feeds = {"x": model.sample((2, 3))}
        outputs = run(graph, feeds | states)
        np.testing.assert_allclose(outputs[name], litert(feeds)[name], atol=1e-5)
        states = {state: outputs[following] for state, following in graph.states.items()}


@pytest.mark.parametrize("dtype", ["i1", "u1"])
def test_dynamic_range_weights_run_in_floats(dtype, tmp_path):
    model = Model()
    steps, x = model.sample((4, 32), "i1"), model.input((2, 32))
    model.op(
        "FULLY_CONNECTED", [x, model.constant(steps.view(dtype), dtype, (0.01, 0)), -1], "FullyConnected"
    )
    (actual,) = run(model.save(tmp_path), model.feeds).values()
    np.testing.assert_allclose(actual, model.feeds["t/0"] @ steps.T * 0.01, atol=1e-5)
    (rounded,) = model.litert()(model.feeds).values()  # LiteRT rounds the input to 8 bits too
    assert np.linalg.norm(actual - rounded) < 0.02 * np.linalg.norm(rounded)


def test_a_quantised_constant_can_be_joined_to_floats(tmp_path):
    model = Model()
    token = model.op("DEQUANTIZE", [model.weights((1, 4), "i1", (0.1, 3))], keep=False)
    model.op("CONCATENATION", [token, model.input((2, 4))], "Concatenation")
    np.testing.assert_equal(run(model.save(tmp_path), model.feeds), model.litert()(model.feeds))


def test_appended_metadata_and_another_suffix_change_nothing(tmp_path):
    model = model_of(dense_layer)
    expected = run(model.save(tmp_path), model.feeds)
    path = model.save(tmp_path).rename(tmp_path / "my model.BIN")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    np.testing.assert_equal(run(path, model.feeds), expected)


def test_weights_may_follow_the_flatbuffer(tmp_path):
    model = model_of(dense_layer)
    expected, weights = run(model.save(tmp_path), model.feeds), model.root.buffers[1].data
    model.root.buffers[1] = Table("Buffer", offset=4097, size=len(weights))
    path = tmp_path / "model.tflite"
    path.write_bytes(model.to_bytes().ljust(4097) + weights)
    np.testing.assert_equal(run(path, model.feeds), expected)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ModelError, match="damaged or cut short"):
        read_model(path)


def test_tensors_of_one_name_stay_apart(tmp_path):
    model = Model()
    x = model.feed(np.float32([1, -2]), name="x")
    for kind in ("NEG", "ABS"):
        model.op(kind, [x], outputs=[model.tensor(name="y")])
    assert [each.tolist() for each in run(model.save(tmp_path), model.feeds).values()] == [[-1, 2], [1, 2]]


def wrong_channels(m):
    m.op("CONV_2D", [m.input((1, 4, 4, 3)), m.weights((2, 1, 1, 5)), -1], "Conv2D", strideH=1, strideW=1)


def shape_from_data(m):
    m.op("RESHAPE", [m.input((4,)), m.input((2,), "i4")])


def nine_axes(m):
    m.op("ABS", [m.input((1,) * 9)])


def huge_constant(m):
    m.op("FILL", [[2**15, 2**15], m.constant(1, "f4")])


def huge_input(m):
    m.op("ABS", [m.input((1,))])
    m.graph.tensors[0].shape = [2**16, 2**16]


def short_buffer(m):
    m.op("ADD", [m.input((4,)), m.constant([1, 2, 3], "f4", shape=(4,))])


def cycle(m):
    m.op("ABS", [0])


def future_schema(m):
    dense_layer(m)
    m.root.version = 4


def infinite_scale(m):
    float_cases.post_process(m, y_scale=np.inf)


def unknown_option(m):
    float_cases.post_process(m, soft_nms=1)


def missing_options(m):
    float_cases.post_process(m)
    m.graph.operators[0].customOptions = bytes(flexbuffers.Dumps({"num_classes": 3}))


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (wrong_channels, r"CONV_2D.*expected an input of 5 channels.*found float32\[1, 3, 4, 4\]"),
        (shape_from_data, "RESHAPE.*expected a constant as input number 1"),
        (nine_axes, "at most 8 axes"),
        (huge_constant, "a computed constant of at most"),
        (huge_input, "at most 2147483647 elements"),
        (short_buffer, r"expected 16 bytes for a constant float32\[4\], found 12"),
        (cycle, "expected an earlier operator to compute"),
        (future_schema, "expected schema version 3, found 4"),
        (infinite_scale, "a finite y_scale"),
        (unknown_option, "found 'soft_nms'"),
        (missing_options, "expected the options max_detections"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_an_invalid_model_says_what_is_wrong(case, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        read_model(model_of(case).save(tmp_path))


def test_a_small_file_cannot_describe_endless_work(tmp_path):
    model = model_of(dense_layer)
    model.graph.tensors = [Table("Tensor")] * 2000 + [Table("Tensor", shapeSignature=[1] * 2000)]
    data = bytearray(model.to_bytes())
    # Point every entry of the list at the last tensor, with its long vector.
    graph = tflite.Model.GetRootAs(data).Subgraphs(0)
    entries, target = graph._tab.Vector(graph._tab.Offset(4)), graph.Tensors(2000)._tab.Pos
    np.frombuffer(data, np.uint32, 2000, entries)[:] = target - entries - 4 * np.arange(2000)
    (tmp_path / "model.tflite").write_bytes(data)
    with pytest.raises(ModelError, match="tables that fit in the file"):
        read_model(tmp_path / "model.tflite")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tflite", b"", "is empty"),
        ("a.tflite", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.tflite", b"<!DOCTYPE html><html>", "neither an ONNX nor a TFLite model"),
        ("a.tflite", b"\x1c\0\0\0TFL3", "damaged or cut short"),
        ("my model.pt", b"PK\x03\x04", "yolo export 'model=.*my model.pt' format=onnx"),
        ("renamed.onnx", b"PK\x03\x04" + bytes(26) + b"archive/data.pkl", "is a PyTorch file"),
        ("a.onnx", b"\x08\x08\x3a\xff\x7f", "damaged"),
    ],
)
def test_other_files_are_recognised(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=message):
        read_model(tmp_path / name)


def test_paths_that_hold_no_model(tmp_path):
    huge = tmp_path / "huge.tflite"
    with huge.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    for path, message in (
        (tmp_path, "a folder"),
        (tmp_path / "no", "does not exist"),
        (huge, "the limit is"),
    ):
        with pytest.raises(ModelError, match=message):
            read_model(path)
    with pytest.raises(UsageError, match="cannot be of type bytes"):
        read_model(b"TFL3")
