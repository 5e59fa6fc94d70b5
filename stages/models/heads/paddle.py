"""The head of PaddleDetection's exports."""

import numpy as np

from headrace.graph.graph import Graph
from headrace.graph.tensor import Tensor
from headrace.stages.models.heads.boxes import BoxFilter, Detector, DetectorWriter
from headrace.stages.models.heads.detr import ranked_class_count
from headrace.stages.models.heads.head import MisfitError, Reading, network_outputs
from headrace.stages.models.heads.pairs import every_class
from headrace.stages.models.metadata import stated_suppression

_EXPECTED = "rows [N, 6] and their count [1], or boxes [1, N, 4] and scores [1, classes, N]"
_SCORE, _IOU = 0.5, 0.6


def paddle_head(network: Graph, reading: Reading) -> Detector:
    outputs = list(network_outputs(network).values())
    match [each.shape for each in outputs if each.type.size]:
        case [(_, 6)] | [(_, 6), () | (1,)]:
            return _listed(network, reading, *outputs)
        case [(1, boxes, 4), (1, _, scored)] if boxes == scored:
            return _unsuppressed(network, reading, *outputs)
    raise MisfitError(_EXPECTED)


def _listed(network: Graph, reading: Reading, rows: Tensor, count: Tensor | None = None) -> Detector:
    """Each row is a class, a score and two corners."""
    if class_count := ranked_class_count(network, rows):
        reading.classes.check_count(class_count)
    writer = DetectorWriter.after(network)
    table = writer.real(rows, rows.shape)
    scores = writer.columns(table, 1, 2)
    if count is not None:
        index = writer.constant(np.arange(rows.shape[0])[:, None], np.float32)
        scores = writer.map("where", writer.map("less", index, writer.real(count, (1, 1))), scores, -1.0)
    tables = [scores, writer.columns(table, 0, 1), writer.columns(table, 2, 6)]
    return writer.detector(network, tables, BoxFilter.of(reading, score=_SCORE, iou=None))


def _unsuppressed(network: Graph, reading: Reading, boxes: Tensor, by_class: Tensor) -> Detector:
    stated = stated_suppression(network.metadata)
    filter = BoxFilter.of(reading, score=max(_SCORE, stated.get("score", 0)), iou=stated.get("iou", _IOU))
    writer = DetectorWriter.after(network)
    scores = writer.transpose(writer.real(by_class, by_class.shape[1:]), (1, 0))
    is_object = np.arange(scores.shape[1]) != stated.get("background", -1)
    if not is_object[-1]:  # label lists leave a last background class out
        scores = writer.columns(scores, 0, -1)
    elif not is_object.all():
        scores = writer.map("where", writer.constant(is_object), scores, -1.0)
    tables = every_class(writer, scores, writer.real(boxes, boxes.shape[1:]), filter)
    return writer.detector(network, tables, filter)
