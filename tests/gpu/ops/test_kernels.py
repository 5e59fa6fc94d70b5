import math

import numpy as np
import pytest

from headrace.graph.ops.elementwise import FUNCTIONS
from headrace.graph.ops.movement import Broadcast, Concat, Pad, Slice
from headrace.graph.ops.pooling import Pool
from headrace.graph.ops.reduction import ArgReduce, Reduce, Softmax, Standardize
from headrace.graph.ops.resample import Resample, Taps
from headrace.graph.ops.window import Window
from tests.gpu.ops.packing import Cases
from tests.support.compare import assert_matches_reference, device_families, random_feed, run_on_device

every_family = pytest.mark.parametrize("family", device_families())


def rows():
    cases = Cases()
    for x, axes in [
        (cases.channels_last(1, 48, 7, 5), (2, 3)),
        (cases.variable(3, 1000), (1,)),
        (cases.variable(2, 45, 3), (1,)),
    ]:
        for op in (
            Reduce("mean", axes),
            Standardize(axes, 1e-5),
            Softmax(axes[0]),
            ArgReduce("max", axes[0]),
        ):
            cases.keep(f"{op} {x.shape}", cases.apply(op, x))
    cases.keep("log", cases.apply(Softmax(1, log=True), cases.variable(5, 32)))
    cases.keep("of nothing", cases.apply(Reduce("max", (1,)), cases.variable(2, 0)))
    cases.keep("integers", cases.apply(Reduce("min", (0, 2)), cases.variable(4, 3, 16, dtype=np.int8)))
    return cases.graph()


def windows():
    cases = Cases()
    x = cases.channels_last(1, 16, 9, 8)
    cases.keep("max", cases.apply(Pool("max", Window((3, 2), (2, 1), (1, 2), (1, 0), (0, 2))), x))
    cases.keep("two passes", cases.apply(Pool("sum", Window((7, 5), (1, 2), (1, 1), (3, 2), (2, 1))), x))
    cases.keep(
        "bytes", cases.apply(Pool("max", Window.square(9, 1, 4)), cases.variable(1, 3, 6, 6, dtype=np.uint8))
    )
    for mode in ("constant", "edge", "reflect", "symmetric", "wrap"):
        cases.keep(mode, cases.apply(Pad((0, 7, 1), (1, 2, 4), mode, 1.5), cases.variable(1, 3, 3)))
    rng = cases.rng
    taps = Taps(2, rng.integers(9, size=(5, 2)), rng.random((5, 2))), Taps(3, rng.integers(8, size=(11, 1)))
    cases.keep("resample", cases.apply(Resample(taps), x))
    return cases.graph()


@every_family
@pytest.mark.parametrize("make", [rows, windows])
def test_kernels_match_the_reference(make, family):
    assert_matches_reference(make(), family=family)


@every_family
def test_a_long_sum_keeps_its_digits(family):
    cases = Cases()
    cases.keep("sum", cases.apply(Reduce("sum", (0,)), cases.variable(2**20 + 1)))
    (found,) = run_on_device(cases.graph(), [{"input0": np.full(2**20 + 1, 0.1, np.float32)}], family=family)
    assert found["0 sum"] == pytest.approx(0.1 * (2**20 + 1), rel=1e-4)


@every_family
def test_special_values_come_out_as_in_numpy(family):
    values = np.array(
        [0, -0.0, 0.5, 1.5, -2.5, 100, -100, 2**23 + 1, 1e30, np.inf, -np.inf, np.nan] + [3] * 4, "f"
    )
    cases = Cases()
    x = cases.variable(16)
    for function, *others in [("sigmoid",), ("round",), ("max", 0), ("min", 6), ("softplus",), ("sign",)]:
        cases.keep(function, cases.map(function, x, *others))
    (found,) = run_on_device(cases.graph(), [{"input0": values}], family=family)
    for node, output in zip(cases.graph().nodes, found.values(), strict=True):
        (expected,) = node.evaluate([values, *(tensor.value for tensor in node.inputs[1:])])
        np.testing.assert_allclose(output, expected, rtol=1e-5, atol=1e-30, err_msg=node.op.kind)


@every_family
def test_gelu_keeps_the_digits_of_its_tail(family):
    cases, x = Cases(), np.linspace(-8, 8, 1024, dtype=np.float32)
    cases.keep("gelu", cases.map("gelu", cases.variable(1024)))
    (found,) = run_on_device(cases.graph(), [{"input0": x}], family=family)
    exact = [each * math.erfc(-each / 2**0.5) / 2 for each in x.tolist()]
    np.testing.assert_allclose(found["0 gelu"], exact, rtol=1e-4, atol=2e-8)


@pytest.mark.slow
@every_family
@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8, np.int32, np.int64, np.bool_])
def test_every_function_in_every_dtype(dtype, family):
    cases = Cases()
    for name, function in FUNCTIONS.items():
        if np.dtype(dtype).kind in function.kinds:
            dtypes = [np.bool_, dtype, dtype] if name == "where" else [dtype] * function.arity
            cases.keep(name, cases.map(name, *(cases.variable(3, 16, dtype=each) for each in dtypes)))
    assert_matches_reference(cases.graph(), family=family)


def random_movements(seed):
    """Views of views, written in place into concatenations and across the borders of stages."""
    cases = Cases(seed)
    rng, tensors = cases.rng, [cases.variable(2, 4, 6), cases.channels_last(1, 8, 3, 2)]
    for _ in range(24):
        x = tensors[rng.integers(max(0, len(tensors) - 5), len(tensors))]
        axis = int(rng.integers(x.rank))
        match rng.integers(7 if x.type.size < 500 else 4):
            case 0:
                y = cases.transpose(x, rng.permutation(x.rank).tolist())
            case 1:
                first = rng.choice([size for size in range(1, 9) if x.type.size % size == 0])
                y = cases.reshape(
                    x, [(first, x.type.size // first), (x.type.size // first, 1, first)][axis % 2]
                )
            case 2:
                start, step = int(rng.integers(x.shape[axis])), int(rng.choice([1, 2, -1]))
                y = cases.apply(Slice.of(x.shape, {axis: slice(start, None, step)}), x)
            case 3:
                y = cases.map("sub", cases.map("mul", x, x), cases.weights(x.shape[-1]))
                y = cases.map("tanh", y)
            case 4:
                y = cases.apply(Broadcast((2, *x.shape[-4:]) if x.rank < 5 else x.shape), x)
            case _:
                y = cases.apply(
                    Concat(axis), *rng.permutation([x, cases.map("neg", x), cases.weights(*x.shape)])
                )
        tensors.append(y)
        if rng.random() < 0.25:
            cases.keep("inner", y)
    cases.keep("last", tensors[-1])
    return cases.graph()


@every_family
@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 30))]
)
def test_random_movements_match_the_reference(seed, family):
    assert_matches_reference(random_movements(seed), family=family, stages=1 + seed % 3)


def test_a_frame_is_the_same_in_any_row_of_any_batch():
    graph, rng = windows(), np.random.default_rng(0)
    feeds = [random_feed(graph, rng) for _ in range(3)]
    (alone,), together = run_on_device(graph, feeds[2:], batch=3), run_on_device(graph, feeds, batch=3)
    np.testing.assert_equal(alone, together[2])
