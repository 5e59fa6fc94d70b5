"""What all detectors share: boxes are chosen and suppressed on the device, and mapped on the host."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, Self

import attrs
import numpy as np

from headrace.errors import UsageError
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
from headrace.stages.pictures.overlap import Floats, Indices, ranks, survivors
from headrace.stages.pictures.transform import Transform
from headrace.stages.results.boxes import Boxes, Details
from headrace.stages.results.findings import BLANK, Answer, Findings

PIXEL_DECIMALS = 2
_DEFAULT_MAX_DETECTIONS = 300
_CANDIDATES_PER_DETECTION = 10  # about as many cells as see one object
_LEAST_CAPACITY = 1024
ROW_LENGTH = 6  # score, class id, and x1, y1, x2, y2 in input pixels


class Placed(NamedTuple):
    """Boxes in their frames, and for each the way there from the model's input."""

    indices: Indices  # among the candidates
    owners: Indices
    xyxy: Floats
    scale: Floats  # along x and y
    offset: Floats
    region: Floats

    def take(self, chosen: Array) -> "Placed":
        return Placed._make(column[chosen] for column in self)

    def points(self, points: Array) -> Floats:
        """[N, K, 2] in input pixels, or [N, K, 3] with a confidence, in frame pixels."""
        mapped = points.astype(np.float64).round(SCORE_DECIMALS)
        mapped[..., :2] = (points[..., :2] * self.scale[:, None] + self.offset[:, None]).round(PIXEL_DECIMALS)
        return mapped


@attrs.frozen
class BoxFilter:
    classes: Classes
    score: float
    iou: float | None  # None where the model or the device leaves no duplicates
    max_detections: int
    weak_score: float = 1.0  # boxes from here up to `score` go to the tracker
    across_classes: bool = False  # whether a box suppresses those of other classes too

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

    def findings(
        self,
        rows: Floats,
        owners: Indices,
        transforms: Sequence[Transform],
        details: Callable[[Placed], Sequence[Details | None]] | None = None,
    ) -> Findings:
        """From a batch's candidates of at least `lowest_score`, by frame and best first.

        `details` gives further fields for the boxes that are reported.
        """
        answers: list[Answer | Exception] = [BLANK] * len(transforms)
        if not len(rows):
            return Findings(answers)
        placed = self._chosen(rows, owners, transforms)
        scores, class_ids = rows[:, 0][placed.indices], rows[:, 1][placed.indices].astype(np.intp)
        is_weak = scores < min(self.score, float(np.float32(self.score)))  # scores may have been float32
        labels = {}
        for class_id in set(class_ids.tolist()):
            try:
                labels[class_id] = self.classes.label(class_id)
            except UsageError as error:
                labels[class_id] = ""
                for owner in placed.owners[class_ids == class_id].tolist():
                    answers[owner] = error
        further = None
        if details is not None:
            reported = iter(details(placed.take(~is_weak)))
            further = [None if weak else next(reported) for weak in is_weak.tolist()]
        xyxy = placed.xyxy.round(PIXEL_DECIMALS) + 0.0  # JSON would show the sign of a zero
        boxes = Boxes(placed.owners, xyxy, scores.round(SCORE_DECIMALS), class_ids, labels, is_weak, further)
        return Findings(answers, boxes)

    def _chosen(self, rows: Floats, owners: Indices, transforms: Sequence[Transform]) -> Placed:
        ways = np.array([(*each.scale * 2, *each.offset * 2, *each.region) for each in transforms]).take(
            owners, 0
        )
        scale, offset, region = ways[:, :4], ways[:, 4:8], ways[:, 8:]
        xyxy = rows[:, 2:ROW_LENGTH] * scale + offset
        xyxy[:, :2] = np.maximum(xyxy[:, :2], region[:, :2])
        xyxy[:, 2:] = np.minimum(xyxy[:, 2:], region[:, 2:])
        # A box with NaN, or one that lies in the padding, has no area.
        is_wanted = (xyxy[:, 0] < xyxy[:, 2]) & (xyxy[:, 1] < xyxy[:, 3])
        if self.classes.kept is not None:
            is_wanted &= np.isin(rows[:, 1], list(self.classes.kept))
        if self.iou is None:
            chosen = np.flatnonzero(is_wanted)
        else:
            boxes, classes = rows[:, 2:ROW_LENGTH], rows[:, 1]
            chosen = survivors(boxes, owners, classes, self.iou, is_wanted, self.max_detections)
        placed = Placed(np.arange(len(rows)), owners, xyxy, scale[:, :2], offset[:, :2], region)
        chosen = chosen[ranks(owners[chosen]) < self.max_detections]
        return placed if len(chosen) == len(rows) else placed.take(chosen)


class Extra(Protocol):
    """Reads the columns that follow a candidate's first `ROW_LENGTH`."""

    def details(
        self, columns: Floats, placed: Placed, outputs: Mapping[str, Array], transforms: Sequence[Transform]
    ) -> Sequence[Details]: ...


@attrs.frozen
class Detector:
    graph: Graph
    filter: BoxFilter
    extra: Extra | None = None

    def read(self, outputs: Mapping[str, Array], transforms: Sequence[Transform]) -> Findings:
        (rows, owners), extra = selected_rows(outputs), self.extra
        if extra is None:
            return self.filter.findings(rows, owners, transforms)
        return self.filter.findings(
            rows,
            owners,
            transforms,
            lambda placed: extra.details(rows[placed.indices, ROW_LENGTH:], placed, outputs, transforms),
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
        """`tables`, side by side, have the first `ROW_LENGTH` columns and then those of `extra`."""
        graph = self.select_rows(
            network, tables, filter.score, filter.capacity, filter.iou, filter.across_classes, **others
        )
        return Detector(graph, attrs.evolve(filter, iou=None), extra)
