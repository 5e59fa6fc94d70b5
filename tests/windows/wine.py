"""A Windows Python under Wine, with Headrace installed from its wheel as a newcomer would."""

import contextlib
import os
import shutil
import subprocess
import uuid
from pathlib import Path

import psutil

from tests.streaming.watching import is_gone
from tests.support.paths import ROOT

_PYTHON = "python=3.12"
# Programs from a newer Rust need bcryptprimitives.dll, which Wine 8 lacks. That also rules out hf-xet.
_SAFETENSORS = "safetensors<0.4.3"
_MARK = "HEADRACE_TEST_RUN"


def windows_path(path):
    return "Z:" + str(path).replace("/", "\\")


class Wine:
    """What it sets up in `folder` is used again by later runs."""

    def __init__(self, folder):
        self._folder, self._run = folder, uuid.uuid4().hex
        self.python = ["wine", folder / "venv/Scripts/python.exe"]
        self.headrace = ["wine", folder / "venv/Scripts/headrace.exe"]
        self.variables = {
            **{name: value for name, value in os.environ.items() if name != "PIP_FIND_LINKS"},
            "WINEPREFIX": str(folder / "prefix"),
            "WINEDEBUG": "-all",
            "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree=;mshtml=",  # NumPy needs Microsoft's C library
            "PYTHONPATH": windows_path(ROOT),  # for `tests`; Headrace itself lies a level further down
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_SYMLINKS": "1",  # Wine says that it has made one, and makes none
            "HF_HUB_ETAG_TIMEOUT": "300",  # Windows refuses the very long ones that Linux takes
            _MARK: self._run,
        }

    def install(self, wheel):
        base = self._folder / "py"
        if not (base / "python.exe").exists():
            where = ["--prefix", base, "--platform", "win-64", "--channel", "conda-forge"]
            subprocess.run(["micromamba", "create", "--yes", "--quiet", *where, _PYTHON], check=True)
            shutil.rmtree(base / "lib", ignore_errors=True)  # to Wine it would hide `Lib`
            self._call("wine", "winecfg", "-v", "win10")
        shutil.copy(Path(__file__).with_name("sitecustomize.py"), base / "Lib")
        if not self.python[1].exists():
            self._call("wine", base / "python.exe", "-m", "venv", windows_path(self._folder / "venv"))
        pip = [*self.python, "-m", "pip", "--quiet"]
        self._call(*pip, "uninstall", "--yes", "headrace")
        self._call(
            *pip, "install", "--no-compile", f"{windows_path(wheel)}[cpu,demo]", "pytest", _SAFETENSORS
        )

    def processes(self):
        """Ours that are still there. Wine's processes are not their parents' children."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_ours = process.name() in ("python.exe", "headrace.exe")
                if is_ours and process.environ().get(_MARK) == self._run and not is_gone(process):
                    found.append(process)
        return found

    def _call(self, *command):
        done = subprocess.run(command, env=self.variables, input="", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
