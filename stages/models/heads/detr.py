"""The head of DETR: one box for each query, and a last class that means "nothing"."""

from headrace.graph.graph import Graph
from headrace.graph.ops.reduction import Softmax
from headrace.stages.models.heads.boxes import BoxFilter, Detector, DetectorWriter
from headrace.stages.models.heads.head import MisfitError, Reading, network_outputs

_EXPECTED = "two outputs, logits [1, queries, classes + 1] and boxes [1, queries, 4]"


def detr_head(network: Graph, reading: Reading) -> Detector:
    outputs = network_outputs(network)
    names = ["logits", "pred_boxes"] if {"logits", "pred_boxes"} <= outputs.keys() else list(outputs)
    # Where both have four columns, the logits come first.
    found = sorted((outputs[name] for name in names), key=lambda each: each.shape[-1:] == (4,))
    if len(found) != 2 or any(each.rank != 3 or each.type.size == 0 for each in found):
        raise MisfitError(_EXPECTED)
    logits, fractions = found
    if logits.shape[0] != 1 or logits.shape[2] < 2 or fractions.shape != (*logits.shape[:2], 4):
        raise MisfitError(_EXPECTED)

    writer = DetectorWriter.after(network)
    scores = writer.apply(Softmax(1), writer.real(logits, logits.shape[1:]))
    best = writer.best_class(writer.columns(scores, 0, -1), reading.classes)
    table = writer.real(fractions, fractions.shape[1:])
    centres, sizes = (
        writer.from_fractions(writer.pairs(table, start), reading.input_size) for start in (0, 2)
    )
    return writer.detector(
        network, [best, writer.corners(centres, sizes)], BoxFilter.of(reading, score=0.7, iou=None)
    )
