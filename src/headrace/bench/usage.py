"""What this process and its decode workers use."""

import contextlib
import time

import psutil


class Usage:
    """Counts from when it was made."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._started, self._before = time.perf_counter(), self._cpu_seconds()
        self.peak_bytes = 0

    def _family(self) -> list[psutil.Process]:
        return [self._process, *self._process.children(recursive=True)]

    def _cpu_seconds(self) -> dict[int, float]:
        seconds = {}
        for process in self._family():
            with contextlib.suppress(psutil.NoSuchProcess):
                seconds[process.pid] = sum(process.cpu_times()[:2])
        return seconds

    def sample_memory(self) -> None:
        """Frames in shared memory count once, in the main process."""
        total = 0
        for process in self._family():
            with contextlib.suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                total += memory.rss - (0 if process is self._process else getattr(memory, "shared", 0))
        self.peak_bytes = max(self.peak_bytes, total)

    def cores(self) -> tuple[float, float]:
        """How many cores this process has kept busy, and how many its workers have."""
        elapsed = time.perf_counter() - self._started
        used = {pid: (now - self._before.get(pid, 0)) / elapsed for pid, now in self._cpu_seconds().items()}
        own = used.pop(self._process.pid)
        return own, sum(used.values())
