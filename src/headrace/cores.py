"""How many cores this process may keep busy. Every count of workers and threads starts from here."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_OWN_GROUPS, _ALL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_POCL_THREADS = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")  # its name before and since PoCL 4


def usable_cores() -> int:
    """The cores that it may run on, or fewer under a CPU quota, as `docker run --cpus` and Kubernetes set."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return min([len(os.sched_getaffinity(0)), *map(math.ceil, _quotas())])


def limit_pocl_threads() -> None:
    """PoCL starts a thread for every core of the machine. It reads this setting once, as it loads."""
    if (cores := usable_cores()) < (os.cpu_count() or 1) and not os.environ.keys() & _POCL_THREADS:
        os.environ.update(dict.fromkeys(_POCL_THREADS, str(cores)))


def _quotas() -> Iterator[float]:
    """In cores, of this process's control group and of each one above it, in both versions of cgroups."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = Path(path.lstrip("/"))
        for each in (group, *group.parents):
            # A container sees its own group as the root, so the folders of its path may be missing.
            with contextlib.suppress(OSError):
                folder = _ALL_GROUPS / ("cpu" if controllers else "") / each
                quota, period = " ".join((folder / name).read_text() for name in files).split()
                if quota not in ("max", "-1"):
                    yield int(quota) / int(period)
