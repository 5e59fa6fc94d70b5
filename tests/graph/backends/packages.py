"""Plug-in packages for a test: the sample as pip installs it, and others written on the spot."""

import subprocess
import sys
import textwrap

from tests.support.paths import ROOT

SAMPLE = ROOT / "examples" / "addition_backend"

_PREAMBLE = """
from headrace.graph.backend import Support
from headrace.graph.reference import ReferenceBackend

class Sound(ReferenceBackend):
    name = {name!r}
    api_version = (1, 0)
"""


def install_sample(folder):
    offline = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", folder, SAMPLE], check=True)


def write_package(folder, package, name, source):
    """Registers the class Backend of `source` as `name`. It may derive from Sound, which runs anything."""
    (folder / f"{package}.py").write_text(_PREAMBLE.format(name=name) + textwrap.dedent(source))
    metadata = folder / f"{package}-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[headrace.backends]\n{name} = {package}:Backend\n")
