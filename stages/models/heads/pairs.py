"""For detectors whose classes do not exclude each other: every pair of a box and a class is a candidate."""

import numpy as np

from headrace.graph.layers import pooling
from headrace.graph.layers.rearrange import broadcast
from headrace.graph.ops.candidates import SelectRows
from headrace.graph.tensor import Tensor
from headrace.stages.models.heads.boxes import BoxFilter, DetectorWriter


def every_class(writer: DetectorWriter, scores: Tensor, boxes: Tensor, filter: BoxFilter) -> list[Tensor]:
    """A detector's tables, from scores [N, classes] and boxes [N, 4]."""
    rows, classes = scores.shape
    filter.classes.check_count(classes)
    if filter.classes.kept is not None:
        scores = writer.map("where", writer.constant(filter.classes.mask(classes)), scores, -1.0)
    if rows > filter.capacity:  # the best pairs are among those of the best boxes
        rows = filter.capacity
        best = pooling.reduce(writer, scores, "max", [1], keep_dims=True)
        table, _ = writer.apply_many(SelectRows(filter.score, rows), best, boxes, scores)
        boxes, scores = writer.columns(table, 1, 5), writer.columns(table, 5, None)
    class_ids = writer.constant(np.tile(np.arange(classes), rows)[:, None], np.float32)
    repeated = broadcast(writer, writer.reshape(boxes, (rows, 1, 4)), (rows, classes, 4))
    return [
        writer.reshape(scores, (rows * classes, 1)),
        class_ids,
        writer.reshape(repeated, (rows * classes, 4)),
    ]
