"""Ops that rearrange elements. Most become views, and cost nothing."""

from headrace.gpu.compiler.layout import allocate
from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.padding import pad
from headrace.gpu.compiler.registry import lowers
from headrace.graph.graph import Node
from headrace.graph.ops.movement import Broadcast, Concat, Pad, Reshape, Slice, Transpose


@lowers(Transpose)
def _transpose(lowering: Lowering, node: Node, op: Transpose) -> None:
    order = (0, *(axis + 1 for axis in op.order))
    lowering.layout.alias(node.outputs[0], lowering.view(node.inputs[0]).transposed(order))


@lowers(Slice)
def _slice(lowering: Lowering, node: Node, op: Slice) -> None:
    view = lowering.view(node.inputs[0])
    for axis, (start, count, step) in enumerate(zip(op.starts, op.shape, op.steps, strict=True), start=1):
        view = view.sliced(axis, start, count, step)
    lowering.layout.alias(node.outputs[0], view)


@lowers(Broadcast)
def _broadcast(lowering: Lowering, node: Node, op: Broadcast) -> None:
    (y,) = node.outputs
    lowering.layout.alias(y, lowering.view(node.inputs[0]).broadcast(lowering.layout.shape(y)))


@lowers(Reshape)
def _reshape(lowering: Lowering, node: Node, op: Reshape) -> None:
    x, (y,) = lowering.view(node.inputs[0]), node.outputs
    shape = lowering.layout.shape(y)
    reshaped = x.reshaped(shape)
    if reshaped is None:
        dense = allocate(x.shape, x.dtype, x.order_for_reshape(shape))
        reshaped = dense.reshaped(shape)
        assert reshaped is not None
        if home := lowering.output(y, reshaped.order).reshaped(x.shape):
            lowering.copy(x, home)
            return
        lowering.copy(x, dense)
    lowering.layout.alias(y, reshaped)


@lowers(Concat)
def _concat(lowering: Lowering, node: Node, op: Concat) -> None:
    largest = max(node.inputs, key=lambda tensor: (tensor.value is None, tensor.type.size))
    order = lowering.layout.order_for_readers(node.outputs[0]) or lowering.view(largest).order
    y, start = lowering.output(node.outputs[0], order), 0
    for tensor in node.inputs:
        lowering.copy(lowering.view(tensor), y.sliced(op.axis + 1, start, tensor.shape[op.axis]))
        start += tensor.shape[op.axis]


@lowers(Pad, fuses=True)
def _pad(lowering: Lowering, node: Node, op: Pad) -> None:
    x = lowering.view(node.inputs[0])
    pad(lowering, x, lowering.result(x.order), (0, *op.before), op.mode, op.value)
