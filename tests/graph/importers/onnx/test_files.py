"""Models as people save them: external data, open sizes, old habits, halves, and damage."""

import numpy as np
import onnx
import pytest
from onnx import helper

import headrace
from headrace.errors import ModelError, UsageError
from headrace.graph.importers import read_model
from tests.graph.importers.onnx.models import expected_outputs, floats, parsed, with_feeds

RNG = np.random.default_rng(0)
WEIGHTS = floats(RNG, 4, 3)
FEEDS = {"x": floats(RNG, 1, 4)}
EXPECTED = np.maximum(FEEDS["x"] @ WEIGHTS, 0)


def dense():
    return parsed("(float[1,4] x) => (float[1,3] y) { inner = MatMul(x, w) y = Relu(inner) }", w=WEIGHTS)


def run(model, feeds=FEEDS, **settings):
    return headrace.Engine(model, backends=["reference"], **settings).run(feeds)


def assert_dense(model):
    np.testing.assert_allclose(run(model)["y"], EXPECTED, 1e-5)


def saved_apart(folder, **changes):
    """The path of a model whose weights are in `weights.bin`, with some fields of the reference changed."""
    folder.mkdir(exist_ok=True)
    path = folder / "model.onnx"
    onnx.save(dense(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str(changes.get(entry.key, entry.value))
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_is_found_beside_the_model_from_any_folder(tmp_path, monkeypatch):
    path = saved_apart(tmp_path / "modèles à part")
    monkeypatch.chdir(tmp_path)
    assert_dense(path)
    assert_dense(path.relative_to(tmp_path))


def test_external_data_in_a_download_cache_of_links(tmp_path):
    blobs, snapshot = saved_apart(tmp_path / "blobs").parent, tmp_path / "snapshot"
    snapshot.mkdir()
    for name, blob in (("model.onnx", "1f"), ("weights.bin", "2e")):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / blob))
    assert_dense(snapshot / "model.onnx")


@pytest.mark.parametrize("location", ["../other/weights.bin", "link.bin", "{other}/weights.bin"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    other = saved_apart(tmp_path / "other").parent
    path = saved_apart(tmp_path / "own", location=location.format(other=other))
    (path.parent / "link.bin").symlink_to(other / "weights.bin")
    with pytest.raises(ModelError, match="outside the model's folder"):
        read_model(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"location": "gone.bin"}, "'gone.bin' is missing"),
        ({"location": "."}, "is missing"),
        ({"offset": 8}, "does not fit"),
        ({"offset": -8}, "does not fit"),
        ({"length": 2**40}, "does not fit"),
        ({"length": 44}, "'w' is damaged"),
        ({"length": "many"}, "'w' is damaged"),
    ],
)
def test_external_data_that_is_missing_or_short(tmp_path, changes, message):
    with pytest.raises(ModelError, match=message):
        read_model(saved_apart(tmp_path, **changes))


def test_a_proto_without_its_external_data_asks_for_the_path(tmp_path):
    with pytest.raises(ModelError, match="Pass the model's path"):
        read_model(onnx.load(saved_apart(tmp_path), load_external_data=False))


def test_a_file_cut_anywhere_is_refused(tmp_path):
    data, path = parsed("(float[1] x) => (float[1] y) { y = Relu(x) }"), tmp_path / "cut.onnx"
    del data.opset_import[1:]
    for length in range(data.ByteSize()):
        path.write_bytes(data.SerializeToString()[:length])
        with pytest.raises(ModelError, match="export it again"):
            read_model(path)


def test_weights_listed_as_inputs_and_nodes_out_of_order():
    model = dense()
    model.graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, (4, 3)))
    model.graph.node.reverse()
    assert [each.name for each in read_model(model).inputs] == ["x"]
    assert_dense(model)


def test_open_sizes_are_fixed_at_load():
    model = parsed("(float[n,2,h] x) => (float[n,m] y) { y = Flatten(x) }")
    with pytest.raises(ModelError, match="input_shapes"):
        read_model(model)
    x = floats(RNG, 3, 2, 5)
    np.testing.assert_array_equal(run(model, {"x": x}, input_shapes={"x": x.shape})["y"], x.reshape(3, 10))


def test_inner_tensors_can_be_outputs():
    graph = read_model(dense(), outputs=["inner"])
    np.testing.assert_allclose(run(graph)["inner"], FEEDS["x"] @ WEIGHTS, 1e-5)
    with pytest.raises(UsageError, match="Did you mean 'inner'"):
        read_model(dense(), outputs=["iner"])


def test_outputs_that_are_inputs_constants_or_each_other():
    text = "(float[1,4] x) => (float[1,4] a, float[4,3] b, float[1,4] c, float[1,4] d)"
    model = parsed(text + "{ a = Identity(x) b = Neg(w) c = Abs(x) d = Identity(c) }", w=WEIGHTS)
    example = with_feeds(model, RNG)
    for found, expected in zip(run(model, example.feeds).values(), expected_outputs(example), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


def test_a_float16_model_rounds_only_where_it_casts():
    text = """(float16[2] x, float[2] v) => (float16[2] length, float[2] rounded) {
        square = Mul(x, x) length = Sqrt(square) half = Cast<to=10>(v) rounded = Cast<to=1>(half) }"""
    outputs = run(parsed(text), {"x": np.float16([-300, 1000]), "v": np.float32([2049, 0.1])})
    np.testing.assert_array_equal(outputs["length"], np.float16([300, 1000]), strict=True)
    np.testing.assert_array_equal(outputs["rounded"], np.float32([2048, np.float16(0.1)]), strict=True)


def test_names_never_reach_kernel_source():
    model, name = dense(), '*/ #error "{{ 1/0 }}"\n'
    model.graph.node[0].name = model.graph.node[1].name = name
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    outputs = headrace.Engine(model, backends=["opencl"]).run({name: FEEDS["x"]})
    np.testing.assert_allclose(outputs["y"], EXPECTED, 1e-5)
