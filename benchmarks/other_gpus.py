"""Compiles models' kernels for GPUs that are not at hand, and fails if one is refused or spills registers.

    python -m benchmarks.other_gpus yolox_nano.onnx resnet50.onnx --cards sm_75 sm_86 gen12 arc

Each card gets the kernels that its own limits lead to. Intel's need `ocloc`, from Debian's intel-opencl-icd.
NVIDIA's need `ptxas`, from PyPI's nvidia-cuda-nvcc, and PTX: from the driver if the default device is a card
of compute capability 8.0 or more, or else from clang and libclc, whose code differs a little.
"""

import argparse
import functools
import itertools
import multiprocessing
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyopencl as cl

from headrace.gpu.building import Programs
from headrace.gpu.compiler.target import Target, tensor_core_families
from headrace.gpu.driver.devices import select_device
from headrace.gpu.driver.limits import Limits
from headrace.gpu.driver.programs import HOPPER_ONLY, build_options
from headrace.gpu.plan import DevicePlan
from headrace.graph.importers import read_model
from headrace.graph.passes import simplify

_nvidia = functools.partial(Limits, group_items=1024, local_bytes=48 * 1024, registers=255)
CARDS = {
    "sm_75": _nvidia(compute_capability=(7, 5), units=40),  # T4
    "sm_80": _nvidia(compute_capability=(8, 0), units=108),  # A100
    "sm_86": _nvidia(compute_capability=(8, 6), units=28),  # RTX 3060
    "sm_89": _nvidia(compute_capability=(8, 9), units=58),  # L4
    "sm_90": _nvidia(compute_capability=(9, 0), units=132),  # H100
    "sm_120": _nvidia(compute_capability=(12, 0), units=170),  # RTX 5090
    "gen12": Limits(units=96, group_items=512, local_bytes=64 * 1024),  # Iris Xe
    "arc": Limits(units=512, group_items=1024, local_bytes=64 * 1024),  # A770
}
_OCLOC_NAMES = {"gen12": "tgllp", "arc": "acm-g10"}
_CLANG = shutil.which("clang") or "clang-15"
_CLANG_NAMES = ["-Dasm=__asm__", "-Dnative_exp=exp", "-Dnative_exp2=exp2"]


def program_for(graph, card, batch, precision):
    """The source of a simplified graph as one stage, in the card's fastest family."""
    limits = CARDS[card]
    family = [*tensor_core_families(limits), "portable"][0]
    target = Target(select_device(), family, batch, precision == "fp16", limits=limits)
    return Programs(DevicePlan.of(graph, [graph], target, slots=1), most=1).programs[0].source


def faults(source, card):
    """A line for each kernel that the card's compiler refuses, or that spills."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.cl").write_text(source)
        run = functools.partial(
            subprocess.run, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        if card in _OCLOC_NAMES:
            ended = run(["ocloc", "compile", "-file", "kernels.cl", "-device", _OCLOC_NAMES[card]])
            spills = [line for line in ended.stdout.splitlines() if "spill" in line.lower()]
        else:
            architecture = card + "a" * (card == "sm_90")
            Path(folder, "kernels.ptx").write_text(_retargeted(_ptx(source, run), architecture))
            ended = run(["ptxas", "--verbose", f"--gpu-name={architecture}", "kernels.ptx"])
            found = re.findall(r"properties for (\w+)\n.*, ([1-9]\d*) bytes spill stores", ended.stdout)
            spills = [f"{kernel} spills {nbytes} bytes" for kernel, nbytes in found]
    if ended.returncode:
        return [line for line in ended.stdout.splitlines() if "error" in line.lower()] or [ended.stdout]
    return spills


def _ptx(source, run):
    device = select_device()
    if device.limits.compute_capability >= (8, 0):
        return (
            cl.Program(device.context, source).build(build_options(device)).binaries[0].decode().rstrip("\0")
        )
    library = ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", "/usr/lib/clc/nvptx64--nvidiacl.bc"]
    options = ["-target", "nvptx64--nvidiacl", "-march=sm_80", "-cl-std=CL1.2", "-O3", "-w", "-S", "-o-"]
    return run([_CLANG, *options, *library, *_CLANG_NAMES, "kernels.cl"], check=True).stdout


def _retargeted(ptx, architecture):
    """Also counts the local memory that the driver adds when it loads a kernel: up to its alignment."""
    ptx = re.sub(r"\.version .*", ".version 8.8", ptx.replace(HOPPER_ONLY, ""))
    ptx = re.sub(r"\.target sm_\w+", f".target {architecture}", ptx)
    return re.sub(
        r"(\.shared \.align (\d+) \.b8 \S+)\[(\d+)\]", lambda at: f"{at[1]}[{int(at[3]) + int(at[2])}]", ptx
    )


@functools.cache
def _graph(path):
    return simplify(read_model(path))


def _check(job):
    path, card, batch, precision = job
    source = program_for(_graph(path), card, batch, precision)
    found, kernels = faults(source, card), source.count("kernel void")
    print(
        f"{path.stem}, {card}, batch {batch}, {precision}: {kernels} kernels", *found, sep="\n  ", flush=True
    )
    return kernels, len(found)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--cards", nargs="+", choices=CARDS, default=list(CARDS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8, 32])
    parser.add_argument("--precisions", nargs="+", choices=["fp16", "fp32"], default=["fp16"])
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    jobs = itertools.product(arguments.models, arguments.cards, arguments.batches, arguments.precisions)
    with ProcessPoolExecutor(arguments.processes, multiprocessing.get_context("spawn")) as pool:
        kernels, faulty = map(sum, zip(*pool.map(_check, jobs), strict=True))
    print(f"{faulty} faults in {kernels} kernels")
    sys.exit(faulty > 0)


if __name__ == "__main__":
    main()
