"""Choice and advice, among stand-ins that answer as those drivers do."""

import functools
from types import SimpleNamespace

import pyopencl as cl
import pytest

from headrace import DeviceError, UsageError
from headrace.gpu.driver import devices

GPU, CPU = cl.device_type.GPU, cl.device_type.CPU
CLOVER = ("Clover", "AMD Radeon RX 580", GPU, "OpenCL 1.1 Mesa 22.3.6", 36)
LLVMPIPE = ("rusticl", "llvmpipe (LLVM 15.0.6, 256 bits)", CPU, "OpenCL 3.0 ", 8)
RADEON = ("rusticl", "AMD Radeon RX 580 (radeonsi)", GPU, "OpenCL 3.0 ", 36)
POCL = ("Portable Computing Language", "pthread-haswell", CPU, "OpenCL 1.2 pocl HSTR: pthread", 2)
INTEL = ("Intel(R) OpenCL", "AMD EPYC", CPU, "OpenCL 3.0 (Build 0)", 4)
NO_RUSTICL_DEVICE = ("rusticl",)


def platform(name, *device):
    own = SimpleNamespace(name=name)
    fixed = {
        "available": True,
        "compiler_available": True,
        "host_unified_memory": False,
        "driver_version": "1",
    }
    names = "name", "type", "version", "max_compute_units", "driver_version"
    fields = fixed | dict(zip(names, device, strict=False))
    own.get_devices = lambda: [SimpleNamespace(platform=own, **fields)] if device else []
    return own


@pytest.fixture
def install(monkeypatch, tmp_path):
    def install(*drivers):
        monkeypatch.setattr(devices, "_listed_platforms", lambda: [platform(*each) for each in drivers])
        monkeypatch.setattr(devices, "packaged_platforms", lambda listed: [])
        monkeypatch.setattr(devices, "_discover", functools.cache(devices._discover.__wrapped__))

    monkeypatch.setattr(devices, "_RENDER_NODES", tmp_path)
    monkeypatch.setattr(devices, "_WSL_CUDA", tmp_path / "libcuda.so.1")
    return install


def test_a_working_cpu_outranks_clover_and_llvmpipe(install):
    install(CLOVER, LLVMPIPE, INTEL, POCL, RADEON)
    assert [each.name for each in devices.list_devices()] == [
        each[1] for each in (RADEON, POCL, INTEL, LLVMPIPE, CLOVER)
    ]
    assert devices.advice() == []


def test_all_takes_a_cpu_once_however_many_drivers_offer_it(install):
    install(LLVMPIPE, INTEL, POCL, RADEON, RADEON)
    assert [each.name for each in devices.select_devices("all")] == [RADEON[1], RADEON[1], POCL[1]]
    assert [each.name for each in devices.select_devices([2, 3])] == [POCL[1], INTEL[1]]


@pytest.mark.parametrize("builds", [True, False])
def test_the_packaged_pocl_is_offered_only_on_a_cpu_that_it_can_build_for(install, monkeypatch, builds):
    def build():
        if not builds:
            raise cl.RuntimeError("error: unknown target CPU 'generic'")

    monkeypatch.setattr(cl, "Context", list)
    monkeypatch.setattr(cl, "Program", lambda *_: SimpleNamespace(build=build))
    install(INTEL, (*POCL, "3.0-rc2"))
    assert [each.name for each in devices.list_devices()] == [POCL[1]] * builds + [INTEL[1]]


def test_rusticl_enable_is_named_wherever_a_gpu_is_missed(install, caplog):
    install(CLOVER, NO_RUSTICL_DEVICE, POCL)
    assert devices.select_device().name == POCL[1]
    assert "RUSTICL_ENABLE=radeonsi" in caplog.text
    install(NO_RUSTICL_DEVICE, POCL)
    with pytest.raises(UsageError, match="RUSTICL_ENABLE"):
        devices.select_device("gpu")
    install(NO_RUSTICL_DEVICE)
    with pytest.raises(DeviceError, match="RUSTICL_ENABLE"):
        devices.select_device()


def test_wsl_is_named_only_where_it_hides_a_gpu(install, tmp_path):
    install(POCL)
    assert devices.advice() == []
    (tmp_path / "libcuda.so.1").touch()
    assert "no OpenCL driver for WSL" in devices.advice()[0]
