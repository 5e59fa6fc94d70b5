"""The kernels for a Mac's GPU are strict OpenCL C 1.2, use no extension, and keep within its limits."""

import re
import shutil
import subprocess

import pytest

from headrace import GraphBuilder
from headrace.gpu import known_answer
from headrace.gpu.building import Programs
from headrace.gpu.compiler.target import Target
from headrace.gpu.driver.devices import select_device
from headrace.gpu.driver.limits import Limits
from headrace.gpu.driver.programs import render
from headrace.gpu.plan import DevicePlan
from headrace.graph.passes import simplify
from tests.gpu.ops import test_attention, test_kernels, test_products
from tests.graph.builder.test_layers import GROUPS

APPLE = Limits(units=8, group_items=256, local_bytes=32 * 1024)  # as an M1 reports them
ARGUMENT_BYTES = 1024  # all that OpenCL 1.2 promises
CLANG = next(filter(None, map(shutil.which, ["clang", "clang-15"])), None)
pytestmark = pytest.mark.skipif(CLANG is None, reason="needs clang")


def faults(source):
    """A warning is one too. Sizes are the compiler's, and not those that the plan believes."""
    standard = ["-x", "cl", "-cl-std=CL1.2", "-target", "spir64", "-Xclang", "-cl-ext=-all"]
    # Clang 14's short table of built-ins hides vload_half behind cl_khr_fp16. Its full header does not.
    standard += ["-cl-no-stdinc", "-Xclang", "-finclude-default-header"]
    command = [CLANG, *standard, "-pedantic-errors", "-Werror", "-O0", "-S", "-emit-llvm", "-o-", "-"]
    done = subprocess.run(command, input=f"{source}\n", capture_output=True, text=True)
    if done.returncode:
        return [done.stderr]
    found, local = [], {}
    for kernel, kind in re.findall(
        r"^@(\w+)\.\S+ = internal addrspace\(3\) global (.*) undef", done.stdout, re.M
    ):
        size = int(re.search(r"\bi(\d+)", kind.replace("float", "i32"))[1]) // 8
        for count in re.findall(r"(\d+) x", kind):
            size *= int(count)
        local[kernel] = local.get(kernel, 0) + size
    found += [f"{kernel}: {size} local bytes" for kernel, size in local.items() if size > APPLE.local_bytes]
    for kernel, arguments in re.findall(r"^define .*spir_kernel void @(\w+)\((.*)\) #", done.stdout, re.M):
        if 8 * arguments.count("%") > ARGUMENT_BYTES:
            found.append(f"{kernel}: too many arguments")
    groups = map(int, re.findall(r"reqd_work_group_size\((\d+)", source))
    return found + [f"a group of {size}" for size in groups if size > APPLE.group_items]


def source_for(graph, batch, half):
    graph, target = simplify(graph), Target(select_device(), "portable", batch, half, limits=APPLE)
    return Programs(DevicePlan.of(graph, [graph], target, slots=1), most=1).programs[0].source


def layers(cases):
    builder = GraphBuilder()
    for case in cases:
        case.add_to(builder)
    return builder.build()


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("kernel void k(global float *x) { x[0] *= 0.5; }", "double precision"),
        ("kernel void k(global half *x) { x[0] += x[1]; }", "requires cl_khr_fp16"),
        ("kernel void k(global int *x) { x[0] = ({ 1; }); }", "GNU"),
        ("kernel void k(global int *x) { local int4 a[2048]; local float b; x[0] = a[1].x + b; }", "32772"),
        ("__attribute__((reqd_work_group_size(512, 1, 1))) kernel void k(global int *x) {}", "512"),
        (f"kernel void k({', '.join(f'long a{n}' for n in range(129))}) {{}}", "arguments"),
    ],
    ids=lambda text: text if len(text) < 20 else "",
)
def test_the_judge_notices(source, complaint):
    assert complaint in faults(source)[0]


@pytest.mark.parametrize(
    "make",
    [
        known_answer.model,
        test_kernels.rows,
        test_kernels.windows,
        test_products.awkward_convolutions,
        test_products.matrix_products,
        test_attention.usual_heads,
        pytest.param(
            lambda: layers({case.row: case for case in GROUPS["detection"]}.values()), id="detection"
        ),
    ],
)
def test_kernels_of_each_kind(make):
    assert faults(source_for(make(), 8, half=True)) == []


@pytest.mark.slow
@pytest.mark.parametrize(("batch", "half"), [(1, False), (8, True)])
@pytest.mark.parametrize("group", GROUPS)
def test_every_layer(group, batch, half):
    assert faults(source_for(layers(GROUPS[group]), batch, half)) == []


@pytest.mark.parametrize(
    ("kind", "channels", "is_last", "is_warped"),
    [("half", 3, True, False), ("float", 3, False, True), ("uchar", 1, True, False), ("char", 3, True, True)],
)
def test_preprocessing(kind, channels, is_last, is_warped):
    shape = {"channels": channels, "channels_last": is_last, "is_warped": is_warped, "lanes": 1, "lines": 4}
    assert faults(render("preprocess.cl", type=kind, **shape)) == []
