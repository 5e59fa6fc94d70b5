"""Helpers fill PoCL's cache with what the real launches will ask for."""

import os
import subprocess
import sys

import pytest

from headrace.gpu.driver.devices import select_device
from tests.support.paths import ROOT

SCRIPT = """
import os, pathlib
from headrace.gpu.driver import precompile
from headrace.gpu import runtime
from tests.gpu.ops.test_winograd import convolution
from tests.gpu.plans import plan_of

def compiled():
    return len(list(pathlib.Path(os.environ["POCL_CACHE_DIR"]).rglob("*.so")))

plan = plan_of(convolution("gemm"))
(subgraph,) = plan.subgraphs
source, names = subgraph.program(plan.target)
with precompile._helper(plan.target.device, source, runtime._trials(names, subgraph.launches)) as helper:
    assert helper.wait() == 0
by_the_helper = compiled()
runtime.DeviceModel(plan, False)
print(len(set(names)), by_the_helper, compiled())
"""


def test_a_helper_leaves_nothing_to_compile(tmp_path):
    if not select_device().is_pocl:
        pytest.skip("only PoCL compiles at the first launch")
    environment = {**os.environ, "POCL_CACHE_DIR": str(tmp_path)}
    counts = subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment, cwd=ROOT)
    kernels, by_the_helper, in_the_end = map(int, counts.split())
    assert 0 < kernels == by_the_helper == in_the_end
