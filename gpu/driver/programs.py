"""Renders kernel templates and builds programs.

Compiled programs are cached on disk: by the driver itself for PoCL and NVIDIA, by PyOpenCL for the rest.
"""

import contextlib
import functools
import hashlib
import tempfile
import warnings
from pathlib import Path
from typing import Any

import jinja2
import platformdirs
import pyopencl as cl

from headrace.errors import DeviceError
from headrace.gpu.driver.devices import Device
from headrace.gpu.driver.limits import Limits

# NVIDIA's OpenCL compiler targets sm_90, which lacks wgmma. Such instructions pass through it as comments
# with this prefix, and come alive when its PTX is built again for sm_90a.
HOPPER_ONLY = "//sm_90a "
_TEMPLATES = Path(__file__).parents[1] / "kernels"


class KernelError(DeviceError):
    """These kernels do not build, launch or answer rightly. Ones made for narrower `limits` might."""

    def __init__(self, message: str, limits: Limits | None = None) -> None:
        super().__init__(message)
        self.limits = limits


def cache_folder() -> Path:
    return platformdirs.user_cache_path("headrace")


@functools.cache
def templates_digest() -> str:
    """Changes with any release that changes a kernel."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(_TEMPLATES.rglob("*.cl"))))).hexdigest()


class _TemplateCache(jinja2.FileSystemBytecodeCache):
    """Translating the templates would take a quarter of a warm start."""

    def load_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with contextlib.suppress(OSError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: jinja2.bccache.Bucket) -> None:
        with contextlib.suppress(OSError):
            Path(self.directory).mkdir(parents=True, exist_ok=True)
            super().dump_bytecode(bucket)


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_TEMPLATES),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    bytecode_cache=_TemplateCache(str(cache_folder() / "templates")),
)
_templates.globals.update(zip=zip, tuple=tuple, min=min, max=max, HOPPER_ONLY=HOPPER_ONLY)


def render(template: str, /, **values: Any) -> str:
    """Values must never hold text from a model file or a user."""
    return _templates.get_template(template).render(values)


def build_options(device: Device) -> list[str]:
    options = ["-w", "-cl-denorms-are-zero"]
    if device.cl_device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")  # quantisation rounds quotients
    return options


def build_program(device: Device, source: str) -> cl.Program:
    options = build_options(device)
    try:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program: cl.Program = cl.Program(device.context, source).build(options)
            if HOPPER_ONLY in source:
                ptx = program.binaries[0].replace(b".target sm_90", b".target sm_90a")
                binary = ptx.replace(HOPPER_ONLY.encode(), b"")
                program = cl.Program(device.context, [device.cl_device], [binary]).build(options)
    except cl.Error as error:
        path = Path(tempfile.mkdtemp(prefix="headrace-"), hashlib.sha256(source.encode()).hexdigest()[:12])
        path.with_suffix(".cl").write_text(source)
        raise KernelError(
            f"The driver of {device.name} cannot build our kernels. Update it, or choose another device, "
            f"and report this with {path}.cl.\n{error}"
        ) from None
    return program


# A large program holds megabytes in the driver, which should go when its model does.
build_small_program = functools.lru_cache(maxsize=32)(build_program)
