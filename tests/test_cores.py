"""A container's CPU quota, from control groups laid out as Docker, Kubernetes and systemd lay them out."""

import os
import sys

import pytest

from headrace import cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")

V1 = "4:memory:/docker/a\n3:cpuset:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/docker/a\n"
MACHINES = {
    "no groups": (None, {}, 64),
    "no quota": ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
    "--cpus 4": ("0::/\n", {"cpu.max": "400000 100000\n"}, 4),
    "--cpus 2.5": ("0::/\n", {"cpu.max": "125000 50000\n"}, 3),
    "100m": ("0::/\n", {"cpu.max": "10000 100000\n"}, 1),
    "more than there are": ("0::/\n", {"cpu.max": "9900000 100000\n"}, 64),
    "the pod's": ("0::/pod/a:b\n", {"pod/cpu.max": "200000 100000", "pod/a:b/cpu.max": "max 100000"}, 2),
    "version 1": (V1, {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
    "version 1, no quota": (V1, {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def lay_out(own_groups, files):
        for name, text in {**files, **({"own": own_groups} if own_groups else {})}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(cores, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(cores, "_ALL_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    return lay_out


@pytest.mark.parametrize("name", MACHINES)
def test_the_tightest_quota_counts(name, machine):
    *layout, expected = MACHINES[name]
    machine(*layout)
    assert cores.usable_cores() == expected


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("--cpus 4", {}, {"POCL_MAX_PTHREAD_COUNT": "4", "POCL_CPU_MAX_CU_COUNT": "4"}),
        ("--cpus 4", {"POCL_CPU_MAX_CU_COUNT": "9"}, {"POCL_CPU_MAX_CU_COUNT": "9"}),
        ("no quota", {}, {}),
    ],
)
def test_pocl_is_told_of_a_quota_unless_the_user_has_spoken(name, before, after, machine, monkeypatch):
    machine(*MACHINES[name][:2])
    monkeypatch.setattr(os, "environ", dict(before))
    cores.limit_pocl_threads()
    assert os.environ == after
