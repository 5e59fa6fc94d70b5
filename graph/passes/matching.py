"""Questions that rules ask about what has been written so far."""

from collections.abc import Callable
from typing import NamedTuple

from headrace.graph.ops.elementwise import Elementwise
from headrace.graph.ops.movement import Reshape, Slice, Transpose
from headrace.graph.passes.rewriter import Rewriter
from headrace.graph.tensor import Tensor

_LONGEST_CHAIN = 16  # of nodes to look through; exporters write no more, and a hostile file could


class Line(NamedTuple):
    """factor * x + offset"""

    x: Tensor
    factor: float = 1
    offset: float = 0


def operands(writer: Rewriter, tensor: Tensor, function: str) -> tuple[Tensor, ...]:
    """The operands, if the tensor is a result of that function."""
    found = writer.source(tensor, Elementwise)
    return found[1] if found and found[0].function == function else ()


def either_way(pair: tuple[Tensor, ...]) -> list[tuple[Tensor, ...]]:
    return [pair, pair[::-1]] if pair else []


def number(tensor: Tensor, beside: Tensor) -> float | None:
    """The value of a constant with one element, unless it would add axes to the other operand."""
    is_number = tensor.value is not None and tensor.type.size == 1 and tensor.rank <= beside.rank
    return float(tensor.value.item()) if is_number and tensor.value is not None else None


def as_line(writer: Rewriter, tensor: Tensor) -> Line:
    """Looks through multiplications, divisions and additions with plain numbers."""
    line = Line(tensor)
    for _ in range(_LONGEST_CHAIN):
        found = writer.source(line.x, Elementwise)
        if found is None or found[0].function not in ("mul", "div", "add"):
            break
        function, pair = found[0].function, found[1]
        x, other = pair[::-1] if function != "div" and pair[1].value is None else pair
        if not (value := number(other, x)):
            break
        if function == "add":
            line = Line(x, line.factor, line.offset + line.factor * value)
        else:
            line = Line(x, line.factor * (value if function == "mul" else 1 / value), line.offset)
    return line


def behind_views(writer: Rewriter, tensor: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """What the tensor is a view of, and a function that takes the same view of another tensor."""
    views: list[Reshape | Transpose | Slice] = []
    while (node := writer.producer(tensor)) and isinstance(node.op, Reshape | Transpose | Slice):
        views.append(node.op)
        (tensor,) = node.inputs

    def viewed(other: Tensor) -> Tensor:
        for op in reversed(views):
            other = writer.apply(op, other)
        return other

    return tensor, viewed


def behind_reshape(writer: Rewriter, tensor: Tensor) -> Tensor:
    found = writer.source(tensor, Reshape)
    return found[1][0] if found else tensor
