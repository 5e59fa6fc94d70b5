import subprocess
import sys

import headrace
from tests.release.api import PAGE, current_page


def test_the_api_is_as_its_page_lists_it():
    """After adding to it, run `python -m tests.release.api`. What has been released may only grow."""
    assert current_page().splitlines() == PAGE.read_text(encoding="utf-8").splitlines()
    assert all(f"\n{name}" in current_page() for name in headrace.__all__)


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, headrace; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert {"headrace", "numpy", "av", "onnx", "pyopencl", "trio", "ray"} & set(loaded.split()) == {
        "headrace"
    }
