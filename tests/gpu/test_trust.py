"""A family that is sabotaged gives way to the next."""

import logging

import numpy as np
import pyopencl as cl
import pytest
from click.testing import CliRunner

import headrace
from headrace.cli import devices as devices_command
from headrace.gpu import building, known_answer, trust
from headrace.gpu.compiler.target import FAMILY_VARIABLE, Target, families
from headrace.gpu.driver.devices import select_device
from headrace.gpu.driver.limits import Limits
from headrace.graph.ops.products import MatMul
from tests.gpu.ops.packing import Cases

SABOTAGES = {  # text to add to a family's prelude
    "cannot build": "#error sabotage",
    "cannot launch": "#define reqd_work_group_size(x, y, z) reqd_work_group_size(x, 2, z)\n"
    "#undef USUAL_GROUP\n#define USUAL_GROUP REQUIRED_GROUP",  # on NVIDIA, most kernels require none
    "wrong answers: product": "#undef MINIMUM\n#define MINIMUM(a, b) 0",
}


def product():
    cases = Cases()
    x, weights = cases.variable(24, 16), cases.weights(16, 32)
    return cases.finish({"product": cases.apply(MatMul(), x, weights)}), weights.value


@pytest.fixture(autouse=True)
def _no_verdicts_and_a_quick_check(tmp_path, monkeypatch):
    monkeypatch.setattr(trust, "cache_folder", lambda: tmp_path)
    monkeypatch.delenv(FAMILY_VARIABLE, raising=False)
    monkeypatch.setattr(known_answer, "model", lambda: product()[0])


@pytest.fixture
def sabotage(monkeypatch):
    render, added = building.render, {}
    monkeypatch.setattr(
        building,
        "render",
        lambda name, target: f"{render(name, target=target)}\n{added.get(target.family, '')}",
    )
    return added


def multiplied():
    """The target that served, once its answer is seen to be right."""
    graph, weights = product()
    engine, x = headrace.Engine(graph, backends=["opencl"], precision="fp32"), np.ones((24, 16), np.float32)
    np.testing.assert_allclose(engine.run({"input0": x})["product"], x @ weights, atol=1e-5)
    return engine._execution.device_model.plan.target


@pytest.mark.parametrize("reason", SABOTAGES)
def test_a_sabotaged_family_gives_way_with_a_warning(reason, sabotage, caplog):
    first, second, *_ = families(select_device())
    sabotage[first] = SABOTAGES[reason]
    for _ in range(2):  # the second time by the cached verdict, if there is one
        caplog.clear()
        assert multiplied().family == second
        (warning,) = [each.getMessage() for each in caplog.records if each.levelno == logging.WARNING]
        assert f"family={first} next={second}" in warning
        assert reason in warning


def test_a_device_on_which_all_fail_is_an_error(sabotage):
    sabotage.update(dict.fromkeys(families(select_device()), SABOTAGES["wrong answers: product"]))
    with pytest.raises(headrace.DeviceError, match=r"(?s)devices --check.*portable: wrong answers"):
        multiplied()
    done = CliRunner().invoke(devices_command.command, ["--check"])
    assert done.exit_code == 1
    assert "portable, fp32: FAILED: wrong answers" in done.output


def test_a_family_that_the_user_chose_gives_way_to_none(sabotage, monkeypatch):
    monkeypatch.setenv(FAMILY_VARIABLE, "portable")
    sabotage["portable"] = SABOTAGES["cannot build"]
    with pytest.raises(headrace.DeviceError, match=r"portable: .*cannot build"):
        multiplied()


def test_a_verdict_is_cached_until_the_command_checks_again(sabotage, monkeypatch):
    first = families(select_device())[0]
    sabotage[first] = SABOTAGES["wrong answers: product"]
    multiplied()
    sabotage.clear()
    assert multiplied().family != first
    done = CliRunner().invoke(devices_command.command, ["--check"])
    assert (done.exit_code, "FAILED" in done.output) == (0, False)
    assert select_device().driver in done.output
    monkeypatch.setattr(known_answer, "model", None)
    assert multiplied().family == first


def test_work_groups_shrink_to_what_a_built_kernel_allows(monkeypatch, caplog):
    """As on a Mali, where a kernel's registers decide."""
    enqueue, narrowed_for = cl.enqueue_nd_range_kernel, Limits.narrowed_for

    class Narrow:
        def get_work_group_info(self, name, device):
            return 16 if name == cl.kernel_work_group_info.WORK_GROUP_SIZE else 0

    def refusing(queue, kernel, size, group, *rest):
        return enqueue(queue, kernel, size, group if group[0] <= 16 else (2**20,), *rest)

    monkeypatch.setenv(FAMILY_VARIABLE, "portable")
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", refusing)
    monkeypatch.setattr(Limits, "narrowed_for", lambda self, _, *rest: narrowed_for(self, Narrow(), *rest))
    assert multiplied().largest_group == 16


def test_the_real_model_passes_and_its_judge_names_a_wrong_output(monkeypatch, tmp_path):
    monkeypatch.undo()
    monkeypatch.setattr(trust, "cache_folder", lambda: tmp_path)
    target = Target.of(select_device(), batch=1, precision="auto")
    trust.check(target)
    assert trust.cached_verdict(target) is True
    graph = known_answer.model()
    zeros = {tensor: np.zeros((known_answer.FRAMES, *tensor.shape)) for tensor in graph.outputs.values()}
    mistakes = known_answer.mistakes(graph, zeros, half=True)
    assert mistakes == [f"{name} (relative error 1)" for name in graph.outputs]
