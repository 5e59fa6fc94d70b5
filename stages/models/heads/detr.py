"""The heads of DETR and its descendants, which give one box for each query and need no suppression."""

from headrace.graph.graph import Graph
from headrace.graph.ops.indexing import TopK
from headrace.graph.ops.reduction import Softmax
from headrace.graph.tensor import Tensor
from headrace.stages.models.heads.boxes import BoxFilter, Detector, DetectorWriter
from headrace.stages.models.heads.head import MisfitError, Reading, network_outputs
from headrace.stages.models.heads.pairs import every_class
from headrace.stages.models.heads.tails import tail_of

# The logits and the boxes, as Transformers, the papers' own code and RF-DETR name them.
QUERY_NAMES = (("logits", "pred_boxes"), ("pred_logits", "pred_boxes"), ("labels", "dets"))
LIST_NAMES = ("labels", "boxes", "scores")

_QUERIES = "two outputs, logits [1, queries, classes] and boxes [1, queries, 4]"
_LIST = "'labels' [1, N], 'boxes' [1, N, 4] and 'scores' [1, N]"


def query_outputs(network: Graph) -> tuple[Tensor, Tensor] | None:
    """The logits, and the boxes as centre and size in fractions of the input."""
    outputs = network_outputs(network)
    names = next((names for names in QUERY_NAMES if outputs.keys() >= set(names)), outputs)
    # Where both have four columns, the logits come first.
    match sorted((outputs[name] for name in names), key=lambda each: each.shape[-1:] == (4,)):
        case [logits, boxes] if (
            logits.rank == 3 and logits.type.size and boxes.shape == (1, logits.shape[1], 4)
        ):
            return (logits, boxes) if logits.shape[0] == 1 else None
    return None


def detr_head(network: Graph, reading: Reading) -> Detector:
    """The classes share a softmax, and the last one means "nothing"."""
    found = query_outputs(network)
    if found is None or found[0].shape[2] < 2:
        raise MisfitError(_QUERIES)
    logits, boxes = found
    writer = DetectorWriter.after(network)
    scores = writer.apply(Softmax(1), writer.real(logits, logits.shape[1:]))
    best = writer.best_class(writer.columns(scores, 0, -1), reading.classes)
    corners = corners_in_pixels(writer, writer.real(boxes, boxes.shape[1:]), reading)
    return writer.detector(network, [best, corners], BoxFilter.of(reading, score=0.7, iou=None))


def sigmoid_head(network: Graph, reading: Reading) -> Detector:
    """Each class has its own sigmoid, so one query can be found as several."""
    filter = BoxFilter.of(reading, score=0.5, iou=None)
    if network.outputs.keys() >= set(LIST_NAMES):
        return _listed(network, reading, filter)
    if (found := query_outputs(network)) is None:
        raise MisfitError(f"{_QUERIES}, or {_LIST}")
    writer = DetectorWriter.after(network)
    logits, boxes = (writer.real(each, each.shape[1:]) for each in found)
    corners = corners_in_pixels(writer, boxes, reading)
    return writer.detector(
        network, every_class(writer, writer.map("sigmoid", logits), corners, filter), filter
    )


def corners_in_pixels(writer: DetectorWriter, table: Tensor, reading: Reading) -> Tensor:
    """From the first four columns: centre and size, in fractions of the input."""
    return writer.corners(
        *(writer.from_fractions(writer.pairs(table, at), reading.input_size) for at in (0, 2))
    )


def ranked_class_count(network: Graph, scores: Tensor) -> int | None:
    """How many classes there were, before the network chose its best pairs of a query and a class."""
    rankings = [node for node in tail_of(network, scores) if isinstance(node.op, TopK)]
    if rankings and (pairs := rankings[-1].inputs[0]).rank == 2:
        for node in reversed(tail_of(network, pairs)):
            if (table := node.outputs[0]).rank == 3:
                return table.shape[2] if table.type.size == pairs.type.size else None
    return None


def _listed(network: Graph, reading: Reading, filter: BoxFilter) -> Detector:
    """The network has ranked its own findings, and scaled their corners by `orig_target_sizes`."""
    class_ids, boxes, scores = (network.outputs[name] for name in LIST_NAMES)
    count = scores.type.size
    if not (count and class_ids.shape == scores.shape == (1, count) and boxes.shape == (1, count, 4)):
        raise MisfitError(_LIST)
    if class_count := ranked_class_count(network, scores):
        reading.classes.check_count(class_count)
    writer = DetectorWriter.after(network)
    return writer.detector(
        network,
        [writer.real(each, (count, each.type.size // count)) for each in (scores, class_ids, boxes)],
        filter,
    )
