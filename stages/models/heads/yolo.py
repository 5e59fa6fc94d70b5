"""The head of Ultralytics' exports: boxes, upright or oriented, alone or with keypoints or masks."""

import re

import attrs

from headrace.errors import ModelError
from headrace.graph.graph import Graph
from headrace.graph.ops.movement import Concat
from headrace.graph.tensor import Array, Tensor
from headrace.stages.models.heads import tails
from headrace.stages.models.heads.boxes import BoxFilter, Detector, DetectorWriter
from headrace.stages.models.heads.classifier import classifier_head
from headrace.stages.models.heads.grids import strides_of
from headrace.stages.models.heads.head import (
    Head,
    MisfitError,
    Reading,
    network_outputs,
)
from headrace.stages.models.heads.instances import PROTOTYPES, Keypoints, Masks
from headrace.stages.models.heads.oriented import OrientedDetector
from headrace.stages.models.heads.segment import segment_head
from headrace.stages.models.heads.yolo_rtdetr import is_rtdetr, rtdetr_head
from headrace.stages.models.metadata import stated_class_count, stated_suppression
from headrace.stages.pictures.feed import picture_input

_SCORE, _IOU = 0.25, 0.7
_ANCHORS_PER_CELL = 3  # in YOLOv5
_TASKS = ("detect", "segment", "pose", "obb", "classify", "semantic")
_FORMS = (
    "one output [1, 4 + classes, boxes], [1, boxes, 6] (end to end) or [1, anchors, 5 + classes] (v5), "
    "which may carry an angle, keypoints, or mask weights for a second output [1, prototypes, H, W]"
)


def yolo_head(network: Graph, reading: Reading) -> Head:
    task = network.metadata.get("task", "detect")
    if task not in _TASKS:
        raise ModelError(
            f"This model's task is {task!r}, and the preset 'yolo' reads {', '.join(map(repr, _TASKS))}. "
            "Read it with your own head=, or use the preset 'raw'."
        )
    if task == "classify":
        return classifier_head(network, reading)
    if task == "semantic":
        return segment_head(network, reading)
    return rtdetr_head(network, reading) if is_rtdetr(network) else _Builder(network, reading).detector()


class _Builder:
    def __init__(self, network: Graph, reading: Reading) -> None:
        self._network, self._reading = network, reading
        self._writer = DetectorWriter.after(network)
        # YOLOv5 and v7 may add each grid's undecoded [1, anchors, H, W, 5 + classes].
        outputs = [output for output in network_outputs(network).values() if output.rank != 5]
        self._outputs = sorted(outputs, key=lambda output: output.rank)
        self._is_tflite = network.metadata.get("format") == "tflite"
        self._channels_last = picture_input(network)[1].channels_last
        self._others: dict[str, Tensor] = {}
        self._extra = self._find_extra()
        self._is_oriented = network.metadata.get("task") == "obb"

    def detector(self) -> Detector:
        table = self._writer.only_table(self._outputs, _FORMS)
        rows, columns = table.shape
        size, labels = self._reading.input_size, self._reading.classes.labels
        extra = int(self._is_oriented) if self._extra is None else self._extra.columns
        if stated_suppression(self._network.metadata) and columns == 6 + extra:
            return self._listed(table)
        # YOLOv5's own exports state no task. A table with one row for each cell is YOLOX's.
        untold = "task" not in self._network.metadata
        if untold and columns >= 6 + extra and strides_of(size, rows / _ANCHORS_PER_CELL):
            return self._from_grids(table, 5, columns - extra)
        if columns == 6 + extra and not (untold and strides_of(size, rows)):
            return self._listed(table)
        fits_labels = labels and rows == 4 + len(labels) + extra
        if rows > 4 + extra and (columns > rows or strides_of(size, columns) or fits_labels):
            return self._from_grids(self._writer.transpose(table, (1, 0)), 4, rows - extra)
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

    def _from_grids(self, table: Tensor, first_score: int, first_extra: int) -> Detector:
        """A row for each cell. The graph shows its units, which vary with the exporter and its version."""
        writer, width = self._writer, self._reading.input_size[0]
        rest = tails.at_rest(writer, table)
        units = tails.units_across(rest[:, 0], width)
        if units is not None and "task" not in self._network.metadata:
            self._check_are_scores(table, rest[:, first_score:first_extra])
        in_fractions = self._is_tflite if units is None else units == 1
        first, second = (self._in_pixels(writer.pairs(table, at), in_fractions) for at in (0, 2))
        if self._is_oriented or (units is not None and tails.holds_corners(rest)):
            boxes = writer.reshape(writer.apply(Concat(1), first, second), (table.shape[0], 4))
        else:
            boxes = writer.corners(first, second)
        objectness = [writer.columns(table, 4, 5)] if first_score == 5 else []
        scores = writer.columns(table, first_score, first_extra)
        best = writer.best_class(scores, self._reading.classes, *objectness)
        if isinstance(self._extra, Keypoints) and (units := tails.units_across(rest[:, first_extra], width)):
            in_fractions = units == 1
        return self._finish(
            table, [best, boxes], in_fractions, BoxFilter.of(self._reading, score=_SCORE, iou=_IOU)
        )

    def _check_are_scores(self, table: Tensor, rest: Array) -> None:
        """Converters drop metadata, and then keypoints or an angle would pass for more classes."""
        has_points = any(tails.units_across(column, self._reading.input_size[0]) for column in rest.T)
        if has_points or tails.applies(self._writer, table, "cos"):
            raise ModelError(
                f"This model gives {'keypoints' if has_points else 'oriented boxes'}, but has lost the "
                "metadata that describes them. Use the file as Ultralytics exported it, or your own head=."
            )

    def _listed(self, table: Tensor) -> Detector:
        """Rows of a box, a score and a class: from an end-to-end model, or ahead of `nms=True`."""
        in_fractions = self._is_tflite and self._channels_last  # its NCHW end-to-end exports give pixels
        boxes = self._in_pixels(self._writer.columns(table, 0, 4), in_fractions)
        if count := stated_class_count(self._network.metadata):
            self._reading.classes.check_count(count)
        stated = stated_suppression(self._network.metadata)
        most = self._reading.max_detections or int(stated.get("max_detections", 0)) or None
        reading = attrs.evolve(self._reading, max_detections=most)
        filter = BoxFilter.of(reading, score=max(_SCORE, stated.get("score", 0)), iou=stated.get("iou"))
        filter = attrs.evolve(filter, across_classes=bool(stated.get("across_classes")))
        return self._finish(table, [self._writer.columns(table, 4, 6), boxes], in_fractions, filter)

    def _in_pixels(self, points: Tensor, in_fractions: bool) -> Tensor:
        sides = self._reading.input_size * (points.shape[-1] // 2)
        return self._writer.from_fractions(points, sides) if in_fractions else points

    def _finish(self, table: Tensor, tables: list[Tensor], in_fractions: bool, filter: BoxFilter) -> Detector:
        if self._is_oriented:
            tables.append(self._writer.columns(table, -1, None))
            return OrientedDetector(
                self._writer.select_rows(self._network, tables, filter.score, filter.capacity), filter
            )
        if (extra := self._extra) is not None:
            tables.append(self._writer.columns(table, -extra.columns, None))
        if isinstance(extra, Keypoints) and in_fractions:
            sides = (*self._reading.input_size, 1)[: extra.length] * extra.count
            tables[-1] = self._writer.from_fractions(tables[-1], sides)
        return self._writer.detector(self._network, tables, filter, extra, **self._others)
