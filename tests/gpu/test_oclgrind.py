"""Runs the kernel tests on Oclgrind, a simulator that reports races and accesses out of bounds."""

import pytest

from tests.support.oclgrind import complaints, needs_oclgrind

pytestmark = needs_oclgrind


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
    ],
)
def test_kernels_are_clean(tests, tmp_path):
    assert complaints(tmp_path, "-m", "pytest", "-q", "-m", "not slow", tests) == ""


@pytest.mark.slow
def test_all_products_are_clean(tmp_path):
    tests = ["-m", "not slow", "tests/gpu/ops/test_products.py"]
    assert complaints(tmp_path, "-m", "pytest", "-q", *tests, optimised=False) == ""
