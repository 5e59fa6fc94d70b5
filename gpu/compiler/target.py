"""What kernels are generated for."""

import os
from collections.abc import Mapping
from typing import Literal, Self

import attrs

from headrace.errors import UsageError
from headrace.gpu.driver.devices import Device
from headrace.gpu.driver.limits import Limits

Family = Literal["cpu", "portable", "mma75", "mma", "wgmma"]
FAMILY_VARIABLE = "HEADRACE_KERNELS"
_BRIEF_FLOPS, _BRIEF_BYTES = 25_000_000, 100_000  # for each unit
_LATENCY_BATCH, _LEAST_BRIEF_SHARE = 4, 0.25
_LOCAL_RESERVE = 128  # drivers add a word of their own to a kernel's local memory, and then its alignment
_SM_90A_LOCAL_BYTES = 224 * 1024  # code for that target may go past what the device reports


def families(device: Device) -> list[Family]:
    """The kernel families that a device can run, its fastest first."""
    if not device.is_gpu:
        return ["cpu", "portable"] if device.limits.has_cpu_threads else ["portable", "cpu"]
    return [*tensor_core_families(device.limits), "portable", "cpu"]


def allowed_families(device: Device) -> list[str]:
    """Those to try in turn. One that the user has chosen gives way to no other."""
    chosen = os.environ.get(FAMILY_VARIABLE)
    return [chosen] if chosen else [*families(device)]


def tensor_core_families(limits: Limits) -> list[Family]:
    capability = limits.compute_capability
    offered: dict[Family, bool] = {
        "wgmma": capability == (9, 0),
        "mma": capability >= (8, 0),
        "mma75": capability >= (7, 5),
    }
    return [family for family, is_offered in offered.items() if is_offered]


@attrs.frozen
class Target:
    device: Device
    family: Family
    batch: int
    half: bool
    choices: Mapping[str, str] = attrs.field(factory=dict)  # a tuned variant for each layer that has one
    variants: int = 12  # how many of a layer's likeliest variants the tuner may try
    limits: Limits = attrs.field(default=attrs.Factory(lambda self: self.device.limits, takes_self=True))
    # OpenCL 1.2 gives one work-group no sure way to see another's results. PTX does, and so does a real CPU.
    chains: bool = attrs.field(
        default=attrs.Factory(lambda self: self.is_cpu and self.limits.has_cpu_threads, takes_self=True)
    )
    merges: bool = attrs.field(
        default=attrs.Factory(lambda self: self.has_ptx or self.chains, takes_self=True)
    )

    @classmethod
    def of(cls, device: Device, *, batch: int, precision: str, family: str | None = None) -> Self:
        available = families(device)
        family = family or allowed_families(device)[0]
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
    def copies(self) -> int:
        """Of each tensor that kernels see. In chains they see one frame, and otherwise the whole batch."""
        return self.batch if self.chains else 1

    @property
    def has_ptx(self) -> bool:
        return self.family in ("mma75", "mma", "wgmma")

    @property
    def units(self) -> int:
        return self.limits.units

    @property
    def local_bytes(self) -> int:
        """How much local memory a kernel may declare."""
        return _SM_90A_LOCAL_BYTES if self.family == "wgmma" else self.limits.local_bytes - _LOCAL_RESERVE

    @property
    def largest_group(self) -> int:
        """A power of two."""
        return 1 if self.is_cpu else 1 << min(256, self.limits.group_items).bit_length() - 1

    def is_brief(self, flops: int, nbytes: int) -> bool:
        """Whether so much work is better off as a step of a merged launch.

        A merged launch holds the whole device while it waits. Large batches are about throughput, where
        another queue could have used that time, so they merge only the briefest steps.
        """
        share = self.units * min(1, max(_LEAST_BRIEF_SHARE, _LATENCY_BATCH / self.batch))
        return flops <= _BRIEF_FLOPS * share and nbytes <= _BRIEF_BYTES * share

    def vector_width(self, itemsize: int) -> int:
        if self.is_cpu:
            return min(16, max(4, self.limits.vector_floats))
        return 8 if itemsize <= 2 else 4
