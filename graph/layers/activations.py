"""Activations that are not a single elementwise function."""

import math

from headrace.graph.layers.rearrange import positive_axis
from headrace.graph.ops.reduction import Softmax
from headrace.graph.tensor import Tensor
from headrace.graph.writer import GraphWriter


def linear(writer: GraphWriter, x: Tensor, scale: float = 1, offset: float = 0) -> Tensor:
    scaled = x if scale == 1 else writer.map("mul", x, scale)
    return scaled if offset == 0 else writer.map("add", scaled, offset)


def square(writer: GraphWriter, x: Tensor) -> Tensor:
    return writer.map("mul", x, x)


def relu(writer: GraphWriter, x: Tensor) -> Tensor:
    return writer.map("max", x, 0)


def clip(writer: GraphWriter, x: Tensor, low: Tensor | float | None, high: Tensor | float | None) -> Tensor:
    """Where the bounds cross, `high` wins."""
    x = x if low is None else writer.map("max", x, low)
    return x if high is None else writer.map("min", x, high)


def leaky_relu(writer: GraphWriter, x: Tensor, slope: Tensor | float) -> Tensor:
    return writer.map("prelu", x, slope)


def thresholded_relu(writer: GraphWriter, x: Tensor, threshold: float) -> Tensor:
    return writer.map("where", writer.map("less", threshold, x), x, 0)


def elu(writer: GraphWriter, x: Tensor, alpha: float = 1) -> Tensor:
    return writer.map("where", writer.map("less", x, 0), linear(writer, writer.map("expm1", x), alpha), x)


def celu(writer: GraphWriter, x: Tensor, alpha: float = 1) -> Tensor:
    negative = linear(writer, writer.map("expm1", writer.map("div", x, alpha)), alpha)
    return writer.map("where", writer.map("less", x, 0), negative, x)


def scaled_tanh(writer: GraphWriter, x: Tensor, outer: float, inner: float) -> Tensor:
    """outer * tanh(inner * x)"""
    return linear(writer, writer.map("tanh", linear(writer, x, inner)), outer)


def softsign(writer: GraphWriter, x: Tensor) -> Tensor:
    return writer.map("div", x, writer.map("add", writer.map("abs", x), 1))


def hard_sigmoid(writer: GraphWriter, x: Tensor, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    return clip(writer, linear(writer, x, slope, offset), 0, 1)


def hard_swish(writer: GraphWriter, x: Tensor) -> Tensor:
    return writer.map("mul", x, hard_sigmoid(writer, x))


def swish(writer: GraphWriter, x: Tensor, alpha: float = 1) -> Tensor:
    """x * sigmoid(alpha * x)"""
    return writer.map("mul", x, writer.map("sigmoid", linear(writer, x, alpha)))


def mish(writer: GraphWriter, x: Tensor) -> Tensor:
    return writer.map("mul", x, writer.map("tanh", writer.map("softplus", x)))


def gelu(writer: GraphWriter, x: Tensor, *, approximate: bool = False) -> Tensor:
    """The erf form, or with `approximate` the tanh form."""
    if approximate:
        root = math.sqrt(2 / math.pi)
        cubic = writer.map("mul", x, linear(writer, square(writer, x), 0.044715 * root, root))
        step = writer.map("tanh", cubic)
    else:
        step = writer.map("erf", linear(writer, x, math.sqrt(0.5)))
    return writer.map("mul", x, linear(writer, step, 0.5, 0.5))


def softmax(writer: GraphWriter, x: Tensor, axis: int = -1, *, beta: float = 1, log: bool = False) -> Tensor:
    return writer.apply(Softmax(positive_axis(writer, axis, x.rank), log), linear(writer, x, beta))
