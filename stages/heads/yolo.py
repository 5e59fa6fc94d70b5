"""The heads of YOLOX and of Ultralytics' detectors."""

import math
from collections.abc import Sequence

import numpy as np

from headrace.errors import ModelError
from headrace.graph.graph import Graph
from headrace.graph.tensor import Array, Tensor
from headrace.stages.feed import picture_input
from headrace.stages.heads.boxes import BoxFilter, Detector, DetectorWriter
from headrace.stages.heads.classifier import classifier_head
from headrace.stages.heads.head import Head, MisfitError, Reading, network_outputs
from headrace.stages.transform import Size

_STRIDE_SETS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
_ANCHORS_PER_CELL = 3  # in YOLOv5
_TASK_NAMES = {"obb": "oriented boxes", "pose": "poses", "segment": "instance masks"}
_OTHER_WAYS = "Read it with your own head=, or use the preset 'raw'."
_YOLO_FORMS = (
    "one output [1, 4 + classes, boxes], [1, boxes, 6] (end to end) or [1, anchors, 5 + classes] (v5)"
)


def yolox_head(network: Graph, reading: Reading) -> Detector:
    expected = f"one output [1, {_cell_count(reading.input_size, _STRIDE_SETS[0])}, 5 + classes]"
    writer = DetectorWriter.after(network)
    table = _only_table(writer, network, expected)
    strides = _strides(reading.input_size, table.shape[0])
    if strides is None or table.shape[1] < 6:
        raise MisfitError(expected)
    cells = _cells(reading.input_size, strides)
    corner, stride = writer.constant(cells[:, None, :2]), writer.constant(cells[:, None, 2:])
    offsets, log_sizes = (writer.pairs(table, start) for start in (0, 2))
    centres = writer.map("mul", writer.map("add", offsets, corner), stride)
    boxes = writer.corners(centres, writer.map("mul", writer.map("exp", log_sizes), stride))
    best = writer.best_class(writer.columns(table, 5, None), reading.classes, writer.columns(table, 4, 5))
    return writer.detector(network, [best, boxes], BoxFilter.of(reading, score=0.3, iou=0.45))


def yolo_head(network: Graph, reading: Reading) -> Head:
    task = network.metadata.get("task", "detect")
    if task == "classify":
        return classifier_head(network, reading)
    if task != "detect":
        raise ModelError(
            f"This model's task is {task!r} ({_TASK_NAMES.get(task, 'unknown to Headrace')}), and the preset "
            f"'yolo' reads only 'detect' and 'classify'. {_OTHER_WAYS}"
        )
    if network.metadata.get("head") == "RTDETRDecoder":
        raise ModelError(f"This is an RT-DETR export, which the preset 'yolo' does not read. {_OTHER_WAYS}")
    writer = DetectorWriter.after(network)
    table = _only_table(writer, network, _YOLO_FORMS)
    rows, columns = table.shape
    size, labels = reading.input_size, reading.classes.labels
    # YOLOv5's own exports state no task. A table with one row for each cell is YOLOX's.
    untold = "task" not in network.metadata
    if untold and columns >= 6 and _strides(size, rows / _ANCHORS_PER_CELL):
        scores, objectness = writer.columns(table, 5, None), [writer.columns(table, 4, 5)]
        return _from_centres(writer, network, reading, table, scores, objectness)
    if columns == 6 and not (untold and _strides(size, rows)):
        return _end_to_end(writer, network, reading, table)
    if rows > 4 and (columns > rows or _strides(size, columns) or (labels and rows == 4 + len(labels))):
        table = writer.transpose(table, (1, 0))
        return _from_centres(writer, network, reading, table, writer.columns(table, 4, None), [])
    raise MisfitError(_YOLO_FORMS)


def _from_centres(
    writer: DetectorWriter,
    network: Graph,
    reading: Reading,
    table: Tensor,
    scores: Tensor,
    objectness: list[Tensor],
) -> Detector:
    centres, sizes = writer.pairs(table, 0), writer.pairs(table, 2)
    if _is_tflite(network):
        centres, sizes = (writer.from_fractions(each, reading.input_size) for each in (centres, sizes))
    boxes = writer.corners(centres, sizes)
    best = writer.best_class(scores, reading.classes, *objectness)
    return writer.detector(network, [best, boxes], BoxFilter.of(reading, score=0.25, iou=0.7))


def _end_to_end(writer: DetectorWriter, network: Graph, reading: Reading, table: Tensor) -> Detector:
    boxes = writer.columns(table, 0, 4)
    if _is_tflite(network) and picture_input(network)[1].channels_last:
        boxes = writer.from_fractions(boxes, reading.input_size * 2)
    return writer.detector(
        network, [writer.columns(table, 4, 6), boxes], BoxFilter.of(reading, score=0.25, iou=None)
    )


def _is_tflite(network: Graph) -> bool:
    """Ultralytics' TFLite exports give boxes as fractions of the input, all but its NCHW end-to-end ones."""
    return network.metadata.get("format") == "tflite"


def _only_table(writer: DetectorWriter, network: Graph, expected: str) -> Tensor:
    output, *others = network_outputs(network).values()
    if others or output.rank != 3 or output.shape[0] != 1 or output.type.size == 0:
        raise MisfitError(expected)
    return writer.real(output, output.shape[1:])


def _cell_count(size: Size, strides: Sequence[int]) -> int:
    return sum(math.ceil(size[0] / stride) * math.ceil(size[1] / stride) for stride in strides)


def _strides(size: Size, cells: float) -> Sequence[int] | None:
    """The strides whose grids have that many cells in all."""
    return next((strides for strides in _STRIDE_SETS if _cell_count(size, strides) == cells), None)


def _cells(size: Size, strides: Sequence[int]) -> Array:
    """Column, row and stride of every cell."""
    grids = []
    for stride in strides:
        row, column = np.mgrid[: math.ceil(size[1] / stride), : math.ceil(size[0] / stride)]
        grids.append(np.stack([column, row, np.full_like(row, stride)], -1).reshape(-1, 3))
    return np.concatenate(grids).astype(np.float32)
