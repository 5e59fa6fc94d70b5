"""Seeded examples of every family of ops, against ONNX Runtime."""

import numpy as np
import pytest

from headrace.graph.importers import read_model
from tests.graph.importers.onnx.models import assert_same
from tests.graph.importers.onnx.op_cases import FAMILIES
from tests.graph.importers.onnx.together import run_together

each_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)


def check(examples, backend):
    assert examples
    jobs = [(read_model(each.model), each.feeds) for each in examples]
    for outputs, example in zip(run_together(jobs, backends=[backend]), examples, strict=True):
        assert_same(outputs, example)


@each_family
def test_the_reference_matches_onnx_runtime(family):
    check(list(family(np.random.default_rng(0))), "reference")


@each_family
def test_a_sample_on_the_device_matches_onnx_runtime(family):
    rng = np.random.default_rng(0)
    examples = list(family(rng))
    check([examples[index] for index in rng.choice(len(examples), 2, replace=False)], "opencl")


@pytest.mark.slow
@each_family
def test_the_device_matches_onnx_runtime(family):
    check(list(family(np.random.default_rng(1))), "opencl")
