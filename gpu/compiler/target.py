"""What kernels are generated for."""

import os
from collections.abc import Mapping
from typing import Literal, Self

import attrs

from headrace.errors import UsageError
from headrace.gpu.driver.devices import Device

Family = Literal["cpu", "portable", "mma", "wgmma"]
FAMILY_VARIABLE = "HEADRACE_KERNELS"


def families(device: Device) -> list[Family]:
    """The kernel families that a device can run, its fastest first."""
    if not device.is_gpu:
        return ["cpu", "portable"]
    if device.compute_capability == (9, 0):
        return ["wgmma", "mma", "portable", "cpu"]
    return ["mma", "portable", "cpu"] if device.compute_capability >= (8, 0) else ["portable", "cpu"]


@attrs.frozen
class Target:
    device: Device
    family: Family
    batch: int
    half: bool
    choices: Mapping[str, str] = attrs.field(factory=dict)  # a tuned variant for each layer that has one
    variants: int = 12  # how many of a layer's likeliest variants the tuner may try

    @classmethod
    def of(cls, device: Device, *, batch: int, precision: str, family: str | None = None) -> Self:
        available = families(device)
        family = family or os.environ.get(FAMILY_VARIABLE) or available[0]
        if family not in available:
            raise UsageError(
                f"{device.name} cannot run the kernel family {family!r}. "
                f"Set {FAMILY_VARIABLE} to one of {', '.join(available)}, or unset it."
            )
        half = device.is_gpu if precision == "auto" else precision == "fp16"
        return cls(device, family, batch, half)

    @property
    def is_cpu(self) -> bool:
        """Whether work-items should be few, long and vectorised, each in a work-group of its own."""
        return self.family == "cpu"

    @property
    def has_ptx(self) -> bool:
        return self.family in ("mma", "wgmma")

    @property
    def units(self) -> int:
        return self.device.cl_device.max_compute_units

    @property
    def largest_group(self) -> int:
        """A power of two."""
        return 1 if self.is_cpu else 1 << min(256, self.device.cl_device.max_work_group_size).bit_length() - 1

    def vector_width(self, itemsize: int) -> int:
        if self.is_cpu:
            return min(16, max(4, self.device.cl_device.native_vector_width_float))
        return 8 if itemsize <= 2 else 4
