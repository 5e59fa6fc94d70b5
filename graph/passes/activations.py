"""Recognises GELU, whose factors exporters write in any order."""

import math

from headrace.graph.layers.activations import linear
from headrace.graph.ops.elementwise import Elementwise
from headrace.graph.passes.matching import as_line, either_way, number, operands
from headrace.graph.passes.rewriter import Rewriter, Rule
from headrace.graph.tensor import Tensor


def _find_gelu(writer: Rewriter, op: Elementwise, *pair: Tensor) -> Tensor | None:
    """x (1 + erf(x / sqrt 2)) is 2 gelu(x), and 1 + tanh(u) is 2 sigmoid(2 u), which is quicker."""
    for first, second in either_way(pair if op.function == "mul" else ()):
        (x, factor, offset), step = as_line(writer, first), as_line(writer, second)
        if x.value is not None or offset or step.factor != step.offset:
            continue
        if inside := operands(writer, step.x, "tanh"):
            gate = writer.map("sigmoid", linear(writer, inside[0], 2))
            return linear(writer, writer.map("mul", x, gate), 2 * factor * step.factor)
        if inside := operands(writer, step.x, "erf"):
            line = as_line(writer, inside[0])
            if line.x is x and not line.offset and math.isclose(line.factor, math.sqrt(0.5), rel_tol=1e-6):
                return linear(writer, writer.map("gelu", x), 2 * factor * step.factor)
    return None


def _halve_the_double(writer: Rewriter, op: Elementwise, *pair: Tensor) -> Tensor | None:
    """What is left where the half came last."""
    for double, half in either_way(pair if op.function == "mul" and pair[0].dtype.kind == "f" else ()):
        if number(half, double) == 0.5 and (line := as_line(writer, double))[1:] == (2, 0):
            return line.x
    return None


RULES = (Rule(Elementwise, _find_gelu), Rule(Elementwise, _halve_the_double))
