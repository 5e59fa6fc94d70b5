"""Compiles models' kernels for GPUs that are not at hand, and fails if one is refused or spills registers.

    python -m benchmarks.other_gpus yolox_nano.onnx resnet50.onnx --cards sm_75 sm_86 gen12 arc

Each card gets the kernels that its own limits lead to, and no GPU is needed. Intel's need `ocloc`, from
Debian's intel-opencl-icd. NVIDIA's need the driver's OpenCL compiler, which is Debian's libnvidia-nvvm4, and
`ptxas`, from PyPI's nvidia-cuda-nvcc.
"""

import argparse
import ctypes
import functools
import itertools
import multiprocessing
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import headrace
from headrace.gpu.compiler.target import Target, tensor_core_families
from headrace.gpu.driver.devices import select_device
from headrace.gpu.driver.limits import Limits
from headrace.gpu.driver.programs import HOPPER_ONLY, render
from headrace.gpu.plan import DevicePlan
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
_OPTIONS = "-w -cl-denorms-are-zero -cl-fp32-correctly-rounded-divide-sqrt"


def kernels_for(graph, card, batch, precision):
    """The prelude, and a launch for each kernel of a simplified graph, in the card's fastest family."""
    limits = CARDS[card]
    family = [*tensor_core_families(limits), "portable"][0]
    target = Target(select_device(), family, batch, precision == "fp16", limits=limits)
    (subgraph,) = DevicePlan.of(graph, [graph], target, slots=1).subgraphs
    return render("prelude.cl", target=target), {each.source: each for each in subgraph.launches}.values()


@functools.cache
def faults(source, card):
    """What the card's compiler says, if it refuses the program or spills."""
    with tempfile.TemporaryDirectory() as folder:
        if card in _OCLOC_NAMES:
            command = ["ocloc", "compile", "-device", _OCLOC_NAMES[card], "-file"]
        else:
            architecture = card + "a" * (card == "sm_90")
            command = ["ptxas", "--warn-on-spills", f"--gpu-name={architecture}"]
            source = _retargeted(_ptx(source), architecture)
        Path(folder, "kernels").write_text(source)
        ended = subprocess.run(
            [*command, "kernels"], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
    if ended.returncode:
        return [ended.stdout]
    return [line for line in ended.stdout.splitlines() if "spill" in line.lower()]


@functools.lru_cache(maxsize=1024)
def _ptx(source):
    """As the driver makes it. Its compiler passes inline assembly on unread, whatever the architecture."""
    text, log, ptx = ctypes.c_char_p(source.encode()), ctypes.c_char_p(), ctypes.c_char_p()
    options = f"-nv-m64 -cl-nv-arch sm_80 -cl-nv-cstd=CL1.2 {_OPTIONS}".encode()
    size = ctypes.c_size_t(len(text.value))
    if ctypes.CDLL("libnvidia-nvvm.so.4").NvCliCompileProgram(
        ctypes.byref(text), 1, ctypes.byref(size), options, ctypes.byref(log), ctypes.byref(ptx)
    ):
        raise RuntimeError(log.value.decode())
    return ptx.value.decode()


def _retargeted(ptx, architecture):
    """Also counts the local memory that the driver adds when it loads a kernel: up to its alignment."""
    ptx = re.sub(r"\.version .*", ".version 8.8", ptx.replace(HOPPER_ONLY, ""))
    ptx = re.sub(r"\.target sm_\w+", f".target {architecture}", ptx)
    return re.sub(
        r"(\.shared \.align (\d+) \.b8 \S+)\[(\d+)\]", lambda at: f"{at[1]}[{int(at[3]) + int(at[2])}]", ptx
    )


def graph_of(argument):
    """With its head, if the path is followed by a colon and a preset."""
    path, _, preset = argument.partition(":")
    return simplify(headrace.load(path, preset or "raw").head.graph)


def check(model, batch, precision, cards):
    """How many kernels there are, and how many faults. Cards come last, as they share many kernels."""
    graph, kernels, faulty = graph_of(model), 0, 0
    for card in cards:
        prelude, launches = kernels_for(graph, card, batch, precision)
        found = [
            f"{launch.template} of {launch.node}: {fault}"
            for launch in launches
            for fault in faults(prelude + launch.source, card)
        ]
        title = f"{Path(model).stem}, {card}, batch {batch}, {precision}: {len(launches)} kernels"
        print(title, *found, sep="\n  ", flush=True)
        kernels, faulty = kernels + len(launches), faulty + len(found)
    return kernels, faulty


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", help="each a path, or PATH:PRESET to include that head")
    parser.add_argument("--cards", nargs="+", choices=CARDS, default=list(CARDS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8, 32])
    parser.add_argument("--precisions", nargs="+", choices=["fp16", "fp32"], default=["fp16"])
    parser.add_argument("--processes", type=int)
    arguments = parser.parse_args()
    jobs = itertools.product(arguments.models, arguments.batches, arguments.precisions, [arguments.cards])
    with ProcessPoolExecutor(arguments.processes, multiprocessing.get_context("spawn")) as pool:
        kernels, faulty = map(sum, zip(*pool.map(check, *zip(*jobs, strict=True)), strict=True))
    print(f"{faulty} faults in {kernels} kernels")
    sys.exit(faulty > 0)


if __name__ == "__main__":
    main()
