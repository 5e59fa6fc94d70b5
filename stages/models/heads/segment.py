"""The head of a semantic segmenter: the best class of each pixel, chosen on the device."""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from headrace.graph.graph import Graph
from headrace.graph.ops.reduction import ArgReduce
from headrace.graph.tensor import Array, Tensor
from headrace.stages.models.classes import Classes
from headrace.stages.models.heads.boxes import PIXEL_DECIMALS
from headrace.stages.models.heads.head import (
    SCORE_DECIMALS,
    HeadWriter,
    MisfitError,
    Reading,
    ends_in_probabilities,
    network_outputs,
)
from headrace.stages.pictures.feed import picture_input
from headrace.stages.pictures.transform import Size, Transform
from headrace.stages.results.detection import Classification
from headrace.stages.results.findings import Answer, Findings, answer_or_error
from headrace.stages.results.masks import Segmentation

_EXPECTED = (
    "scores [1, classes, H, W] or [1, H, W, classes], or integer classes [1, H, W], in the input's aspect"
)
_CLASS_IDS = "head/class_ids"


@attrs.frozen
class Segmenter:
    graph: Graph
    classes: Classes

    def read(self, outputs: Mapping[str, Array], transforms: Sequence[Transform]) -> Findings:
        rows = zip(outputs[_CLASS_IDS], transforms, strict=True)
        return Findings([answer_or_error(self._answer, *row) for row in rows])

    def _answer(self, grid: Array, transform: Transform) -> Answer:
        cell = np.tile(np.divide(transform.input_size, grid.shape[::-1]), 2)
        edges = transform.visible / cell
        left, top = np.floor(edges[:2]).astype(int)
        right, bottom = np.ceil(edges[2:]).astype(int)
        class_ids = grid[top:bottom, left:right].copy()
        box = transform.to_frame([left, top, left + class_ids.shape[1], top + class_ids.shape[0]] * cell)
        shares = np.bincount(class_ids.ravel()) / class_ids.size
        present = [
            Classification(
                self.classes.label(class_id), class_id, round(shares.item(class_id), SCORE_DECIMALS)
            )
            for class_id in np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)].tolist()
        ]
        segmentation = Segmentation(class_ids, box.round(PIXEL_DECIMALS))
        return Answer(tuple(present), segmentation)


def segment_head(network: Graph, reading: Reading) -> Segmenter:
    output, *auxiliary = network_outputs(network).values()
    if any(each.shape != output.shape for each in auxiliary) or output.shape[:1] != (1,):
        raise MisfitError(_EXPECTED)
    writer = HeadWriter.after(network)
    if output.dtype.kind != "f" and output.type.quantization is None:
        sides = [side for side in output.shape if side != 1]
        if len(sides) != 2 or not _has_aspect(sides, reading.input_size):
            raise MisfitError(_EXPECTED)
        class_ids = writer.reshape(writer.cast(output, np.uint16), sides)
    else:
        class_ids = _best_classes(writer, network, output, reading)
    reading.refuse("every pixel gets its best class", "score", "iou", "max_detections", "classes")
    return Segmenter(writer.replace_outputs(network, {_CLASS_IDS: class_ids}), reading.classes)


def _best_classes(writer: HeadWriter, network: Graph, output: Tensor, reading: Reading) -> Tensor:
    axes = (3, 1) if picture_input(network)[1].channels_last else (1, 3)
    for axis in axes if output.rank == 4 else ():
        sides = output.shape[1:3] if axis == 3 else output.shape[2:]
        if _has_aspect(list(sides), reading.input_size):
            break
    else:
        raise MisfitError(_EXPECTED)
    count, scores = output.shape[axis], writer.real(output, output.shape)
    reading.classes.check_count(max(count, 2))
    if count == 1:  # foreground against background
        best = writer.map("less", 0.5 if ends_in_probabilities(network, output) else 0.0, scores)
    else:
        best = writer.apply(ArgReduce("max", axis), scores)
    return writer.reshape(writer.cast(best, np.uint8 if count <= 256 else np.int32), sides)


def _has_aspect(sides: list[int], input_size: Size) -> bool:
    """Whether a grid is the input scaled, give or take a cell at each end."""
    (rows, columns), (width, height) = sides, input_size
    return min(sides) > 1 and abs(rows * width - columns * height) <= width + height
