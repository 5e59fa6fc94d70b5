"""Recognises layer norm, RMS norm and softmax where an exporter spelt them out.

One op is one kernel, and keeps its squares and sums out of half precision.
"""

from headrace.graph.ops.elementwise import Elementwise
from headrace.graph.ops.reduction import Reduce, Reduction, Softmax, Standardize
from headrace.graph.passes.matching import either_way, number, operands
from headrace.graph.passes.rewriter import Rewriter, Rule
from headrace.graph.tensor import Tensor

Axes = tuple[int, ...]


def _reduces(writer: Rewriter, tensor: Tensor, reduction: Reduction, axes: Axes) -> Tensor | None:
    """x, if the tensor is that reduction of x."""
    found = writer.source(tensor, Reduce)
    return found[1][0] if found and found[0] == Reduce(reduction, axes) else None


def _unshifted(writer: Rewriter, tensor: Tensor, reduction: Reduction) -> tuple[Tensor, Axes] | None:
    """x and the axes, if the tensor is x minus that reduction of x."""
    match operands(writer, tensor, "sub"):
        case x, shift if (found := writer.source(shift, Reduce)) and found[1] == (x,):
            return (x, found[0].axes) if found[0].reduction == reduction else None
    return None


def _raised(writer: Rewriter, tensor: Tensor) -> tuple[Tensor, float]:
    """x and p, where the tensor is x to the power p."""
    for function, power in (("sqrt", 0.5), ("rsqrt", -0.5)):
        if found := operands(writer, tensor, function):
            return found[0], power
    match operands(writer, tensor, "pow"), operands(writer, tensor, "div"):
        case (x, exponent), _ if value := number(exponent, x):
            return x, value
        case _, (one, x) if number(one, x) == 1 and (root := operands(writer, x, "sqrt")):
            return root[0], -0.5
    return tensor, 1


def _over_root_mean_square(
    writer: Rewriter, op: Elementwise, pair: tuple[Tensor, ...]
) -> tuple[Tensor, Axes, float] | None:
    """x, the axes and epsilon, if the op gives x / sqrt(mean(x * x) + epsilon)."""
    for x, scale in {"div": [pair], "mul": either_way(pair)}.get(op.function, []):
        radicand, power = _raised(writer, scale)
        if power != (0.5 if op.function == "div" else -0.5):
            continue
        for mean, epsilon in either_way(operands(writer, radicand, "add")):
            found, value = writer.source(mean, Reduce), number(epsilon, x)
            is_mean = found and found[0].reduction == "mean" and value is not None
            if found and is_mean and operands(writer, found[1][0], "mul") == (x, x):
                return x, found[0].axes, value or 0
    return None


def _find_standardize(writer: Rewriter, op: Elementwise, *pair: Tensor) -> Tensor | None:
    if (found := _over_root_mean_square(writer, op, pair)) is None:
        return None
    centred, axes, epsilon = found
    shifted = _unshifted(writer, centred, "mean")
    return writer.apply(Standardize(axes, epsilon), shifted[0]) if shifted and shifted[1] == axes else None


def _find_rms_norm(writer: Rewriter, op: Elementwise, *pair: Tensor) -> Tensor | None:
    found = _over_root_mean_square(writer, op, pair)
    return found and writer.apply(Standardize(*found[1:], centred=False), found[0])


def _find_softmax(writer: Rewriter, op: Elementwise, *pair: Tensor) -> Tensor | None:
    """exp(shifted) / total, or shifted - log(total)."""
    if op.function == "div" and (exponent := operands(writer, pair[0], "exp")):
        shifted, total = exponent[0], pair[1]
    elif op.function == "sub" and (argument := operands(writer, pair[1], "log")):
        shifted, total = pair[0], argument[0]
    else:
        return None
    if (found := _unshifted(writer, shifted, "max")) is None or len(found[1]) != 1:
        return None
    x, axes = found
    powers = _reduces(writer, total, "sum", axes)
    if powers is None or operands(writer, powers, "exp") != (shifted,):
        return None
    return writer.apply(Softmax(axes[0], log=op.function == "sub"), x)


RULES = (Rule(Elementwise, _find_standardize), Rule(Elementwise, _find_softmax))
FUSING_RULES = (Rule(Elementwise, _find_rms_norm),)
