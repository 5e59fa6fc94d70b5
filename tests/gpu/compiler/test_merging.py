"""A CPU's cores see each other's memory, so merged launches can be tried there too."""

import attrs
import numpy as np
import pytest

from headrace.gpu.compiler.target import Target
from headrace.graph.ops.movement import Concat
from headrace.graph.ops.reduction import Reduce, Softmax, Standardize
from headrace.graph.reference import Interpreter
from headrace.stages.execution.compiled import Execution, ExecutionSettings, Work
from tests.gpu.ops.packing import Cases
from tests.gpu.plans import launches_of, plan_of
from tests.support.compare import relative_error


@pytest.fixture(autouse=True)
def always_merging(monkeypatch):
    original = Target.of
    monkeypatch.setattr(
        Target, "of", lambda *a, **k: attrs.evolve(original(*a, **k), merges=True, chains=False)
    )


def branches(blocks):
    """Each block has two steps that can run together, and every work-group needs the results of others."""
    cases = Cases()
    x = cases.variable(48, 64)
    for _ in range(blocks):
        left, right = cases.apply(Standardize((0,), 1e-5), x), cases.apply(Softmax(1), x)
        both = cases.reshape(cases.apply(Concat(0), left, right), (2, 48, 64))
        x = cases.reshape(cases.apply(Reduce("sum", (0,)), both), (48, 64))
    cases.keep("y", x)
    return cases.graph()


def test_a_merged_launch_is_right_each_time_and_for_any_number_of_frames():
    graph, rng = branches(5), np.random.default_rng(0)
    execution = Execution(graph, ExecutionSettings(batch=3, precision="fp32", stages=2, choices={}))
    assert [len(each.plan.launches) for each in execution.device_model.subgraphs] == [1, 1]
    for turn, frames in enumerate([3, 1, 2, 3, 3]):
        x = rng.standard_normal((frames, 48, 64), np.float32)
        (found,) = execution.finish(Work(turn % execution.slots, frames, {"input0": x})).values()
        assert relative_error(found, [Interpreter(graph).run([each])[0] for each in x]) < 1e-4


def test_memory_is_reused_inside_a_merged_launch():
    (short,), (long,) = (plan_of(branches(blocks)).subgraphs for blocks in (3, 12))
    assert long.arena_bytes == short.arena_bytes


def test_long_work_and_profiles_keep_their_own_launches():
    cases = Cases()
    x = cases.apply(Softmax(1), cases.apply(Standardize((0,), 1e-5), cases.variable(2048, 2048)))
    cases.keep("y", x)
    assert len(launches_of(cases.graph())) == 2
    assert len(launches_of(branches(1), profile=True)) > len(launches_of(branches(1))) == 1
