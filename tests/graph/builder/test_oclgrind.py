"""The layers' kernels on Oclgrind, a simulator that reports races and accesses out of bounds."""

import pytest

from tests.graph.builder.test_layers import GROUPS
from tests.support.oclgrind import complaints, needs_oclgrind

pytestmark = needs_oclgrind


@pytest.mark.parametrize(
    "selection",
    [
        "stays_on_the_map",
        pytest.param("suppression_keeps", marks=pytest.mark.slow),
        pytest.param("roi_align_gives", marks=pytest.mark.slow),
        *(pytest.param(f"every_variant and {group}", marks=pytest.mark.slow) for group in GROUPS),
    ],
)
def test_kernels_are_clean(selection, tmp_path):
    files = ["tests/graph/builder/test_detection_kernels.py", "tests/graph/builder/test_layers.py"]
    assert complaints(tmp_path, "-m", "pytest", "-qs", *files, "-k", selection, optimised=False) == ""
