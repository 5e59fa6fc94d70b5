"""The pass that makes integer ops, against the float graph that it starts from."""

import numpy as np
import pytest

from headrace import Engine
from headrace.errors import ModelError
from headrace.graph.layers import pooling
from headrace.graph.layers.quantization import dequantize, quantize
from headrace.graph.ops.products import Conv, MatMul
from headrace.graph.ops.window import Window
from headrace.graph.passes.quantization import fuse_quantization
from headrace.graph.reference import Interpreter
from headrace.graph.tensor import Quantization, TensorType
from headrace.graph.writer import GraphWriter


def real_input(writer, shape, dtype=np.uint8, zero_point=0, scale=1.0):
    return dequantize(writer, writer.input("x", TensorType(shape, dtype, Quantization(scale, zero_point))))


def real_constant(writer, steps, scale=1.0, axis=None):
    return dequantize(writer, writer.constant(steps, quantization=Quantization(scale, 0, axis)))


def kinds(graph):
    return [node.op.kind for node in graph.nodes]


def test_a_layer_is_one_integer_product_and_one_multiplication():
    writer = GraphWriter()
    x = real_input(writer, (1, 2, 3, 3), zero_point=7, scale=0.5)
    weights = real_constant(writer, np.ones((2, 2, 1, 1), np.int8), [0.25, 0.5], axis=0)
    y = writer.apply(Conv(Window.square(1)), x, weights, writer.constant([1, -2], np.float32))
    y = quantize(writer, writer.map("min", writer.map("max", y, 0), 6), Quantization(0.1, -100), np.int8)
    graph = fuse_quantization(writer.finish({"y": y}))
    assert kinds(graph) == ["Conv", "Cast", "Mul", "Round", "Add", "Max", "Min", "Cast"]
    conv, low, high = graph.nodes[0], *graph.nodes[5:7]
    assert (conv.op.zero_point, conv.inputs[2].value.tolist()) == (7, [8, -8])
    assert (low.inputs[1].value, high.inputs[1].value) == (-100, -40)


@pytest.mark.parametrize("seed", range(60))
def test_any_chain_after_a_product_keeps_its_values(seed):
    random, writer = np.random.default_rng(seed), GraphWriter()
    dtype, scale = random.choice([np.uint8, np.int8]), np.float32(random.uniform(1e-3, 2e-2, 5))
    x = real_input(writer, (9, 13), dtype, random.integers(100), 0.02)
    y = writer.apply(MatMul(), x, real_constant(writer, random.integers(-127, 128, (13, 5), "i1"), scale, 1))
    bias = random.integers(-9000, 9000, 5) * (scale * np.float32(0.02))
    constants = [bias, random.normal(0, 2), random.normal(0, 2, 5), random.normal(0, 2, (2, 1, 1))]
    for function in random.choice(["add", "max", "min"], random.integers(5)):
        operands = [y, writer.constant(constants[random.choice(4, p=[0.3, 0.5, 0.1, 0.1])], np.float32)]
        y = writer.map(function, *operands[:: random.choice([1, -1])])
    graph = writer.finish({"y": y, "stored": quantize(writer, y, Quantization(0.07, 100), dtype)})
    inputs = [random.integers(0, 256, (9, 13)).astype(dtype)]
    (real, stored), expected = (
        Interpreter(fuse_quantization(graph)).run(inputs),
        Interpreter(graph).run(inputs),
    )
    np.testing.assert_allclose(real, expected[0], atol=1e-4)
    assert np.abs(stored.astype(int) - expected[1]).max() <= 1
    assert np.mean(stored != expected[1]) < 0.05


@pytest.mark.parametrize(("backend", "precision"), [("reference", "fp32"), ("opencl", "fp16")])
def test_sums_are_exact_beyond_what_floats_hold(backend, precision):
    """The running sum passes 2**24 and comes back, so only integers keep the odd units."""
    writer, depth = GraphWriter(), 4096
    steps = np.repeat(np.int8([127, -127]), depth // 2)[:, None].repeat(3, 1)
    steps[depth // 2] = [-126, -127, -128]
    steps = np.column_stack([steps, np.full(depth, 127, np.int8)])  # this sum is also too large for a half
    y = writer.apply(MatMul(), real_input(writer, (2, depth)), real_constant(writer, steps))
    engine = Engine(writer.finish({"y": y}), backends=[backend], precision=precision)
    outputs = engine.run({"x": np.full((2, depth), 255, np.uint8)})
    assert outputs["y"].tolist() == [[255, 0, -255, 255 * 127 * depth]] * 2


@pytest.mark.parametrize("backend", ["reference", "opencl"])
def test_a_mean_of_values_that_cancel_is_exact(backend):
    """Calibration gives the mean of normalised features a tiny scale, which magnifies any rounding."""
    writer, random = GraphWriter(), np.random.default_rng(0)
    x = real_input(writer, (1, 9, 4, 6), np.int8, -35, 0.01787)
    means = {
        "mean": pooling.global_pool(writer, x, "mean"),
        "pool": pooling.sum_pool(writer, x, Window.square(4)),
    }
    graph = writer.finish(
        {name: quantize(writer, y, Quantization(1e-9), np.int8) for name, y in means.items()}
    )
    steps = random.integers(-90, 90, (1, 9, 2, 6))
    outputs = Engine(graph, backends=[backend]).run({"x": np.concatenate([steps, -steps], 2) - 35})
    assert not any(each.any() for each in outputs.values())


def test_sums_that_could_overflow_are_made_in_floats():
    writer, depth = GraphWriter(), 70_000
    weights = real_constant(writer, np.full((depth, 1), 127, np.int8))
    graph = writer.finish({"y": writer.apply(MatMul(), real_input(writer, (1, depth)), weights)})
    (y,) = Interpreter(fuse_quantization(graph)).run([np.full((1, depth), 255, np.uint8)])
    np.testing.assert_allclose(y, 255 * 127 * depth, rtol=1e-4)


def test_a_bias_that_would_overflow_is_added_in_floats():
    writer = GraphWriter()
    y = writer.apply(MatMul(), real_input(writer, (1, 1)), real_constant(writer, np.int8([[100]])))
    graph = writer.finish({"y": writer.map("add", writer.map("add", y, 2.0**30), 2.0**30)})
    (y,) = Interpreter(fuse_quantization(graph)).run([np.uint8([[255]])])
    np.testing.assert_allclose(y, 2**31 + 25500, rtol=1e-6)


def test_a_pinned_activation_stays_on_its_backend():
    writer = GraphWriter()
    y = writer.apply(MatMul(), real_input(writer, (1, 1)), real_constant(writer, np.int8([[100]])))
    writer.scope, writer.backend = "relu", "reference"
    y = writer.map("max", y, 0)
    writer.scope, writer.backend = "end", None
    graph = fuse_quantization(writer.finish({"y": quantize(writer, y, Quantization(2), np.uint8)}))
    assert [(node.name, node.op.kind) for node in graph.nodes if node.backend] == [("relu", "Max")]


@pytest.mark.parametrize(
    ("quantization", "dtype", "message"),
    [
        (Quantization(0), np.uint8, "scales other than 0"),
        (Quantization(np.nan), np.uint8, "finite scales"),
        (Quantization(1, -1), np.uint8, "a zero point that fits uint8, found -1"),
        (Quantization([1, 2], 0, axis=1), np.int8, r"one per index of axis 1 of int8\[2, 3\], found 2"),
        (Quantization([1, 2], 0, axis=2), np.int8, "a quantisation axis"),
        (Quantization(1), np.int32, "8 or 16 bits"),
    ],
)
def test_an_impossible_quantisation_is_refused(quantization, dtype, message):
    writer = GraphWriter()
    with pytest.raises(ModelError, match=message):
        quantize(writer, writer.input("x", TensorType((2, 3))), quantization, dtype)
