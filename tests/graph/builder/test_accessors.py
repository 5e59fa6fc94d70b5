"""Layers create their own constants, and fill them from arrays, files or functions."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from headrace import GraphBuilder, ModelError
from tests.graph.builder.case import evaluate

WEIGHTS = {"fc.weight": np.float32([[1, 2, 3], [-4, 0.5, 6]]), "fc.bias": np.float32([7, -8])}
X, EXPECTED = np.float32([[1, 10, 100]]), [[328, 593]]


def dense(builder, **accessors):
    y = builder.fully_connected(builder.input("x", X.shape), 2, **{"bias": True, **accessors}, name="fc")
    builder.output("y", y)
    return builder.build()


def as_npy_folder(folder, convert=np.asarray):
    for name, values in WEIGHTS.items():
        np.save(folder / f"{name}.npy", convert(values))
    return folder


def as_safetensors(folder, dtype=np.float32):
    save_file({name: values.astype(dtype) for name, values in WEIGHTS.items()}, folder / "w.safetensors")
    return folder / "w.safetensors"


SOURCES = {
    "mapping": lambda _: WEIGHTS,
    "lists": lambda _: {name: values.tolist() for name, values in WEIGHTS.items()},
    "function": lambda _: lambda name, shape: WEIGHTS[name].reshape(shape),
    "folder": as_npy_folder,
    "big-endian doubles in Fortran order": lambda folder: as_npy_folder(
        folder, lambda x: np.asfortranarray(x, ">f8")
    ),
    "safetensors": lambda folder: str(as_safetensors(folder)),
    "float16": lambda folder: as_safetensors(folder, np.float16),
    "bfloat16": lambda folder: as_safetensors(folder, ml_dtypes.bfloat16),
}


@pytest.mark.parametrize("source", SOURCES)
def test_weights_are_found_by_the_layers_name(source, tmp_path):
    (y,) = evaluate(dense(GraphBuilder(SOURCES[source](tmp_path))), X)
    assert (y.tolist(), y.dtype) == (EXPECTED, np.float32)


def test_each_constant_can_have_its_own_accessor(tmp_path):
    path = as_npy_folder(tmp_path) / "fc.weight.npy"
    for weights in (WEIGHTS["fc.weight"], path, str(path), "other", lambda name, _: WEIGHTS[name]):
        builder = GraphBuilder({**WEIGHTS, "fc.weight": np.zeros((2, 3)), "other": WEIGHTS["fc.weight"]})
        assert evaluate(dense(builder, weights=weights), X)[0].tolist() == EXPECTED


def test_a_function_is_asked_once_for_each_derived_shape():
    asked = []
    builder = GraphBuilder(lambda name, shape: asked.append((name, shape)) or np.ones(shape), layout="NHWC")
    x = builder.convolution(builder.input("x", (1, 8, 8, 6)), 4, (3, 1), groups=2, bias=True, name="c")
    builder.batch_normalization(x, bias=False, name="n")
    vectors = ["c.bias", "n.running_mean", "n.running_var", "n.weight"]
    assert asked == [("c.weight", (4, 3, 1, 3)), *((name, (4,)) for name in vectors)]


def test_values_are_copied_when_the_layer_is_made(tmp_path):
    weights = WEIGHTS["fc.weight"].copy()
    graph = dense(GraphBuilder(as_npy_folder(tmp_path)), weights=weights)
    weights[:] = 0
    np.save(tmp_path / "fc.bias.npy", np.zeros(2, np.float32))
    assert evaluate(graph, X)[0].tolist() == EXPECTED


def truncated(path):
    path.write_bytes(path.read_bytes()[:-5])
    return path


def pickled(folder):
    np.save(folder / "fc.weight.npy", np.array([{}], object))
    return folder


def emptied(folder):
    (folder / "fc.weight.npy").touch()
    return folder


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda _: None, "Node 'fc'.*expected values for 'fc.weight', found none"),
        (
            lambda _: {"fc.weight": np.ones((3, 2))},
            r"Node 'fc'.*'fc.weight' of shape \[2, 3\], found \[3, 2\]",
        ),
        (lambda _: {"fc.weight": [[1, 2, 3], [4]]}, "Node 'fc'.*unequal length"),
        (lambda _: lambda *_: None, "Node 'fc'.*numbers for 'fc.weight', found NoneType"),
        (lambda _: 5, "weights as a mapping.*found int"),
        (lambda folder: folder, "Node 'fc'.*fc.weight.npy.*No such file"),
        (lambda folder: folder / "absent.safetensors", "Cannot read weights from .*absent"),
        (
            lambda folder: truncated(as_safetensors(folder)),
            "Cannot read weights from .*whole safetensors file",
        ),
        (lambda folder: truncated(as_npy_folder(folder) / "fc.bias.npy").parent, "Node 'fc'.*fc.bias.npy"),
        (
            lambda folder: as_safetensors(folder, ml_dtypes.float8_e4m3fn),
            "Node 'fc'.*F8_E4M3. Save it as float32",
        ),
        (pickled, "Node 'fc'.*a .npy file of numbers"),
        (emptied, "Node 'fc'.*a .npy file of numbers"),
    ],
)
def test_unusable_weights_are_explained(source, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        dense(GraphBuilder(source(tmp_path)))
