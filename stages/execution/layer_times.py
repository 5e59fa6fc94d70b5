"""Gathers the launches of a compiled model into layers, with their times and their outputs."""

import itertools
from collections.abc import Sequence

import attrs
import numpy as np

from headrace.gpu.compiler.launch import Choice
from headrace.graph.tensor import Array
from headrace.stages.execution.compiled import Execution
from headrace.stages.execution.measuring import Stopwatch
from headrace.stages.execution.opencl import device_executors
from headrace.stages.execution.work import Work

_SAMPLES = 2**16


@attrs.frozen
class LayerTime:
    """A node with all that is fused into it. Its figures are for one batch."""

    node: str
    kernels: Sequence[str]
    choices: Sequence[Choice]
    seconds: float
    flops: int
    nbytes: int


def time_layers(stopwatch: Stopwatch, seconds: float) -> list[LayerTime]:
    execution = stopwatch.execution
    launches = [
        launch for part in device_executors(execution.executors) for launch in part.subgraph.plan.launches
    ]
    timed = zip(launches, stopwatch.kernel_seconds(seconds), strict=True)
    layers, copies = [], execution.device_model.plan.target.copies if execution.device_model else 1
    for node, group in itertools.groupby(timed, lambda pair: pair[0].node):
        own, times = zip(*group, strict=True)
        kernels = [launch.template.removesuffix(".cl").removeprefix("product/") for launch in own]
        choices = max((launch.choices for launch in own), key=len)
        flops, nbytes = own[0].flops * execution.batch, sum(launch.nbytes for launch in own) * copies
        layers.append(LayerTime(node, kernels, choices, sum(times), flops, nbytes))
    return layers


def sample_layers(execution: Execution, inputs: dict[str, Array]) -> dict[str, Array]:
    """By node, elements from all over the output of each layer that has variants."""
    execution.finish(Work(0, execution.batch, inputs))  # which fills every border
    samples = {}
    for part in device_executors(execution.executors):
        launches = part.subgraph.plan.launches
        last = {launch.node: step for step, launch in enumerate(launches) if launch.choices}
        for step, launch in enumerate(launches):
            part.subgraph.run_step(step)
            if last.get(launch.node) == step:
                output = part.subgraph.read(launch.views[-1]).squeeze()
                places = np.random.default_rng(0).integers(output.size, size=_SAMPLES)
                samples[launch.node] = output.flat[places].astype(np.float64)
        part.subgraph.queue.finish()
    return samples
