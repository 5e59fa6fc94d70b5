"""Times a compiled model by itself, with its inputs already in place."""

import collections
import time
from collections.abc import Sequence

import attrs
import numpy as np

from headrace.graph.tensor import Array
from headrace.stages.execution.compiled import Execution
from headrace.stages.execution.work import Work

_LEAST_REPEATS = 3


@attrs.frozen
class Rate:
    frames_per_second: float
    latencies: Sequence[float]  # of each batch, in seconds
    enqueueing: float  # the share of the time that the host spent submitting work


def sample_inputs(execution: Execution) -> dict[str, Array]:
    """A seeded batch in the range of pixels."""
    rng = np.random.default_rng(0)
    inputs = {}
    for tensor in execution.graph.inputs:
        top = 256 if tensor.dtype.itemsize == 1 and tensor.dtype.kind != "b" else 1
        values = rng.random((execution.batch, *tensor.shape), np.float32) * top
        inputs[tensor.name] = (values if top == 1 else values.astype(np.uint8)).astype(tensor.dtype)
    return inputs


class Stopwatch:
    def __init__(self, execution: Execution, inputs: dict[str, Array] | None = None) -> None:
        self.execution, inputs = execution, inputs or sample_inputs(execution)
        for slot in range(execution.slots):
            self.outputs = execution.finish(Work(slot, execution.batch, inputs))
        self._host_inputs = {name: x for name, x in inputs.items() if not execution.input_buffers(name)}

    def rate(self, seconds: float) -> Rate:
        """With every slot in flight. Outputs stay where they are computed."""
        execution = self.execution
        flying: collections.deque[tuple[Work, float]] = collections.deque()
        latencies: list[float] = []
        start, enqueueing, batches = time.perf_counter(), 0.0, 0
        while (is_running := batches < _LEAST_REPEATS or time.perf_counter() - start < seconds) or flying:
            if len(flying) == execution.slots or not is_running:
                work, submitted = flying.popleft()
                work.wait()
                latencies.append(time.perf_counter() - submitted)
            if is_running:
                submitted = time.perf_counter()
                flying.append((self.submit(batches % execution.slots), submitted))
                enqueueing += time.perf_counter() - submitted
                batches += 1
        elapsed = time.perf_counter() - start
        return Rate(batches * execution.batch / elapsed, latencies, enqueueing / elapsed)

    def kernel_seconds(self, seconds: float) -> list[float]:
        """The time of each launch, in order: the lowest quartile of its runs. Needs `profile`."""
        from headrace.stages.execution.opencl import device_executors  # only a device needs pyopencl

        parts = [each for each in device_executors(self.execution.executors) if each.subgraph.plan.launches]
        runs: list[list[int]] = []
        start = time.perf_counter()
        while len(runs) < _LEAST_REPEATS or time.perf_counter() - start < seconds:
            work = self.submit(0)
            work.wait()
            events = [event for part in parts for event in work.kernel_events[part.name]]
            runs.append([event.profile.end - event.profile.start for event in events])
        return [float(each) for each in np.quantile(runs, 0.25, axis=0) / 1e9]

    def submit(self, slot: int) -> Work:
        """Start one batch."""
        work = Work(slot, self.execution.batch, self._host_inputs)
        self.execution.submit(work, download=not all(each.on_device for each in self.execution.executors))
        return work
