"""The layers' kernels on Oclgrind, a simulator that reports races and accesses out of bounds."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.graph.builder.test_layers import GROUPS

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Debian's oclgrind")

# Oclgrind miscomputes some optimised reads of local arrays, and overcounts a large program's local memory.
OPTIONS = ["--data-races", "--build-options", "-cl-opt-disable", "--local-mem-size", str(2**20)]


@pytest.mark.parametrize(
    "selection",
    [
        "stays_on_the_map",
        pytest.param("suppression_keeps", marks=pytest.mark.slow),
        pytest.param("roi_align_gives", marks=pytest.mark.slow),
        *(pytest.param(f"every_variant and {group}", marks=pytest.mark.slow) for group in GROUPS),
    ],
)
def test_kernels_are_clean(selection):
    files = ["tests/graph/builder/test_detection_kernels.py", "tests/graph/builder/test_layers.py"]

    command = ["oclgrind", *OPTIONS, sys.executable, "-m", "pytest", "-qs", *files, "-k", selection]
    environment = {**os.environ, "PYOPENCL_NO_CACHE": "1"}  # its key lacks the options above
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert (run.returncode, run.stderr) == (0, ""), run.stdout + run.stderr
