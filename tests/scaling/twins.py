"""The best OpenCL device under several indices, each with a context of its own, and faults to order."""

from collections import Counter

from headrace.gpu.driver import devices
from headrace.scaling import capacity
from headrace.stages.execution.opencl import DeviceExecutor


class Broken:
    command_execution_status = -5


class Devices:
    def __init__(self, patch, found):
        self.found, self.frames, self.lives = found, Counter(), {}
        submit = DeviceExecutor.submit

        def counted(part, work, **options):
            submit(part, work, **options)
            (index,) = (each.index for each in found if each.context == part.subgraph.queue.context)
            self.frames[index] += work.frames
            if self.frames[index] > self.lives.get(index, float("inf")):
                work.event.wait()
                work.event = Broken()

        patch.setattr(DeviceExecutor, "submit", counted)

    def fail(self, index, after):
        """Its work ends with an error once it has had so many more frames."""
        self.lives[index] = self.frames[index] + after

    def has_failed(self, index):
        return self.frames[index] > self.lives[index]


def twins(patch, rates):
    """`rates` stand in for the measured capacities."""
    found = tuple(devices.Device(index, devices.select_device().cl_device) for index in range(len(rates)))
    patch.setattr(devices, "_discover", lambda: found)
    patch.setattr(
        capacity, "frames_per_second", lambda models: rates[next(iter(models)).execution.device.index]
    )
    return Devices(patch, found)
