"""A damaged file is refused with a HeadraceError, or runs. Nothing else may happen."""

import numpy as np
import pytest

from headrace import Engine, HeadraceError
from headrace.graph.importers import read_model
from tests.graph.importers.tflite.damage import damaged_bytes, damaged_fields
from tests.graph.importers.tflite.files import model_of
from tests.graph.importers.tflite.test_operators import CASES

pytestmark = pytest.mark.filterwarnings("error")


def survives(path, backend):
    """Whether the file is accepted. One that now describes a large but valid network is only imported."""
    try:
        graph = read_model(path)
        elements = sum(tensor.type.size for tensor in (*graph.inputs, *graph.producers))
        if elements < 10**6 and sum(node.flops for node in graph.nodes) < 10**8:
            engine = Engine(graph, backends=[backend])
            inputs = [tensor for tensor in graph.inputs if tensor.name not in graph.states]
            outputs = engine.run({tensor.name: np.full(tensor.shape, 99, tensor.dtype) for tensor in inputs})
            assert all(value.shape == graph.outputs[name].shape for name, value in outputs.items())
    except HeadraceError:
        return False
    return True


def fuzz(damage, seeds, path, backend):
    accepted = 0
    for seed in seeds:
        if data := damage(model_of(CASES[seed % len(CASES)]), np.random.default_rng(seed)):
            path.write_bytes(data)
            try:
                accepted += survives(path, backend)
            except Exception as error:
                error.add_note(f"seed {seed}")
                raise
    # Damage that is always harmless, or always caught at the door, would prove little.
    assert 0.1 < accepted / len(seeds) < 0.9


@pytest.mark.parametrize("damage", [damaged_bytes, damaged_fields])
@pytest.mark.parametrize("count", [200, pytest.param(10_000, marks=pytest.mark.slow)])
def test_damaged_files(damage, count, tmp_path):
    fuzz(damage, range(count), tmp_path / "damaged.tflite", "reference")


@pytest.mark.slow
def test_damaged_files_on_the_device(tmp_path):
    fuzz(damaged_fields, range(100), tmp_path / "damaged.tflite", "opencl")
