"""Which function turns each op into kernels. Every module of `gpu.ops` registers its own."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import numpy as np

from headrace.graph.backend import Support
from headrace.graph.graph import Node
from headrace.graph.op import Op
from headrace.graph.ops.opaque import Opaque

if TYPE_CHECKING:
    from headrace.gpu.compiler.lowering import Lowering

OpType = TypeVar("OpType", bound=Op)
Lower = Callable[["Lowering", Node, OpType], None]


@attrs.frozen
class Rule:
    lower: Lower[Any]
    fuses: bool
    refusal: Callable[[Node, Any], str | None]


_rules: dict[type[Op], Rule] = {}


def lowers(
    op_type: type[OpType],
    *,
    fuses: bool = False,
    refusal: Callable[[Node, OpType], str | None] = lambda node, op: None,
) -> Callable[[Lower[OpType]], Lower[Any]]:
    """Register a function. With `fuses`, it must store its one output through `Lowering.result`."""

    def register(lower: Lower[OpType]) -> Lower[Any]:
        _rules[op_type] = Rule(lower, fuses, refusal)
        return lower

    return register


@functools.cache
def rules() -> dict[type[Op], Rule]:
    package = importlib.import_module("headrace.gpu.ops")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return _rules


def supports(node: Node) -> Support:
    if isinstance(node.op, Opaque):
        return Support(node.op.refusal)
    if type(node.op) not in rules():
        return Support(f"{node.op.kind} runs only on the host")
    if any(tensor.dtype == np.float64 for tensor in (*node.inputs, *node.outputs)):
        return Support("kernels do not compute in float64")
    return Support(rules()[type(node.op)].refusal(node, node.op))
