"""Runs the kernel tests on Oclgrind, a simulator that reports races and accesses out of bounds."""

import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Debian's oclgrind")


def complaints(tmp_path, *arguments):
    log = tmp_path / "oclgrind.log"
    command = ["oclgrind", "--data-races", "--log", log, sys.executable, *arguments]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    return log.read_text()


def test_the_simulator_notices_a_write_past_the_end(tmp_path):
    script = """
import pyopencl as cl
from headrace.gpu.driver.devices import select_device
device = select_device()
program = cl.Program(device.context, "kernel void past(global int *x) { x[4] = 1; }").build()
program.past(device.new_queue(), (1,), None, cl.Buffer(device.context, cl.mem_flags.READ_WRITE, 16)).wait()
"""
    assert "Invalid write" in complaints(tmp_path, "-c", script)


@pytest.mark.parametrize(
    "tests",
    [
        pytest.param(
            "tests/gpu/ops/test_kernels.py::test_kernels_match_the_reference", marks=pytest.mark.slow
        ),
        "tests/gpu/ops/test_products.py::test_products_match_the_reference",
        pytest.param("tests/gpu/ops/test_winograd.py", marks=pytest.mark.slow),
        pytest.param(
            "tests/gpu/ops/test_kernels.py::test_random_movements_match_the_reference", marks=pytest.mark.slow
        ),
        pytest.param("tests/gpu/ops/test_products.py", marks=pytest.mark.slow),
    ],
)
def test_kernels_are_clean(tests, tmp_path):
    assert complaints(tmp_path, "-m", "pytest", "-q", "-m", "not slow", tests) == ""
