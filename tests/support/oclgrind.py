"""Runs Python on Oclgrind, a simulator that reports races and accesses out of bounds."""

import os
import shutil
import subprocess
import sys

import pytest

needs_oclgrind = pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Debian's oclgrind")

# Oclgrind miscomputes some optimised reads of local arrays, lacks LLVM's saturating subtraction, and
# overcounts a large program's local memory.
_UNOPTIMISED = ["--build-options", "-cl-opt-disable", "--local-mem-size", str(2**20)]


def complaints(folder, *arguments, optimised=True):
    """Its log, and whatever the compiler or the program wrote to standard error."""
    log = folder / "oclgrind.log"
    options = ["--data-races", "--log", log, *([] if optimised else _UNOPTIMISED)]
    environment = os.environ if optimised else {**os.environ, "PYOPENCL_NO_CACHE": "1"}  # its key lacks those
    command = ["oclgrind", *options, sys.executable, *arguments]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    return log.read_text() + run.stderr
