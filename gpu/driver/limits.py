"""All that generating kernels needs to know of a device, as plain numbers."""

from typing import Self

import attrs
import pyopencl as cl

_AMD, _NVIDIA = 0x1002, 0x10DE
_NO_CAPABILITY = (0, 0)
# Local memory of one unit in KiB, which OpenCL does not report. From CUDA's table of compute capabilities.
_NVIDIA_UNIT_KIB = {(7, 5): 64, (8, 0): 164, (8, 7): 164, (9, 0): 228, (10, 0): 228, (10, 3): 228}
_OTHER_NVIDIA_UNIT_KIB = 100


@attrs.frozen(kw_only=True)
class Limits:
    is_gpu: bool = True
    units: int
    group_items: int
    local_bytes: int  # of one work-group
    vector_floats: int = 1
    registers: int = 128  # of four bytes, for one work-item of a GPU. Intel's have 128 at their narrowest
    compute_capability: tuple[int, int] = _NO_CAPABILITY  # under NVIDIA's driver

    @classmethod
    def of(cls, device: cl.Device) -> Self:
        capability = _NO_CAPABILITY
        if "NVIDIA" in device.platform.vendor:
            capability = device.compute_capability_major_nv, device.compute_capability_minor_nv
        return cls(
            is_gpu=bool(device.type & cl.device_type.GPU),
            units=device.max_compute_units,
            group_items=min(device.max_work_group_size, device.max_work_item_sizes[0]),
            local_bytes=device.local_mem_size,
            vector_floats=device.native_vector_width_float,
            registers=255 if device.vendor_id in (_AMD, _NVIDIA) else 128,
            compute_capability=capability,
        )

    def narrowed_for(self, kernel: cl.Kernel, device: cl.Device, group_size: int) -> Self:
        """After a refused launch. Registers can lower a kernel's group size, and drivers add local memory."""
        items = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device)
        if items < group_size:
            return attrs.evolve(self, group_items=min(self.group_items, items))
        used = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device)
        if used > device.local_mem_size and self.local_bytes == device.local_mem_size:
            return attrs.evolve(self, local_bytes=self.local_bytes * 3 // 4)
        return self

    @property
    def has_cpu_threads(self) -> bool:
        """A driver with no vectors for a work-item, as Mesa's, spreads work-items over lanes like a GPU."""
        return not self.is_gpu and self.vector_floats > 1

    @property
    def unit_local_bytes(self) -> int:
        """What the work-groups that run together on a unit share."""
        if self.compute_capability < (7, 5):
            return self.local_bytes
        return 1024 * _NVIDIA_UNIT_KIB.get(self.compute_capability, _OTHER_NVIDIA_UNIT_KIB)
