"""Time from the start of a command to its first line of output, cold and warm, and its peak memory.

    python benchmarks/startup.py demo
    python benchmarks/startup.py run yolox_nano.onnx clip.mp4 --preset yolox

Cold means empty kernel caches. Models are taken as already downloaded.
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SECONDS_WATCHED = 5  # after the first line, for memory to level off


def measure(environment):
    command = [sys.executable, "-m", "headrace", *sys.argv[1:]]
    started = time.perf_counter()
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        if not process.stdout.readline():
            sys.exit(f"{' '.join(command)} printed nothing")
        first_line = time.perf_counter() - started
        while time.perf_counter() - started < first_line + SECONDS_WATCHED and process.stdout.readline():
            pass
        os.kill(process.pid, signal.SIGTERM)  # Popen.terminate might reap it, and lose its figures
        peak_kilobytes = os.wait4(process.pid, 0)[2].ru_maxrss
    return first_line, peak_kilobytes * 1024 / 1e6


def main():
    models = os.environ.get(
        "HF_HOME", Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "huggingface"
    )
    with tempfile.TemporaryDirectory() as cache:
        caches = dict.fromkeys(["XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"], cache)
        for name in ("cold", "warm", "warm"):
            seconds, megabytes = measure({**os.environ, **caches, "HF_HOME": str(models)})
            print(f"{name}: first result after {seconds:.2f} s, largest process {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
