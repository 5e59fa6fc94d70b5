"""On a CPU, each core takes a frame through a chain of steps, and spare cores share a frame."""

import os
import subprocess
import sys

import numpy as np
import pytest

from headrace.gpu.building import Programs
from headrace.gpu.compiler import chaining
from headrace.gpu.driver.devices import select_device
from headrace.graph.ops.products import MatMul
from headrace.graph.ops.reduction import Standardize
from headrace.graph.reference import Interpreter
from headrace.stages.execution.compiled import Execution, ExecutionSettings, Work
from tests.gpu.ops.packing import Cases
from tests.gpu.plans import plan_of
from tests.support.compare import assert_matches_reference, relative_error
from tests.support.paths import ROOT

pytestmark = pytest.mark.skipif(not select_device().limits.has_cpu_threads, reason="only a CPU runs chains")


def layers(count):
    """Every work-group needs results of all the others in the step before, and the arena is reused."""
    cases = Cases()
    x = cases.variable(384, 64)
    for _ in range(count):
        x = cases.apply(
            Standardize((0,), 1e-5), cases.map("add", x, cases.apply(MatMul(), x, cases.weights(64, 64)))
        )
    cases.keep("y", x)
    return cases.graph()


def check_any_number_of_frames(turns):
    graph, rng = layers(4), np.random.default_rng(0)
    execution = Execution(graph, ExecutionSettings(batch=5, precision="fp32", stages=2, choices={}))
    x = rng.standard_normal((5, 384, 64), np.float32)
    expected = np.stack([Interpreter(graph).run([each])[0] for each in x])
    for turn in range(turns):
        chosen = rng.permutation(5)[: 1 + turn % 5]
        (found,) = execution.finish(Work(turn % execution.slots, len(chosen), {"input0": x[chosen]})).values()
        assert relative_error(found, expected[chosen]) < 1e-4


@pytest.mark.parametrize("flops", [0, 1e7, 1e12])
def test_chains_of_any_length_are_right_for_any_number_of_frames(flops, monkeypatch):
    monkeypatch.setattr(chaining, "_CHAIN_FLOPS", flops)
    check_any_number_of_frames(20)


def test_more_threads_than_cores_still_finish_and_are_right():
    """They are put to sleep in the middle of steps, so others give up waiting for them."""
    script = "from tests.gpu.compiler.test_chaining import *; check_any_number_of_frames(200)"
    threads = dict.fromkeys(["POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"], "11")
    subprocess.run([sys.executable, "-c", script], env={**os.environ, **threads}, cwd=ROOT, check=True)


def test_more_inputs_than_a_kernel_has_arguments_and_frames_of_an_odd_size():
    cases = Cases()
    for _ in range(40):
        cases.keep("y", cases.apply(MatMul(), cases.variable(1, 9), cases.weights(9, 17)))
    assert len(plan_of(cases.graph()).subgraphs[0].enqueued) == 2
    assert_matches_reference(cases.graph())


def test_every_batch_size_and_every_repeated_layer_share_the_compiled_kernel(monkeypatch):
    monkeypatch.setattr(chaining, "_CHAIN_FLOPS", 1e7)
    plans = [plan_of(layers(count), batch=batch) for count, batch in [(3, 1), (3, 7), (30, 2)]]
    assert len(plans[-1].subgraphs[0].enqueued) > 10
    assert len({program.source for plan in plans for program in Programs(plan).programs}) == 1
