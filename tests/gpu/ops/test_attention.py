import numpy as np
import pytest

from headrace.graph.ops.attention import Attention
from headrace.graph.ops.sampling import DeformableSample, GridSample
from tests.gpu.ops.packing import Cases
from tests.gpu.plans import launches_of
from tests.support.compare import assert_matches_reference, device_families, random_feed

every_family = pytest.mark.parametrize("family", device_families())


def precision_of(family):
    return "fp16" if "mma" in family else "fp32"


def attend(cases, heads, rows, length, depth, columns, *biases, **options):
    """With the heads side by side in memory, as a projection leaves them."""
    operands = [
        cases.transpose(cases.variable(count, heads, size), [1, 0, 2])
        for count, size in ((rows, depth), (length, depth), (length, columns))
    ]
    y = cases.apply(Attention(**{"scale": depth**-0.5, **options}), *operands, *biases)
    cases.keep(f"{heads}x{rows}x{length}x{depth}x{columns}", cases.map("mul", y, cases.weights(columns)))


def awkward_heads():
    cases = Cases()
    hidden = np.where(np.arange(70) < np.arange(21).reshape(-1, 1) * 4, -np.inf, 0)  # first keys, then all
    attend(cases, 2, 21, 70, 24, 13, cases.constant(hidden, np.float32), zero_if_blind=True)
    attend(cases, 3, 5, 7, 5, 40, cases.variable(3, 1, 7), cases.weights(5, 7), scale=-0.5)
    return cases.graph()


def usual_heads():
    cases = Cases()
    attend(cases, 2, 197, 197, 64, 64)
    attend(cases, 3, 49, 49, 32, 32, cases.weights(3, 49, 49))
    attend(cases, 1, 70, 300, 80, 136)
    attend(cases, 1, 130, 1370, 64, 64)
    attend(cases, 1, 3, 20, 300, 264)
    attend(cases, 8, 1, 1, 8, 8)
    lowest = np.finfo(np.float32).min
    attend(cases, 1, 4, 66, 16, 16, cases.constant(np.tril(np.full((4, 66), lowest), 63), np.float32))
    return cases.graph()


@every_family
@pytest.mark.parametrize("make", [awkward_heads, pytest.param(usual_heads, marks=pytest.mark.slow)])
def test_attention_matches_the_reference(make, family):
    assert_matches_reference(make(), family=family, precision=precision_of(family))


@pytest.mark.slow
@every_family
@pytest.mark.parametrize("rank", range(12))
def test_every_variant_gives_the_same_answer(rank, family):
    cases = Cases()
    attend(cases, 2, 150, 333, 64, 64)
    attend(cases, 2, 150, 333, 32, 64)
    if "mma" in family:  # long enough for a launch of its own
        attend(cases, 8, 1100, 1100, 64, 64)
    graph, settings = cases.graph(), {"family": family, "precision": precision_of(family)}
    offered = [choice for launch in launches_of(graph, **settings) for choice in launch.choices]
    choices = {choice.layer: choice.variants[rank % len(choice.variants)] for choice in offered}
    assert_matches_reference(graph, choices=choices, **settings)


@every_family
def test_no_scores_are_written(family):
    cases = Cases()
    attend(cases, 2, 1000, 1000, 16, 16)
    launches = launches_of(cases.graph(), family=family, precision=precision_of(family), batch=1)
    assert max(view.storage.nbytes for launch in launches for view in launch.views) <= 2 * 1000 * 16 * 4


@every_family
def test_sampling_matches_the_reference(family):
    cases = Cases()
    x, grid = cases.channels_last(2, 8, 5, 7), cases.variable(2, 9, 3, 2)
    for op in (GridSample(), GridSample("nearest", "border", align_corners=True)):
        cases.keep(str(op), cases.apply(op, x, grid))
    maps = (x, grid, cases.variable(2, 8, 1, 3), cases.variable(2, 9, 2, 2))
    cases.keep("deformable", cases.apply(DeformableSample(GridSample()), cases.variable(2, 1, 9, 5), *maps))
    feed = random_feed(cases.graph(), cases.rng)
    feed[grid.name][0, 0] = [[np.nan, 0], [np.inf, 0], [0, -1e30]]
    assert_matches_reference(cases.graph(), [feed], family=family)
