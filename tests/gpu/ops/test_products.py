import numpy as np
import pytest

from headrace.graph.ops.products import Conv, MatMul
from headrace.graph.ops.reduction import Reduce
from headrace.graph.ops.window import Window
from tests.gpu.ops.packing import Cases
from tests.gpu.plans import launches_of, plan_of
from tests.support.compare import assert_matches_reference, device_families

every_family = pytest.mark.parametrize("family", device_families())


def convolution(cases, shape, features, window, groups=1, *, dtype=np.float32, zero_point=0, dynamic=False):
    is_float = np.dtype(dtype).kind == "f"
    x = (cases.variable if shape[1] < 8 else cases.channels_last)(*shape, dtype=dtype)
    make = cases.variable if dynamic else cases.weights
    weights = make(features, shape[1] // groups, *window.size, dtype=dtype if is_float else np.int16)
    bias = make(features, dtype=dtype if is_float else np.int32)
    y = cases.apply(Conv(window, groups, zero_point), x, weights, bias)
    y = cases.map("max", cases.map("add", y, cases.variable(*y.shape, dtype=y.dtype)), 0)
    cases.keep(f"{shape} {features} {window} {groups} {y.dtype}", y)


def awkward_convolutions():
    cases = Cases()
    convolution(cases, (1, 3, 13, 11), 45, Window.square(7, 2, 3))
    convolution(cases, (2, 45, 8, 7), 19, Window((3, 2), (2, 1), (1, 2), (0, 2), (1, 0)))
    convolution(cases, (1, 64, 7, 7), 72, Window.square(3, 1, 1))
    convolution(cases, (1, 24, 1, 1), 3, Window.square(1))
    convolution(cases, (1, 24, 5, 5), 18, Window.square(3, 1, 1), groups=3, dynamic=True)
    convolution(cases, (1, 48, 6, 9), 48, Window.square(3, 2, 1), groups=48)
    convolution(cases, (1, 45, 5, 6), 45, Window.square(3, 1, 1), 45, dtype=np.uint8, zero_point=131)
    convolution(cases, (1, 20, 5, 5), 21, Window.square(3, 1, 1), dtype=np.uint8, zero_point=119)
    return cases.graph()


def matrix_products():
    cases = Cases()
    for left, right in [
        (cases.variable(1, 512), cases.weights(512, 45)),
        (cases.variable(2, 3, 13, 20), cases.variable(3, 20, 13)),
        (cases.weights(5, 7), cases.variable(2, 7, 64)),
        (cases.variable(4, 0), cases.variable(0, 3)),
    ]:
        cases.keep(f"{left.shape} {right.shape}", cases.apply(MatMul(), left, right))
    left, right = cases.variable(9, 33, dtype=np.int8), cases.variable(33, 5, dtype=np.int8)
    cases.keep("integers", cases.apply(MatMul(-7), left, right))
    return cases.graph()


def byte_products():
    """Weights count from any zero point, and each operand reaches both ends of its range."""
    cases = Cases()
    for dtype, zero_point, low, high, depth in [
        (np.uint8, 0, -255, 0, 37),
        (np.int8, 127, -3, 252, 64),
        (np.uint8, 128, -200, 200, 8),
    ]:
        weights = cases.rng.choice([low, high, low + 1, 0], (depth, 21))
        y = cases.apply(
            MatMul(zero_point), cases.variable(13, depth, dtype=dtype), cases.constant(weights, np.int16)
        )
        cases.keep(f"weights from {low} to {high}", y)
    return cases.graph()


@every_family
@pytest.mark.parametrize(("largest", "nbytes"), [(127, 1), (200, 2)])
def test_weights_that_fit_bytes_are_stored_as_bytes(largest, nbytes, family):
    cases = Cases()
    weights = cases.constant(cases.rng.choice([-largest, largest], (512, 384)), np.int16)
    cases.keep("y", cases.apply(MatMul(3), cases.variable(13, 512, dtype=np.uint8), weights))
    (subgraph,) = plan_of(cases.graph(), family=family).subgraphs
    assert min(2, subgraph.constant_bytes // weights.type.size) == nbytes


@every_family
@pytest.mark.parametrize("make", [awkward_convolutions, matrix_products, byte_products])
def test_products_match_the_reference(make, family):
    assert_matches_reference(make(), family=family, precision="fp16" if "mma" in family else "fp32")


@every_family
def test_halves_pass_between_products(family):
    cases = Cases()
    x = cases.variable(1, 3, 12, 12)
    for features, groups in [(16, 1), (16, 16), (21, 1)]:
        weights = cases.weights(features, x.shape[1] // groups, 3, 3)
        x = cases.apply(Conv(Window.square(3, 1, 1), groups), x, weights)
    cases.keep("chain", x)
    for scale in (1e-9, 1e7):
        weights = cases.map("mul", cases.weights(16, 8), scale)
        cases.keep(f"weights beyond halves {scale}", cases.apply(MatMul(), cases.variable(3, 16), weights))
    assert_matches_reference(cases.graph(), family=family, precision="fp16")


def random_convolutions(seed):
    cases = Cases(seed)
    rng = cases.rng
    for _ in range(8):
        rank, groups = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 1, 2, 5])
        channels, features = groups * rng.choice([1, 3, 8, 45, 64], 2)
        if rng.random() < 0.25:
            groups = features = channels
        size = rng.choice([1, 2, 3, 5, 33 if rank == 1 else 3], rank)
        window = Window(size, *rng.integers(1, 3, (2, rank)), *rng.integers(0, 3, (2, rank)))
        spatial = np.maximum(rng.integers(1, 9, rank), np.subtract(window.extent, window.before))
        dtype = [np.float32, np.float32, np.float32, np.float16, np.uint8, np.int8][rng.integers(6)]
        zero_point = 0 if np.dtype(dtype).kind == "f" else int(rng.integers(100))
        shape = (int(rng.integers(1, 3)), int(channels), *spatial.tolist())
        options = {"dtype": dtype, "zero_point": zero_point, "dynamic": rng.random() < 0.2}
        convolution(cases, shape, int(features), window, int(groups), **options)
    return cases.graph()


@every_family
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))])
def test_random_convolutions_match_the_reference(seed, family):
    precision = "fp16" if "mma" in family or seed % 4 == 3 else "fp32"
    assert_matches_reference(random_convolutions(seed), family=family, precision=precision)


@every_family
@pytest.mark.parametrize(
    "rank", [0, 1, *(pytest.param(rank, marks=pytest.mark.slow) for rank in range(2, 8))]
)
def test_depthwise_windows_overhang_a_single_row_or_column(rank, family):
    cases = Cases()
    for sides in [(1, 1), (1, 6), (6, 1)]:
        convolution(cases, (2, 8, *sides), 8, Window.square(3, 1, 2), groups=8)
    convolution(cases, (2, 8, 1), 8, Window((5,), (1,), (1,), (4,), (4,)), groups=8)
    graph, settings = cases.graph(), {"family": family, "precision": "fp32"}
    assert_matches_reference(graph, choices=variants_at(rank, graph, settings), **settings)


def offered_choices(graph, settings):
    return [choice for launch in launches_of(graph, **settings) for choice in launch.choices]


def variants_at(rank, graph, settings):
    offered = offered_choices(graph, settings)
    return {choice.layer: choice.variants[rank % len(choice.variants)] for choice in offered}


@every_family
@pytest.mark.parametrize("rank", [1, *(pytest.param(rank, marks=pytest.mark.slow) for rank in range(2, 12))])
def test_every_variant_gives_the_same_answer(rank, family):
    cases = Cases()
    convolution(cases, (1, 256, 7, 7), 40, Window.square(3, 1, 1))
    convolution(cases, (1, 16, 9, 9), 16, Window.square(5, 1, 2), groups=16)
    convolution(cases, (1, 6, 7, 9), 6, Window((3, 4), (2, 1), (2, 1), (3, 0), (1, 2)), groups=6)
    convolution(cases, (1, 256, 3, 3), 24, Window.square(3, 1, 1), groups=2, dtype=np.uint8, zero_point=7)
    cases.keep("dynamic", cases.apply(MatMul(), cases.variable(2, 5, 1024), cases.variable(2, 1024, 24)))
    graph, settings = cases.graph(), {"family": family, "precision": "fp16" if "mma" in family else "fp32"}
    choices = variants_at(rank, graph, settings)
    assert len(choices) >= 3
    assert_matches_reference(graph, choices=choices, **settings)


@pytest.mark.slow
@pytest.mark.skipif("wgmma" not in device_families(), reason="needs Hopper")
@pytest.mark.parametrize("rank", range(10))
def test_every_streamed_variant_gives_the_same_answer(rank):
    cases = Cases()
    convolution(cases, (1, 40, 101, 99), 203, Window.square(3, 1, 1))
    x = cases.map(
        "add", cases.apply(MatMul(), cases.variable(9001, 328), cases.weights(328, 200)), cases.weights(200)
    )
    cases.keep("residual", cases.map("add", x, cases.variable(9001, 200)))
    graph, settings = cases.graph(), {"family": "wgmma", "precision": "fp16"}
    offered = offered_choices(graph, settings)
    choices = {choice.layer: choice.variants[rank] for choice in offered}
    assert ["streamed" in variant for variant in choices.values()] == [True, True]
    assert_matches_reference(graph, choices=choices, **settings)


@every_family
def test_a_depthwise_layer_also_adds_up_for_its_mean(family):
    cases = Cases()
    for shape in [(2, 64, 45, 47), (1, 96, 1500)]:
        window = Window.square(3, 1, 1) if len(shape) == 4 else Window((3,), (1,), (1,), (1,), (1,))
        weights = cases.weights(shape[1], 1, *window.size)
        y = cases.map("max", cases.apply(Conv(window, shape[1]), cases.channels_last(*shape), weights), 1)
        cases.keep("gated", cases.map("mul", y, cases.apply(Reduce("mean", range(2, len(shape))), y)))
    graph, settings = cases.graph(), {"family": family, "batch": 16}
    means = [each for each in launches_of(graph, **settings, profile=True) if each.template == "rows.cl"]
    assert family == "cpu" or means[0].views[0].size < 16 * 2 * 64 * 45 * 47 / 4
    assert_matches_reference(graph, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("family", [family for family in device_families() if "mma" in family])
@pytest.mark.parametrize("rank", range(4))
def test_every_thin_variant_gives_the_same_answer(rank, family):
    cases = Cases()
    convolution(cases, (1, 3, 203, 201), 21, Window.square(3, 2, 1))
    convolution(cases, (1, 24, 101, 99), 40, Window.square(3, 1, 1))
    convolution(cases, (1, 40, 101, 99), 203, Window.square(1))
    graph, settings = cases.graph(), {"family": family, "precision": "fp16", "batch": 16}
    offered = offered_choices(graph, settings)
    thin = {choice.layer: [each for each in choice.variants if "thin" in each] for choice in offered}
    assert len(thin) == 3
    choices = {layer: variants[rank % len(variants)] for layer, variants in thin.items()}
    assert_matches_reference(graph, choices=choices, **settings)
