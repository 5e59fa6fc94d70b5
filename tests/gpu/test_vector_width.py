"""On a CPU with AVX-512, products use whole registers. In halves they are right, and half as fast."""

import re
import subprocess

import pytest

from headrace.gpu.building import Programs
from headrace.gpu.compiler.target import Target
from headrace.gpu.driver.devices import select_device
from headrace.gpu.driver.limits import Limits
from headrace.gpu.plan import DevicePlan
from headrace.graph.ops.products import Conv
from headrace.graph.ops.window import Window
from headrace.graph.passes import simplify
from tests.gpu.ops.packing import Cases
from tests.gpu.test_strict import CLANG

XEON = Limits(is_gpu=False, units=2, group_items=4096, local_bytes=2**20, vector_floats=16, registers=128)


@pytest.mark.skipif(CLANG is None, reason="needs clang")
@pytest.mark.parametrize("layers", [1, 3], ids=["alone", "in a chain"])
def test_a_product_with_no_activation_uses_whole_registers(layers):
    cases = Cases()
    x = cases.channels_last(1, 64, 8, 8)
    for _ in range(layers):
        x = cases.apply(Conv(Window.square(1)), x, cases.weights(64, 64, 1, 1), cases.weights(64))
    cases.keep("y", x)
    graph, target = simplify(cases.graph()), Target(select_device(), "cpu", 1, False, limits=XEON)
    (program,) = Programs(DevicePlan.of(graph, [graph], target, slots=1), most=1).programs
    machine = ["-target", "x86_64-linux-gnu", "-march=skylake-avx512", "-ffp-contract=fast"]
    command = [CLANG, "-x", "cl", *machine, "-w", "-O2", "-S", "-o-", "-"]
    assembly = subprocess.check_output(command, input=program.source, text=True)
    assert set(re.findall(r"vfmadd\w+ps.*%([xyz]mm)", assembly)) == {"zmm"}
