"""`headrace devices`: what can run a model here."""

import platform
import sys
import time
from importlib import metadata

import click
import pyopencl as cl
from rich.console import Console
from rich.table import Table
from rich.text import Text

from headrace.cli.status import FAILED
from headrace.errors import DeviceError
from headrace.gpu import trust
from headrace.gpu.compiler.target import Target, families
from headrace.gpu.compiler.tuning_file import read_choices
from headrace.gpu.driver.devices import Device, advice, require_devices


@click.command("devices")
@click.option("--check", is_flag=True, help="Try each family of kernels, and print what a bug report needs.")
def command(check: bool) -> None:
    """List the OpenCL devices, the default first."""
    devices = require_devices()
    table = Table("Index", "Name", "Kind", "Units", "Memory", "Kernels", "Tuned layers", "Driver", box=None)
    for device in devices:
        trusted = (
            each.family for each in _targets(device, "auto") if trust.cached_verdict(each) is not False
        )
        cells = (
            device.index,
            device.name,
            "GPU" if device.is_gpu else "CPU",
            device.cl_device.max_compute_units,
            f"{device.cl_device.global_mem_size / 2**30:.1f} GiB",
            next(trusted, "none"),
            len(read_choices(device)),
            device.driver,
        )
        table.add_row(*(Text(str(cell)) for cell in cells))
    console = Console()
    console.width = console.width if console.is_terminal else 200
    console.print(table)
    for reason in advice():
        click.echo(reason)
    if check:
        click.echo(f"\nHeadrace {metadata.version('headrace')}, PyOpenCL {cl.VERSION_TEXT}")
        click.echo(f"Python {platform.python_version()}, {platform.platform()}")
        default_works, *_ = map(_check, devices)
        sys.exit(0 if default_works else FAILED)


def _targets(device: Device, precision: str) -> list[Target]:
    return [Target.of(device, batch=1, precision=precision, family=family) for family in families(device)]


def _check(device: Device) -> bool:
    """Whether any family works."""
    click.echo(f"\n{device.index}: {device.name}, {device.driver}, {device.cl_device.version.strip()}")
    click.echo(f"  {device.limits}\n  Extensions: {' '.join(device.cl_device.extensions.split())}")
    works = False
    for precision in ("fp32", "fp16"):
        for target in _targets(device, precision):
            started = time.perf_counter()
            try:
                trust.check(target)
                verdict, works = f"right ({time.perf_counter() - started:.1f} s)", True
            except DeviceError as error:
                verdict = f"FAILED: {error}"
            click.echo(f"  {target.family}, {precision}: {verdict}")
    return works
