"""The head of TensorFlow's detectors, which end in their own suppression."""

import numpy as np

from headrace.graph.graph import Graph
from headrace.graph.tensor import Tensor
from headrace.stages.models.heads.boxes import BoxFilter, Detector, DetectorWriter
from headrace.stages.models.heads.head import MisfitError, Reading, network_outputs
from headrace.stages.models.metadata import stated_class_count

_EXPECTED = "four outputs: boxes [1, N, 4], classes [1, N], scores [1, N] and a count [1]"


def ssd_head(network: Graph, reading: Reading) -> Detector:
    boxes, class_ids, scores, count = _roles(network_outputs(network))
    if class_count := stated_class_count(network.metadata):
        reading.classes.check_count(class_count)
    capacity = boxes.shape[1]
    writer = DetectorWriter.after(network)
    index = writer.constant(np.arange(capacity)[:, None], np.float32)
    valid = writer.map("less", index, writer.real(count, (1, 1)))
    height_first = reading.input_size[::-1] * 2
    pixels = writer.from_fractions(writer.real(boxes, (capacity, 4)), height_first)
    tables = [
        writer.map("where", valid, writer.real(scores, (capacity, 1)), -1.0),
        writer.real(class_ids, (capacity, 1)),
        *(writer.columns(pixels, column, column + 1) for column in (1, 0, 3, 2)),
    ]
    return writer.detector(network, tables, BoxFilter.of(reading, score=0.5, iou=None))


def _roles(outputs: dict[str, Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Boxes, classes, scores and count."""
    boxes = [each for each in outputs.values() if each.rank == 3 and each.shape[::2] == (1, 4)]
    counts = [each for each in outputs.values() if each.shape in ((), (1,))]
    if len(outputs) != 4 or len(boxes) != 1 or len(counts) != 1 or boxes[0].type.size == 0:
        raise MisfitError(_EXPECTED)
    names = [name for name, each in outputs.items() if each.shape == boxes[0].shape[:2]]
    if len(names) != 2:
        raise MisfitError(_EXPECTED)
    if any("score" in name.lower() for name in names):
        names.sort(key=lambda name: "score" in name.lower())
    elif names[0] == next(iter(outputs)):  # TensorFlow 2 lists scores, boxes, count, classes
        names.reverse()
    return boxes[0], outputs[names[0]], outputs[names[1]], counts[0]
