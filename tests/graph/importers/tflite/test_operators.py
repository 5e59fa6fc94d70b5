"""Each TFLite operator: against LiteRT, and on the device against the reference."""

import re

import numpy as np
import pytest

from headrace import Engine
from headrace.graph.importers.tflite import CONVERTERS
from tests.graph.importers.tflite import float_cases, quantized_cases
from tests.graph.importers.tflite.files import model_of
from tests.support.paths import ROOT

GROUPS = float_cases.GROUPS | quantized_cases.GROUPS
CASES = [case for group in GROUPS.values() for case in group]
OPERATORS = {kind.removeprefix("custom op ").strip("'") for kind in CONVERTERS}


def assert_same(model, actual, expected):
    """Floats within 1e-4, quantised values within one step, and all else equal."""
    for index in model.graph.outputs:
        name, is_quantized = model.name(index), hasattr(model.graph.tensors[index], "quantization")
        found, wanted = actual[name], expected[name]
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), name
        if found.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, err_msg=name)
        else:
            np.testing.assert_allclose(found.astype(int), wanted, 0, int(is_quantized), err_msg=name)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
@pytest.mark.parametrize("seed", range(3))
def test_the_reference_agrees_with_litert(case, seed, tmp_path):
    model = model_of(case, seed=seed)
    actual = Engine(model.save(tmp_path), backends=["reference"]).run(model.feeds)
    assert list(actual) == list(map(model.name, model.graph.outputs))
    assert_same(model, actual, model.litert()(model.feeds))


@pytest.mark.parametrize("group", GROUPS)
def test_the_device_agrees_with_the_reference(group, tmp_path):
    model = model_of(*GROUPS[group])
    path, frames = model.save(tmp_path), [model.feeds, model_of(*GROUPS[group], seed=1).feeds]
    reference = Engine(path, backends=["reference"])
    results = Engine(path, backends=["opencl"], precision="fp32", batch=2).run_batch(frames)
    for feeds, actual in zip(frames, results, strict=True):
        assert_same(model, actual, reference.run(feeds))


def test_every_operator_has_a_case():
    covered = {code.customCode for code in model_of(*CASES).root.operatorCodes}
    assert OPERATORS - covered == {
        "Convolution2DTransposeBias"  # LiteRT runs it only through XNNPACK; see below
    }


@pytest.mark.parametrize(("padding", "size", "shape"), [(1, 2, (8, 12)), (1, 4, (8, 12)), (2, 3, (9, 13))])
def test_the_transposed_convolution_of_mediapipe(padding, size, shape, tmp_path):
    model = model_of()
    inputs = [model.input((1, 4, 6, 3)), model.weights((5, size, size, 3)), model.weights((5,))]
    outputs, options = [model.tensor((1, *shape, 5))], np.int32([padding, 2, 2]).tobytes()
    model.op("Convolution2DTransposeBias", inputs, outputs=outputs, custom=options)
    actual = Engine(model.save(tmp_path), backends=["reference"]).run(model.feeds)
    assert_same(model, actual, model.litert("AUTO")(model.feeds))


def test_the_manual_lists_every_operator():
    manual = (ROOT / "docs" / "tflite.md").read_text(encoding="utf-8")
    rows = manual.partition("## Operators\n\n")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", rows)) == OPERATORS
