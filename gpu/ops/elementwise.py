"""Chains of elementwise ops that follow no other kernel."""

from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.registry import lowers
from headrace.graph.graph import Node
from headrace.graph.ops.elementwise import Cast, Elementwise


@lowers(Cast, fuses=True)
@lowers(Elementwise, fuses=True)
def _chain(lowering: Lowering, node: Node, op: object) -> None:
    shape = lowering.layout.shape(node.outputs[0])
    largest = max(node.inputs, key=lambda tensor: (tensor.value is None, tensor.type.size))
    result = lowering.result(lowering.view(largest).broadcast(shape).order)
    lowering.each_element("each_element.cl", result, {}, vector_axes=range(len(shape) + 1))
