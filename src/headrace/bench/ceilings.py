"""What a device does at best, measured with work that is large and has one limit each."""

import attrs
import numpy as np

from headrace.graph.graph import Graph
from headrace.graph.ops.products import MatMul
from headrace.graph.tensor import TensorType
from headrace.graph.writer import GraphWriter
from headrace.stages.execution.compiled import Execution
from headrace.stages.execution.layer_times import LayerTime, time_layers
from headrace.stages.execution.measuring import Stopwatch
from headrace.stages.execution.settings import ExecutionSettings

_BEYOND_ANY_CACHE = 2**25  # floats


@attrs.frozen
class Ceilings:
    gigaflops: float  # of a large matrix product, in the precision of the run
    gigabytes_per_second: float  # read and written by one elementwise op


def measure_ceilings(settings: ExecutionSettings, is_gpu: bool) -> Ceilings:
    settings = attrs.evolve(settings, backends=("opencl",), batch=1, stages=1, slots=1, profile=True)

    def layers(graph: Graph) -> list[LayerTime]:
        return time_layers(Stopwatch(Execution(graph, settings)), 0.3)

    gigaflops = max(layer.flops / layer.seconds for layer in layers(_products(4096 if is_gpu else 768))) / 1e9
    (negation,) = layers(_negation())
    return Ceilings(gigaflops, negation.nbytes / negation.seconds / 1e9)


def _products(size: int) -> Graph:
    """Three, so that the middle one reads and writes in the precision's own dtype."""
    writer = GraphWriter()
    weights = writer.constant(np.random.default_rng(0).standard_normal((size, size), np.float32) / size**0.5)
    x = writer.input("x", TensorType((size, size)))
    for _ in range(3):
        x = writer.apply(MatMul(), x, weights)
    return writer.finish({"y": x})


def _negation() -> Graph:
    writer = GraphWriter()
    x = writer.input("x", TensorType((_BEYOND_ANY_CACHE // 1024, 1024)))
    return writer.finish({"y": writer.map("neg", x)})
