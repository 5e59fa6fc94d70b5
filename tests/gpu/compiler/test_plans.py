import itertools

import numpy as np
import pytest

import headrace
from headrace.gpu.building import Programs
from headrace.gpu.compiler.memory import Block, largest_live_set, plan_arena
from headrace.graph.ops.movement import Broadcast, Concat, Slice
from headrace.graph.ops.products import Conv, MatMul
from headrace.graph.ops.window import Window
from headrace.graph.tensor import TensorType
from tests.gpu.ops.packing import Cases
from tests.gpu.plans import launches_of, plan_of


def convolved(cases, x, features=16):
    return cases.apply(
        Conv(Window.square(1)), x, cases.weights(features, x.shape[1], 1, 1), cases.weights(features)
    )


def residual_network(blocks=8):
    cases = Cases()
    x = convolved(cases, cases.channels_last(1, 16, 8, 8))
    for _ in range(blocks):
        inner = cases.map("max", convolved(cases, x, 32), 0)
        x = cases.map("max", cases.map("add", convolved(cases, inner), x), 0)
    cases.keep("y", x)
    return cases.graph()


def test_bias_activation_and_residual_need_no_kernel_of_their_own():
    launches = launches_of(residual_network())
    assert len(launches) == 17
    assert len({launch.source for launch in launches}) <= 4


def test_splitting_and_joining_channels_copies_nothing():
    cases = Cases()
    x = convolved(cases, cases.channels_last(1, 16, 8, 8), 32)
    low, high = (cases.apply(Slice.of(x.shape, {1: slice(start, start + 16)}), x) for start in (0, 16))
    cases.keep("y", convolved(cases, cases.apply(Concat(1), low, high, convolved(cases, high))))
    assert len(launches_of(cases.graph())) == 3


@pytest.mark.parametrize("stages", [1, 2, 4])
def test_stages_are_balanced_and_their_arenas_tight(stages):
    plan = plan_of(residual_network(), stages=stages)
    flops = [sum(launch.flops for launch in subgraph.launches) for subgraph in plan.subgraphs]
    assert len(flops) == stages
    assert max(flops) <= 1.5 * min(flops)
    assert all(subgraph.arena_bytes <= 1.3 * subgraph.live_bytes for subgraph in plan.subgraphs)


@pytest.mark.parametrize("seed", range(20))
def test_blocks_that_live_together_share_no_byte(seed):
    rng = np.random.default_rng(seed)
    blocks = [Block(int(rng.integers(1, 5000)), first, first + int(rng.integers(6))) for first in range(30)]
    offsets, size = plan_arena(blocks)
    for (a, start_a), (b, start_b) in itertools.combinations(zip(blocks, offsets, strict=True), 2):
        if a.first <= b.last and b.first <= a.last:
            assert start_a + a.nbytes <= start_b or start_b + b.nbytes <= start_a
    assert largest_live_set(blocks) <= size < sum(block.nbytes for block in blocks)


def test_halves_end_at_the_last_product():
    cases = Cases()
    last = convolved(cases, convolved(cases, cases.channels_last(1, 16, 4, 4)))
    cases.keep("a", cases.map("exp", last))
    cases.keep("b", cases.map("sin", last))
    written = [
        launch.views[-1].dtype for launch in launches_of(cases.graph(), precision="fp16", family="cpu")
    ]
    assert written == [np.float16, np.float32, np.float32, np.float32]


def test_names_from_a_model_never_reach_a_kernel():
    cases = Cases()
    cases.scope = "*/ marker {{ 7 * 7 }}"
    x = cases.input("marker", TensorType((4, 4)))
    plan = plan_of(cases.finish({"marker": cases.apply(MatMul(), x, cases.weights(4, 4))}))
    assert "marker" in plan.subgraphs[0].launches[0].node
    assert "marker" not in Programs(plan).programs[0].source


@pytest.mark.parametrize(
    ("size", "count", "complaint"), [(2**31 - 1, 1, "the limit is"), (2**28, 200, "device memory")]
)
def test_a_model_that_cannot_fit_is_refused_before_anything_is_allocated(size, count, complaint):
    cases = Cases()
    x = cases.apply(Broadcast((size,)), cases.variable(1))
    for number in range(count):
        cases.keep("y", cases.map("add", x, number + 1))
    with pytest.raises(headrace.DeviceError, match=f"{complaint}.*smaller batch"):
        headrace.Engine(cases.graph(), backends=["opencl"], batch=4)
