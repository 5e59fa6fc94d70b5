"""Helpers fill the driver's cache with what the real launches will ask for."""

import contextlib
import logging
import os
import subprocess
import sys

import pytest

from headrace.gpu import building
from headrace.gpu.driver.completion import Completion
from headrace.gpu.driver.devices import select_device
from tests.gpu.ops.packing import Cases
from tests.gpu.plans import plan_of
from tests.support.paths import ROOT

SCRIPT = """
import os, pathlib
from headrace.gpu import building, runtime
from headrace.gpu.compiler import chaining
from tests.gpu.driver.test_precompile import plan_of_kernels

def compiled():
    return len(list(pathlib.Path(os.environ["POCL_CACHE_DIR"]).rglob("*.so")))

building._SOURCE_WORTH_A_PROGRAM, building.usable_cores = 1, lambda: 2
chaining._KERNEL_SOURCE = 1
plan = plan_of_kernels(3)
programs = building.Programs(plan)
with programs.compiling():
    pass
by_the_helpers = compiled()
runtime.DeviceModel(plan, programs, False)
print(len(programs.programs), by_the_helpers, compiled())
"""


def plan_of_kernels(count):
    cases = Cases()
    for size in range(count):
        cases.keep("y", cases.map("add", cases.variable(size + 1), 1))
    return plan_of(cases.graph())


def test_helpers_leave_nothing_to_compile(tmp_path):
    if not select_device().is_pocl:
        pytest.skip("only PoCL compiles at the first launch")
    environment = {**os.environ, "POCL_CACHE_DIR": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    counts = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, cwd=ROOT)
    assert list(map(int, counts.split())) == [2, 3, 3]


def test_a_small_program_is_helped_only_beside_a_running_pipeline_and_only_once(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(Completion, "_in_use", set())
    caplog.set_level(logging.INFO, "headrace.gpu.building")
    programs = building.Programs(plan_of_kernels(1))

    def is_helped():
        caplog.clear()
        with programs.compiling():
            return "compiling" in caplog.text

    assert not is_helped()
    with contextlib.closing(Completion(1)) as running:
        running.watch([], None)
        assert [is_helped(), is_helped()] == [True, False]
    assert not Completion.is_any_in_use()
