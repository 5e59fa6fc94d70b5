"""The heads' two kernels, in every family, against their NumPy definitions."""

import numpy as np
import pytest

from headrace.graph.ops.candidates import BestClass, SelectRows
from headrace.graph.reference import Interpreter
from headrace.graph.tensor import TensorType
from headrace.graph.writer import GraphWriter
from tests.support.compare import run_on_device

FAMILIES = ["cpu", "portable"]


def awkward_scores(random, shape):
    """Many ties, and every value that is not a number."""
    scores = np.where(random.random(shape) < 0.5, random.integers(-2, 9, shape) / 8, random.random(shape))
    odd = random.choice([np.nan, -np.inf, np.inf, -0.0], shape, p=[0.45, 0.3, 0.05, 0.2])
    return np.where(random.random(shape) < 0.05, odd, scores).astype(np.float32)


def assert_identical(graph, feeds, family):
    for feed, found in zip(feeds, run_on_device(graph, feeds, family=family), strict=True):
        expected = Interpreter(graph).run([feed[tensor.name] for tensor in graph.inputs])
        for name, value in zip(graph.outputs, expected, strict=True):
            np.testing.assert_array_equal(found[name], value, name)


@pytest.mark.parametrize("family", FAMILIES)
def test_best_class(family):
    random, writer, outputs = np.random.default_rng(0), GraphWriter(), {}
    shapes = {"wide": (301, 83), "narrow": (5, 3), "one": (7, 1), "turned": (21, 40)}
    for name, shape in shapes.items():
        scores = writer.input(name, TensorType(shape))
        scores = writer.transpose(scores, (1, 0)) if name == "turned" else scores
        factor = [writer.constant(random.random((301, 1)), np.float32)] if name == "wide" else []
        kept = writer.constant(np.arange(scores.shape[1]) % 3 != 1)
        outputs[f"{name} best"] = writer.apply(BestClass(), scores, kept, *factor)
    feeds = [{name: awkward_scores(random, shape) for name, shape in shapes.items()} for _ in range(2)]
    feeds[0]["wide"][:2] = [[np.nan], [-np.inf]]
    assert_identical(writer.finish(outputs), feeds, family)


@pytest.mark.parametrize("family", FAMILIES)
def test_select_rows(family):
    random, writer, outputs = np.random.default_rng(1), GraphWriter(), {}
    scores, rest = writer.input("scores", TensorType((700, 2))), writer.input("rest", TensorType((3, 700)))
    for op in [SelectRows(0.0, 5), SelectRows(0.5, 200), SelectRows(0.0, 700)]:
        rows, count = writer.apply_many(op, scores, writer.transpose(rest, (1, 0)))
        outputs |= {f"{op} rows": rows, f"{op} count": count}
    tables = [awkward_scores(random, (700, 2)) * scale for scale in (1, 0.6, 0.4)]
    tables += [np.full((700, 2), value, np.float32) for value in (0.5, -1)]
    tables.append(np.where(np.arange(700)[:, None] < [200, 0], 0.75, 0).astype(np.float32))  # exactly full
    feeds = [{"scores": table, "rest": random.random((3, 700), np.float32)} for table in tables]
    assert_identical(writer.finish(outputs), feeds, family)
