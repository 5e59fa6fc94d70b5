"""The head of Ultralytics' exports: boxes, alone or with keypoints or masks."""

import re

from headrace.errors import ModelError
from headrace.graph.graph import Graph
from headrace.graph.tensor import Tensor
from headrace.stages.models.heads.boxes import BoxFilter, Detector, DetectorWriter
from headrace.stages.models.heads.classifier import classifier_head
from headrace.stages.models.heads.grids import strides_of
from headrace.stages.models.heads.head import Head, MisfitError, Reading, network_outputs
from headrace.stages.models.heads.instances import PROTOTYPES, Keypoints, Masks
from headrace.stages.models.metadata import stated_class_count
from headrace.stages.pictures.feed import picture_input

_ANCHORS_PER_CELL = 3  # in YOLOv5
_TASKS = ("detect", "segment", "pose", "classify")
_OTHER_WAYS = "Read it with your own head=, or use the preset 'raw'."
_FORMS = (
    "one output [1, 4 + classes, boxes], [1, boxes, 6] (end to end) or [1, anchors, 5 + classes] (v5), "
    "which may carry keypoints, or mask weights for a second output [1, prototypes, H, W]"
)


def yolo_head(network: Graph, reading: Reading) -> Head:
    task = network.metadata.get("task", "detect")
    if task == "classify":
        return classifier_head(network, reading)
    if task not in _TASKS:
        raise ModelError(
            f"This model's task is {task!r}{' (oriented boxes)' if task == 'obb' else ''}, and the preset "
            f"'yolo' reads only {', '.join(map(repr, _TASKS))}. {_OTHER_WAYS}"
        )
    if network.metadata.get("head") == "RTDETRDecoder":
        raise ModelError(f"This is an RT-DETR export, which the preset 'yolo' does not read. {_OTHER_WAYS}")
    return _Builder(network, reading).detector()


class _Builder:
    def __init__(self, network: Graph, reading: Reading) -> None:
        self._network, self._reading = network, reading
        self._writer = DetectorWriter.after(network)
        self._outputs = sorted(network_outputs(network).values(), key=lambda output: output.rank)
        self._is_tflite = network.metadata.get("format") == "tflite"
        self._channels_last = picture_input(network)[1].channels_last
        self._others: dict[str, Tensor] = {}
        self._extra = self._find_extra()

    def detector(self) -> Detector:
        table = self._writer.only_table(self._outputs, _FORMS)
        rows, columns = table.shape
        size, labels = self._reading.input_size, self._reading.classes.labels
        extra = 0 if self._extra is None else self._extra.columns
        # YOLOv5's own exports state no task. A table with one row for each cell is YOLOX's.
        untold = "task" not in self._network.metadata
        if untold and columns >= 6 + extra and strides_of(size, rows / _ANCHORS_PER_CELL):
            return self._from_centres(table, 5, columns - extra)
        if columns == 6 + extra and not (untold and strides_of(size, rows)):
            return self._end_to_end(table)
        fits_labels = labels and rows == 4 + len(labels) + extra
        if rows > 4 + extra and (columns > rows or strides_of(size, columns) or fits_labels):
            return self._from_centres(self._writer.transpose(table, (1, 0)), 4, rows - extra)
        raise MisfitError(_FORMS)

    def _find_extra(self) -> Keypoints | Masks | None:
        task = self._network.metadata.get("task")
        if task == "pose":
            shape = re.fullmatch(
                r"[\[(]([1-9]\d{0,3}), *([23])[\])]", self._network.metadata.get("kpt_shape", "")
            )
            if shape is None:
                raise ModelError("This pose model's metadata has no usable kpt_shape. Export it again.")
            return Keypoints(int(shape[1]), int(shape[2]))
        if [output.rank for output in self._outputs] == [3, 4] and self._outputs[1].shape[0] == 1:
            output = self._outputs.pop()
            if output.type.size == 0:
                raise MisfitError(_FORMS)
            prototypes = self._writer.real(output, output.shape[1:])
            if self._channels_last:
                prototypes = self._writer.transpose(prototypes, (2, 0, 1))
            self._others[PROTOTYPES] = prototypes
            return Masks(prototypes.shape[0])
        if task == "segment":
            raise MisfitError(_FORMS)
        return None

    def _from_centres(self, table: Tensor, first_score: int, first_extra: int) -> Detector:
        writer = self._writer
        centres, sizes = writer.pairs(table, 0), writer.pairs(table, 2)
        if self._is_tflite:  # its boxes are fractions of the input
            centres, sizes = (
                writer.from_fractions(each, self._reading.input_size) for each in (centres, sizes)
            )
        objectness = [writer.columns(table, 4, 5)] if first_score == 5 else []
        scores = writer.columns(table, first_score, first_extra)
        best = writer.best_class(scores, self._reading.classes, *objectness)
        return self._finish(table, [best, writer.corners(centres, sizes)], iou=0.7)

    def _end_to_end(self, table: Tensor) -> Detector:
        boxes = self._writer.columns(table, 0, 4)
        if self._is_tflite and self._channels_last:  # its NCHW end-to-end exports give pixels
            boxes = self._writer.from_fractions(boxes, self._reading.input_size * 2)
        if count := stated_class_count(self._network.metadata):
            self._reading.classes.check_count(count)
        return self._finish(table, [self._writer.columns(table, 4, 6), boxes], iou=None)

    def _finish(self, table: Tensor, tables: list[Tensor], iou: float | None) -> Detector:
        if self._extra is not None:
            tables.append(self._writer.columns(table, -self._extra.columns, None))
        filter = BoxFilter.of(self._reading, score=0.25, iou=iou)
        return self._writer.detector(self._network, tables, filter, self._extra, **self._others)
