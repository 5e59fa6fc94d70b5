import mmap
import sys

import pyopencl as cl
import pytest

from headrace.gpu.driver import cuda, direct
from headrace.gpu.driver.devices import select_device
from headrace.gpu.pictures import outside
from tests.stages.sources.pool.hardware import stand_in as fake
from tests.support.paths import ROOT


def _import_memory(device, descriptor, size):
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
    return cl.Buffer(device.context, flags, hostbuf=mmap.mmap(descriptor, size))


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    if sys.platform != "linux" or select_device().is_gpu:
        pytest.skip("the stand-in needs Linux, and a device that reads host memory in place")
    folder, driver = tmp_path / "site", fake.Driver()
    folder.mkdir()
    lines = ["import sys", f"sys.path.append({str(ROOT)!r})", f"import {fake.__name__} as fake"]
    (folder / "sitecustomize.py").write_text("\n".join([*lines, "fake.install_in_worker()"]))
    monkeypatch.setattr(sys, "path", [*sys.path, str(folder)])
    monkeypatch.setattr(cuda, "_driver", lambda: driver)
    monkeypatch.setattr(direct, "import_memory", _import_memory)
    monkeypatch.setattr(outside, "cuda_number", lambda device: cuda.find_gpu(fake.UUID))


@pytest.fixture
def nvdec(request):
    """The real one where there is one, and else the stand-in."""
    if outside.cuda_number(select_device()) is None:
        request.getfixturevalue("stand_in")
