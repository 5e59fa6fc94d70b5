"""Recognises layer norm and softmax where an exporter spelt them out.

One op is one kernel, and keeps its squares and sums out of half precision.
"""

from headrace.graph.ops.elementwise import Elementwise
from headrace.graph.ops.reduction import Reduce, Reduction, Softmax, Standardize
from headrace.graph.passes.rewriter import Rewriter, Rule
from headrace.graph.tensor import Tensor

Axes = tuple[int, ...]


def _operands(writer: Rewriter, tensor: Tensor, function: str) -> tuple[Tensor, ...]:
    """The operands, if the tensor is a result of that function."""
    found = writer.source(tensor, Elementwise)
    return found[1] if found and found[0].function == function else ()


def _reduces(writer: Rewriter, tensor: Tensor, reduction: Reduction, axes: Axes) -> Tensor | None:
    """x, if the tensor is that reduction of x."""
    found = writer.source(tensor, Reduce)
    return found[1][0] if found and found[0] == Reduce(reduction, axes) else None


def _unshifted(writer: Rewriter, tensor: Tensor, reduction: Reduction) -> tuple[Tensor, Axes] | None:
    """x and the axes, if the tensor is x minus that reduction of x."""
    match _operands(writer, tensor, "sub"):
        case x, shift if (found := writer.source(shift, Reduce)) and found[1] == (x,):
            return (x, found[0].axes) if found[0].reduction == reduction else None
    return None


def _find_standardize(writer: Rewriter, op: Elementwise, *operands: Tensor) -> Tensor | None:
    if op.function != "div" or (found := _unshifted(writer, operands[0], "mean")) is None:
        return None
    (centred, deviation), (x, axes) = operands, found
    radicand = _operands(writer, deviation, "sqrt")
    terms = _operands(writer, radicand[0], "add") if radicand else ()
    for variance, epsilon in zip(terms, terms[::-1], strict=True):
        squares = _reduces(writer, variance, "mean", axes)
        is_variance = squares is not None and _operands(writer, squares, "mul") == (centred, centred)
        if is_variance and epsilon.value is not None and epsilon.type.size == 1 and epsilon.rank <= x.rank:
            return writer.apply(Standardize(axes, epsilon.value.item()), x)
    return None


def _find_softmax(writer: Rewriter, op: Elementwise, *operands: Tensor) -> Tensor | None:
    """exp(shifted) / total, or shifted - log(total)."""
    if op.function == "div" and (exponent := _operands(writer, operands[0], "exp")):
        shifted, total = exponent[0], operands[1]
    elif op.function == "sub" and (argument := _operands(writer, operands[1], "log")):
        shifted, total = operands[0], argument[0]
    else:
        return None
    if (found := _unshifted(writer, shifted, "max")) is None or len(found[1]) != 1:
        return None
    x, axes = found
    powers = _reduces(writer, total, "sum", axes)
    if powers is None or _operands(writer, powers, "exp") != (shifted,):
        return None
    return writer.apply(Softmax(axes[0], log=op.function == "sub"), x)


RULES = (Rule(Elementwise, _find_standardize), Rule(Elementwise, _find_softmax))
