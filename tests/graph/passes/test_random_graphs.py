"""Simplifying a seeded random graph keeps its results, whatever rules meet in it."""

import numpy as np
import pytest

from headrace.graph.layers import activations, convolution, normalization, pooling, rearrange
from headrace.graph.ops.window import Window
from headrace.graph.passes import simplify
from headrace.graph.reference import Interpreter
from headrace.graph.tensor import TensorType
from headrace.graph.writer import GraphWriter
from tests.support.compare import assert_matches_reference, device_families


def grow(writer, rng, x, tensors):
    """A new tensor of four axes, made from x and perhaps from earlier ones."""
    axis = int(rng.integers(4))

    def constant(*shape):
        return writer.constant(rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape), np.float32)

    def partner(fits):
        choices = [each for each in tensors if fits(each.shape)]
        return choices[rng.integers(len(choices))]

    match int(rng.integers(13)):
        case 0 | 1:
            return writer.transpose(x, [(0, 2, 3, 1), (0, 3, 1, 2), rng.permutation(4)][rng.integers(3)])
        case 2:
            return writer.reshape(x, rng.permutation(x.shape))
        case 3:
            start, step = int(rng.integers(x.shape[axis])), int(rng.choice([1, 1, 2, -1]))
            return rearrange.sliced(writer, x, {axis: slice(start, None, step)})
        case 4:
            other = partner(lambda shape: np.array_equal(np.delete(shape, axis), np.delete(x.shape, axis)))
            return rearrange.concat(writer, [x, other], axis)
        case 5:
            parts = rearrange.split(writer, x, [x.shape[axis] // 2, (x.shape[axis] + 1) // 2], axis)
            return rearrange.concat(writer, parts[:: rng.choice([1, -1])], axis)
        case 6:
            before, after = rng.integers(0, 2, (2, 4)) * [0, rng.random() < 0.2, 1, 1]
            mode, value = rng.choice(["constant", "constant", "edge"]), rng.choice([0, 0, 1])
            return rearrange.pad(writer, x, before.tolist(), after.tolist(), str(mode), float(value))
        case 7:
            features, size = rng.integers(1, 4, 2)
            weights = writer.map("div", constant(features, x.shape[1], size, size), x.shape[1] * size)
            bias = constant(features) if rng.random() < 0.5 else None
            return convolution.convolution(writer, x, weights, bias, Window.square(size, pad=size // 2))
        case 8:
            pool = (pooling.max_pool, pooling.average_pool)[rng.integers(2)]
            return pool(writer, x, Window.square(2, pad=1))
        case 9 | 10:
            function = str(rng.choice(["add", "sub", "mul", "div"]))
            operands = [x, constant(*[(), (x.shape[axis], *[1] * (3 - axis))][rng.integers(2)])]
            return writer.map(function, *operands[:: 1 if function == "div" else rng.choice([1, -1])])
        case 11:
            other = partner(lambda shape: all(a in (1, b) for a, b in zip(shape, x.shape, strict=True)))
            return writer.map(str(rng.choice(["add", "max"])), x, other)
    return [
        lambda: activations.softmax(writer, x, axis),
        lambda: pooling.reduce(writer, x, "mean", [axis], keep_dims=True),
        lambda: normalization.standardize(writer, x, [axis], 0.5),
        lambda: convolution.matmul(writer, x, constant(x.shape[3], 3)),
    ][rng.integers(4)]()


def random_graph(seed):
    rng, writer = np.random.default_rng(seed), GraphWriter()
    tensors = [writer.input("x", TensorType(rng.integers(1, 5, 4)))]
    for _ in range(14):
        x = tensors[-1 if rng.random() < 0.75 else rng.integers(len(tensors))]
        tensors.append(grow(writer, rng, x, tensors))
    return writer.finish({"y": tensors[-1], "inner": tensors[rng.integers(len(tensors))]})


@pytest.mark.parametrize("count", [200, pytest.param(10_000, marks=pytest.mark.slow)])
def test_results_and_interface_are_kept(count):
    shrunk = 0
    for seed in range(count):
        graph = random_graph(seed)
        simple = simplify(graph)
        assert (simple.inputs, list(simple.outputs)) == (graph.inputs, list(graph.outputs))
        assert len({node.name for node in simple.nodes}) == len(simple.nodes)
        x = np.random.default_rng(seed).standard_normal(graph.inputs[0].shape, np.float32)
        for found, expected in zip(Interpreter(simple).run([x]), Interpreter(graph).run([x]), strict=True):
            np.testing.assert_allclose(found, expected, 1e-4, 1e-4, err_msg=f"seed {seed}", strict=True)
        shrunk += len(simple.nodes) < len(graph.nodes)
    assert shrunk > count / 2


@pytest.mark.slow
@pytest.mark.parametrize("family", device_families())
@pytest.mark.parametrize("seed", range(40))
def test_the_device_runs_random_graphs(seed, family):
    assert_matches_reference(random_graph(seed), family=family, stages=1 + seed % 3)
