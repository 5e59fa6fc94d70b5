"""Recognises the detectors that state no preset, by their inputs, outputs and graphs."""

from headrace.graph.graph import Graph
from headrace.graph.ops.elementwise import Elementwise
from headrace.graph.ops.products import Conv
from headrace.graph.ops.resample import Resample
from headrace.graph.tensor import Tensor
from headrace.stages.models.heads.detr import LIST_NAMES, QUERY_NAMES, query_outputs
from headrace.stages.models.heads.tails import is_layer, tail_of

_SMALLEST_PATCH = 14


def recognised_preset(network: Graph) -> str | None:
    if "input/scale_factor" in network.metadata:
        return "paddle"
    if "input/orig_target_sizes" in network.metadata and network.outputs.keys() >= set(LIST_NAMES):
        return "rtdetr"
    found = query_outputs(network)
    if found is None or not any(network.outputs.keys() >= set(names) for names in QUERY_NAMES):
        return None
    if "dets" in network.outputs:
        return "rfdetr"
    if not any(map(is_layer, tail_of(network, found[1]))):
        return "rtdetr"  # the graph shows nothing, and this is the commonest by far
    return detr_family(network)


def detr_family(network: Graph) -> str:
    """The preset for a model that gives logits and boxes."""
    found = query_outputs(network)
    if found is None or not _refines_boxes(network, found[1]):
        return "detr"
    # Only RT-DETR and its heirs enlarge feature maps, and only they take plain pixels.
    return "rtdetr" if any(isinstance(node.op, Resample) for node in network.nodes) else "rfdetr"


def starts_with_patches(network: Graph) -> bool:
    """Whether the picture goes straight into a vision transformer."""
    return any(
        isinstance(node.op, Conv) and min(node.op.window.strides) >= _SMALLEST_PATCH
        for picture in network.inputs
        for node in network.consumers.get(picture, ())
    )


def _refines_boxes(network: Graph, boxes: Tensor) -> bool:
    """DETR's boxes come straight from a layer. Its heirs with sigmoids add them to each query's guess."""

    def is_per_query(tensor: Tensor) -> bool:
        return tensor.type.size >= boxes.shape[1] and tensor.shape != (4,)

    return any(
        node.op == Elementwise("add") and all(map(is_per_query, node.inputs))
        for node in tail_of(network, boxes, is_per_query)
    )
