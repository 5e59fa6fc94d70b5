"""Starts one of our modules in an interpreter of its own, and frames the messages on the socket to it."""

import os
import socket
import struct
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from headrace.system import native

HEADER = struct.Struct("=I")  # the length of the message that follows


def start_module(name: str, variables: Mapping[str, str], given: socket.socket) -> subprocess.Popen[bytes]:
    """Its first argument is our process id. A fresh interpreter never runs the user's script."""
    return native.start_python_with_socket(
        ["-P", "-m", name, str(os.getpid())], {**variables, "PYTHONPATH": _module_path()}, given
    )


def framed(body: bytes) -> bytes:
    return HEADER.pack(len(body)) + body


def _module_path() -> str:
    """Ours, but for the script's folder and the current one, where a user's av.py or queue.py may lie."""
    script_folder = None if sys.flags.safe_path else sys.path[0]
    paths = [path for path in sys.path if path and (path != script_folder or Path(path, "headrace").is_dir())]
    return os.pathsep.join(map(str, paths))
