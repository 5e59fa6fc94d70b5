"""Which function turns each op into kernels. Every module of `gpu.ops` registers its own."""

from collections.abc import Callable
from typing import Any, TypeVar

import attrs

from headrace.gpu.compiler.lowering import Lowering
from headrace.graph.graph import Node
from headrace.graph.op import Op

OpType = TypeVar("OpType", bound=Op)
Lower = Callable[[Lowering, Node, OpType], None]


@attrs.frozen
class Rule:
    lower: Lower[Any]
    fuses: bool
    refusal: Callable[[Node, Any], str | None]


RULES: dict[type[Op], Rule] = {}


def lowers(
    op_type: type[OpType],
    *,
    fuses: bool = False,
    refusal: Callable[[Node, OpType], str | None] = lambda node, op: None,
) -> Callable[[Lower[OpType]], Lower[Any]]:
    """Register a function. With `fuses`, it must store its one output through `Lowering.result`."""

    def register(lower: Lower[OpType]) -> Lower[Any]:
        RULES[op_type] = Rule(lower, fuses, refusal)
        return lower

    return register
