"""`headrace devices`: what can run a model here."""

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from headrace.gpu.compiler.target import families
from headrace.gpu.compiler.tuning_file import read_choices
from headrace.gpu.driver.devices import require_devices


@click.command("devices")
def command() -> None:
    """List the OpenCL devices, the default first."""
    table = Table("Index", "Name", "Kind", "Units", "Memory", "Kernels", "Tuned layers", "Driver", box=None)
    for device in require_devices():
        cells = (
            device.index,
            device.name,
            "GPU" if device.is_gpu else "CPU",
            device.cl_device.max_compute_units,
            f"{device.cl_device.global_mem_size / 2**30:.1f} GiB",
            families(device)[0],
            len(read_choices(device)),
            device.driver,
        )
        table.add_row(*(Text(str(cell)) for cell in cells))
    console = Console()
    console.width = console.width if console.is_terminal else 200
    console.print(table)
