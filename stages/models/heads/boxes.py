"""What all detectors share: boxes are chosen and suppressed on the device, and mapped on the host."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, Self

import attrs
import numpy as np

from headrace.graph.graph import Graph
from headrace.graph.layers.rearrange import sliced
from headrace.graph.ops.candidates import BestClass
from headrace.graph.tensor import Array, Tensor
from headrace.stages.models.classes import Classes
from headrace.stages.models.heads.head import (
    SCORE_DECIMALS,
    HeadWriter,
    MisfitError,
    Reading,
    selected_rows,
    with_threshold,
)
from headrace.stages.pictures.transform import Transform
from headrace.stages.results.result import Detection, Findings
from headrace.stages.results.values import Box

PIXEL_DECIMALS = 2
_PIXEL_STEPS = 10**PIXEL_DECIMALS
_DEFAULT_MAX_DETECTIONS = 300
_CANDIDATES_PER_DETECTION = 10  # about as many cells as see one object
_LEAST_CAPACITY = 1024
_ROW_LENGTH = 6

Row = Sequence[float]  # score, class id, x1, y1, x2, y2 in input pixels
Details = Callable[[int, Box], Mapping[str, Any]]  # from a row's index and frame box, more Detection fields


@attrs.frozen
class BoxFilter:
    classes: Classes
    score: float
    iou: float | None  # None where the model or the device leaves no duplicates
    max_detections: int
    weak_score: float = 1.0  # boxes from here up to `score` go to the tracker

    @classmethod
    def of(cls, reading: Reading, *, score: float, iou: float | None) -> Self:
        """The user's settings, with these defaults."""
        return cls(
            reading.classes,
            score if reading.score is None else reading.score,
            iou if reading.iou is None else reading.iou,
            reading.max_detections or _DEFAULT_MAX_DETECTIONS,
        )

    @property
    def capacity(self) -> int:
        """How many of the best candidates take part in suppression."""
        return max(_LEAST_CAPACITY, _CANDIDATES_PER_DETECTION * self.max_detections)

    @property
    def lowest_score(self) -> float:
        return min(self.score, self.weak_score)

    def findings(self, rows: Sequence[Row], transform: Transform, details: Details | None) -> Findings:
        """From candidates of at least `lowest_score`, best first."""
        (scale_x, scale_y), (offset_x, offset_y) = transform.scale, transform.offset
        left, top, right, bottom = transform.region
        kept_classes = self.classes.kept
        threshold = min(self.score, float(np.float32(self.score)))  # scores may have been float32
        strong: list[Detection] = []
        weak: list[Detection] = []
        for index in range(len(rows)) if self.iou is None else _survivors(rows, self.iou):
            score, class_id, x1, y1, x2, y2 = rows[index]
            x1, y1 = max(x1 * scale_x + offset_x, left), max(y1 * scale_y + offset_y, top)
            x2, y2 = min(x2 * scale_x + offset_x, right), min(y2 * scale_y + offset_y, bottom)
            # A box with NaN, or one that lies in the padding, has no area.
            if x1 < x2 and y1 < y2 and (kept_classes is None or class_id in kept_classes):
                is_strong = score >= threshold
                fields = details(index, (x1, y1, x2, y2)) if details and is_strong else {}
                # Rounding to decimals would go through text, at several times the cost.
                box = [round(value * _PIXEL_STEPS) / _PIXEL_STEPS for value in (x1, y1, x2, y2)]
                label = self.classes.label(int(class_id))
                found = Detection(label, int(class_id), round(score, SCORE_DECIMALS), box, **fields)
                (strong if is_strong else weak).append(found)
                if len(strong) + len(weak) == self.max_detections:
                    break
        return Findings(detections=tuple(strong), weak_detections=tuple(weak))


def keypoints_in_frame(keypoints: Array, transform: Transform) -> Array:
    """Points (..., 2), or (..., 3) with a confidence, from the input's pixels to the frame's."""
    mapped = keypoints.astype(np.float64).round(SCORE_DECIMALS)
    mapped[..., :2] = transform.to_frame(keypoints[..., :2]).round(PIXEL_DECIMALS)
    return mapped


def _survivors(rows: Sequence[Row], iou: float) -> Iterator[int]:
    """Greedy suppression within each class. For a frame's few dozen boxes, Python beats calls into NumPy."""
    winners: dict[float, list[tuple[float, float, float, float, float]]] = {}
    for index, (_, class_id, x1, y1, x2, y2) in enumerate(rows):
        area = (x2 - x1) * (y2 - y1)
        rivals = winners.setdefault(class_id, [])
        for left, top, right, bottom, rival_area in rivals:
            if left < x2 and x1 < right and top < y2 and y1 < bottom:
                width = (x2 if x2 < right else right) - (x1 if x1 > left else left)
                shared = width * ((y2 if y2 < bottom else bottom) - (y1 if y1 > top else top))
                if shared > iou * (area + rival_area - shared):
                    break
        else:
            if x1 < x2 and y1 < y2:
                rivals.append((x1, y1, x2, y2, area))
                yield index


class Extra(Protocol):
    """Reads the columns that follow a candidate's Row."""

    def details(
        self, columns: Array, box: Box, outputs: Mapping[str, Array], transform: Transform
    ) -> Mapping[str, Any]: ...


@attrs.frozen
class Detector:
    graph: Graph
    filter: BoxFilter
    extra: Extra | None = None

    def read(self, outputs: Mapping[str, Array], transform: Transform) -> Findings:
        rows, extra = selected_rows(outputs), self.extra
        if extra is None:
            return self.filter.findings(rows.tolist(), transform, None)
        return self.filter.findings(
            rows[:, :_ROW_LENGTH].tolist(),
            transform,
            lambda index, box: extra.details(rows[index, _ROW_LENGTH:], box, outputs, transform),
        )

    def with_weak_detections(self, score: float) -> Self:
        filter = attrs.evolve(self.filter, weak_score=score)
        return attrs.evolve(self, graph=with_threshold(self.graph, filter.lowest_score), filter=filter)


class DetectorWriter(HeadWriter):
    def only_table(self, outputs: Iterable[Tensor], expected: str) -> Tensor:
        """The one output [1, rows, columns], without its first axis."""
        match list(outputs):
            case [output] if output.rank == 3 and output.shape[0] == 1 and output.type.size > 0:
                return self.real(output, output.shape[1:])
        raise MisfitError(expected)

    def columns(self, table: Tensor, start: int, stop: int | None) -> Tensor:
        return sliced(self, table, {1: slice(start, stop)})

    def pairs(self, table: Tensor, start: int) -> Tensor:
        """Two columns, as [N, 1, 2]."""
        return self.reshape(self.columns(table, start, start + 2), (table.shape[0], 1, 2))

    def corners(self, centres: Tensor, sizes: Tensor) -> Tensor:
        """Boxes [N, 4] from `pairs`. Broadcasting, unlike joining, fuses into one kernel."""
        halves = self.map("mul", sizes, self.constant([[-0.5], [0.5]], np.float32))
        return self.reshape(self.map("add", centres, halves), (centres.shape[0], 4))

    def from_fractions(self, table: Tensor, sides: Sequence[int]) -> Tensor:
        return self.map("mul", table, self.constant(sides, np.float32))

    def best_class(self, scores: Tensor, classes: Classes, *objectness: Tensor) -> Tensor:
        classes.check_count(scores.shape[1])
        return self.apply(BestClass(), scores, self.constant(classes.mask(scores.shape[1])), *objectness)

    def detector(
        self,
        network: Graph,
        tables: Sequence[Tensor],
        filter: BoxFilter,
        extra: Extra | None = None,
        **others: Tensor,
    ) -> Detector:
        """`tables`, side by side, have the columns of a Row and then those of `extra`."""
        graph = self.select_rows(network, tables, filter.score, filter.capacity, filter.iou, **others)
        return Detector(graph, attrs.evolve(filter, iou=None), extra)
