"""A small model with a kernel of each kind that drivers have been seen to get wrong, and its judge."""

from collections.abc import Mapping

import numpy as np

from headrace.graph.graph import Graph
from headrace.graph.ops.attention import Attention
from headrace.graph.ops.indexing import GatherElements, TopK
from headrace.graph.ops.products import Conv, MatMul
from headrace.graph.ops.reduction import Reduce
from headrace.graph.ops.window import Window
from headrace.graph.reference import Interpreter
from headrace.graph.tensor import Array, Tensor, TensorType
from headrace.graph.writer import GraphWriter

FRAMES = 2
_LONG_LINE = 70_001  # Mesa's llvmpipe ends a work-item's loops after 65,535 turns


def model() -> Graph:
    """Each output is named for what it tries."""
    writer, rng = GraphWriter(), np.random.default_rng(0)

    def variable(name: str, *shape: int, dtype: type = np.float32) -> Tensor:
        return writer.input(name, TensorType(shape, np.dtype(dtype)))

    def weights(*shape: int) -> Tensor:
        return writer.constant(rng.standard_normal(shape) / np.prod(shape[1:]) ** 0.5, np.float32)

    x = writer.transpose(variable("picture", 1, 9, 9, 32), [0, 3, 1, 2])
    x = writer.apply(Conv(Window.square(3, 2, 1)), x, weights(24, 32, 3, 3), weights(24))
    x = writer.map("mul", x, writer.map("sigmoid", x))
    x = writer.apply(Conv(Window.square(2), 24), x, weights(24, 1, 2, 2))
    tokens, scores = variable("tokens", 8, 16), variable("scores", 1, 64)
    _, best = writer.apply_many(TopK(1, 8), scores)
    levels = writer.constant(rng.integers(-127, 128, (32, 8)), np.int8)
    return writer.finish(
        {
            "convolution": writer.transpose(x, [0, 2, 3, 1]),
            "attention": writer.apply(Attention(0.25), tokens, tokens, tokens),
            "integer product": writer.apply(MatMul(3), variable("levels", 2, 32, dtype=np.uint8), levels),
            "selection": writer.apply(GatherElements(1), scores, writer.cast(best, np.int32)),
            "long sum": writer.apply(Reduce("sum", [0]), variable("line", _LONG_LINE)),
        }
    )


def feed(graph: Graph) -> dict[Tensor, Array]:
    """Frames first."""
    rng = np.random.default_rng(1)
    return {
        each: rng.uniform(0, 256 if each.dtype == np.uint8 else 2, (FRAMES, *each.shape)).astype(each.dtype)
        for each in graph.inputs
    }


def mistakes(graph: Graph, found: Mapping[Tensor, Array], *, half: bool) -> list[str]:
    """How the outputs for `feed` differ from NumPy's."""
    frames = [Interpreter(graph).run(frame) for frame in zip(*feed(graph).values(), strict=True)]
    wrong = []
    for (name, tensor), expected in zip(graph.outputs.items(), zip(*frames, strict=True), strict=True):
        exact = np.stack(expected).astype(np.float64)
        error = np.linalg.norm(found[tensor] - exact) / np.linalg.norm(exact)
        if not error <= (0 if tensor.dtype.kind != "f" else 1e-2 if half else 1e-4):
            wrong.append(f"{name} (relative error {error:.2g})")
    return wrong
