"""The head of RT-DETR as Ultralytics exports it."""

from headrace.graph.graph import Graph
from headrace.graph.ops.elementwise import Elementwise
from headrace.graph.ops.indexing import GatherElements
from headrace.graph.ops.movement import Concat, Movement
from headrace.graph.tensor import Tensor
from headrace.stages.models.heads import tails
from headrace.stages.models.heads.boxes import BoxFilter, Detector, DetectorWriter
from headrace.stages.models.heads.detr import corners_in_pixels
from headrace.stages.models.heads.head import MisfitError, Reading, network_outputs
from headrace.stages.models.metadata import stated_class_count


def is_rtdetr(network: Graph) -> bool:
    """Older exports do not name their head. No YOLO's boxes come straight from a sigmoid."""
    if "head" in network.metadata:
        return network.metadata["head"] == "RTDETRDecoder"
    parts = _joined_columns(network)
    boxes = network.producers.get(parts[0]) if parts and parts[0].shape[2] == 4 else None
    while boxes is not None and isinstance(boxes.op, Movement | GatherElements):
        boxes = network.producers.get(boxes.inputs[0])
    return boxes is not None and boxes.op == Elementwise("sigmoid")


def _joined_columns(network: Graph) -> tuple[Tensor, ...]:
    """The tensors that lie side by side in the output."""
    output = next(iter(network.outputs.values()))
    nodes = reversed(tails.tail_of(network, output) if output.rank == 3 else ())
    join = next((node for node in nodes if isinstance(node.op, Concat)), None)
    return join.inputs if join and join.op == Concat(2) and join.outputs[0].shape == output.shape else ()


def rtdetr_head(network: Graph, reading: Reading) -> Detector:
    """A centre and a size in fractions, then a score and a class, or in older exports each class's score."""
    expected = "RT-DETR's one output, [1, queries, 6] or [1, queries, 4 + classes]"
    writer = DetectorWriter.after(network)
    table = writer.only_table(network_outputs(network).values(), expected)
    if table.shape[1] < 5:
        raise MisfitError(expected)
    best = writer.columns(table, 4, None)
    if table.shape[1] != 6 or len(_joined_columns(network)) == 2:
        best = writer.best_class(best, reading.classes)
    elif count := stated_class_count(network.metadata):
        reading.classes.check_count(count)
    tables = [best, corners_in_pixels(writer, table, reading)]
    return writer.detector(network, tables, BoxFilter.of(reading, score=0.25, iou=None))
