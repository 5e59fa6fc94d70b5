"""Attention. Every kernel takes the keys a block at a time, and keeps a running softmax and no scores."""

from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.registry import lowers
from headrace.gpu.ops.attention import cpu, portable, tensor_cores
from headrace.gpu.ops.attention.heads import Heads
from headrace.graph.graph import Node
from headrace.graph.ops.attention import Attention


@lowers(Attention, fuses=True)
def _attention(lowering: Lowering, node: Node, op: Attention) -> None:
    heads = Heads.of(lowering, node, op)
    if heads.result.output.size == 0:
        return
    if lowering.target.is_cpu:
        cpu.attend(lowering, heads)
    elif lowering.target.has_ptx and lowering.target.half and heads.depth <= tensor_cores.MAX_DEPTH:
        tensor_cores.attend(lowering, heads)
    else:
        portable.attend(lowering, heads)
