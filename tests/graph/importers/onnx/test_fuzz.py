"""A damaged model runs or raises ModelError. Nothing else may happen."""

import collections
import random

import numpy as np
import pytest

import headrace
from headrace.errors import ModelError
from headrace.graph.importers import read_model
from tests.graph.importers.onnx.damage import damaged
from tests.graph.importers.onnx.op_cases import FAMILIES

LARGEST_TO_RUN = 10**5  # damage can make a model that is valid but huge


def outcomes(groups, seeds, path, backend):
    counts = collections.Counter()
    for seed in seeds:
        rng = random.Random(seed)
        path.write_bytes(damaged(rng.choice(rng.choice(groups)), rng))
        try:
            graph = read_model(path)
            if all(tensor.type.size <= LARGEST_TO_RUN for tensor in (*graph.inputs, *graph.producers)):
                values = np.random.default_rng(seed)
                feed = {x.name: values.integers(-99, 99, x.shape).astype(x.dtype) for x in graph.inputs}
                headrace.Engine(graph, backends=[backend]).run(feed)
                counts["ran"] += 1
        except ModelError:
            counts["refused"] += 1
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    return counts


@pytest.fixture(scope="module")
def groups():
    return [[each.model for each in family(np.random.default_rng(0))] for family in FAMILIES]


@pytest.mark.parametrize(
    ("backend", "count"),
    [
        ("reference", 1000),
        pytest.param("reference", 60_000, marks=pytest.mark.slow),
        pytest.param("opencl", 1000, marks=pytest.mark.slow),
    ],
)
def test_damaged_models(groups, tmp_path, backend, count):
    counts = outcomes(groups, range(count), tmp_path / "damaged.onnx", backend)
    assert min(counts["ran"], counts["refused"]) > count / 10


@pytest.mark.slow
def test_damaged_conformance_cases(tmp_path):
    from tests.graph.conformance.cases import load_cases

    models = [each.model for each in load_cases() if each.model.ByteSize() < 6000]
    counts = outcomes([models], range(30_000), tmp_path / "damaged.onnx", "reference")
    assert min(counts["ran"], counts["refused"]) > 3000
