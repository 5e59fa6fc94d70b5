"""Builds a program in a process of its own, which leaves it in the cache for the process that wants it."""

import subprocess
import sys

from headrace.gpu.devices import Device, list_devices
from headrace.gpu.programs import build_program


def precompile(device: Device, source: str) -> None:
    """Blocks. A failure here is met again, and reported, when the program is built for use."""
    command = [sys.executable, "-P", "-m", __name__, str(device.index)]
    subprocess.run(command, input=source.encode(), capture_output=True, check=False)


if __name__ == "__main__":
    build_program(list_devices()[int(sys.argv[1])], sys.stdin.read())
