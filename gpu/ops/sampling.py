"""Grid sampling and deformable attention, which is grid sampling with a weighted sum over the points."""

from collections.abc import Mapping, Sequence

from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.registry import lowers
from headrace.gpu.compiler.views import Order, View
from headrace.graph.graph import Node
from headrace.graph.ops.sampling import DeformableSample, GridSample
from headrace.graph.tensor import Tensor


@lowers(GridSample, fuses=True)
def _grid(lowering: Lowering, node: Node, op: GridSample) -> None:
    _sample(lowering, op, node.inputs, {}, lowering.view(node.inputs[0]).order)


@lowers(DeformableSample, fuses=True)
def _deformable(lowering: Lowering, node: Node, op: DeformableSample) -> None:
    weights, *maps = node.inputs
    heads_and_channels_last = (0, 3, 4, 1, 2)  # as the next layer reads them
    _sample(lowering, op.sampling, maps, {"weights": lowering.view(weights)}, heads_and_channels_last)


def _sample(
    lowering: Lowering, op: GridSample, maps: Sequence[Tensor], weights: Mapping[str, View], order: Order
) -> None:
    views = {f"{('x', 'grid')[at % 2]}{at // 2}": lowering.view(each) for at, each in enumerate(maps)}
    lowering.each_element(
        "sample.cl",
        lowering.result(order),
        {**views, **weights},
        vector_axes=[2],
        cost=4 * (weights["weights"].shape[-1] if weights else 1),
        op=op,
        levels=len(maps) // 2,
        is_summed=bool(weights),
    )
