"""Heads that leave the reading to the user: raw outputs, or a function of them."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from headrace.errors import UsageError
from headrace.graph.graph import Graph
from headrace.graph.tensor import Array
from headrace.stages.models.heads.boxes import ROW_LENGTH, BoxFilter, Placed
from headrace.stages.models.heads.head import Reading
from headrace.stages.pictures.overlap import Floats
from headrace.stages.pictures.transform import Size, Transform
from headrace.stages.results.boxes import Details
from headrace.stages.results.findings import Answer, Findings, answer_or_error
from headrace.stages.results.values import as_points

_SMALL_BYTES = 2**16


@attrs.frozen(eq=False)
class Candidates:
    """What a head returns for N possible objects, in the pixels of the model's input.

    `boxes` is (N, 4) as x1, y1, x2, y2; `scores` and `class_ids` are (N,); `keypoints` is (N, K, 2), or
    (N, K, 3) with a confidence. Without `class_ids`, all are of class 0.
    """

    boxes: ArrayLike
    scores: ArrayLike
    class_ids: ArrayLike | None = None
    keypoints: ArrayLike | None = None


@attrs.frozen
class HeadContext:
    """The second argument of a user's head."""

    _transform: Transform

    @property
    def input_size(self) -> Size:
        """Width and height of the model's input."""
        return self._transform.input_size

    def to_frame(self, coordinates: ArrayLike) -> NDArray[np.float64]:
        """Points (..., 2) or boxes (..., 4) in the input's pixels, in the upright frame's pixels."""
        return self._transform.to_frame(coordinates)


HeadFunction = Callable[[dict[str, Array], HeadContext], Any]


@attrs.frozen
class RawHead:
    graph: Graph

    def read(self, outputs: Mapping[str, Array], transforms: Sequence[Transform]) -> Findings:
        names, columns = list(self.graph.outputs), [_rows_of(outputs[name]) for name in self.graph.outputs]
        rows = map(zip, itertools.repeat(names), zip(*columns, strict=True))
        return Findings([Answer((), None, dict(row)) for row in rows])


def _rows_of(frames: Array) -> list[Array]:
    """A view keeps its whole batch alive, so only those of a small batch are not copied."""
    if frames.ndim > 1 and frames.nbytes <= _SMALL_BYTES:
        return list(frames)
    return [frames[row, ...].copy() for row in range(len(frames))]


def raw_head(network: Graph, reading: Reading) -> RawHead:
    reading.refuse("the outputs are passed on unread", "score", "iou", "max_detections", "classes")
    return RawHead(network)


class _Table(NamedTuple):
    """One frame's candidates, best first."""

    rows: Floats
    keypoints: Array | None


_NO_CANDIDATES = _Table(np.empty((0, ROW_LENGTH)), None)


@attrs.frozen
class UserHead:
    graph: Graph
    function: HeadFunction
    filter: BoxFilter

    def read(self, outputs: Mapping[str, Array], transforms: Sequence[Transform]) -> Findings:
        replies = [answer_or_error(self._ask, outputs, *each) for each in enumerate(transforms)]
        tables = [each if isinstance(each, _Table) else _NO_CANDIDATES for each in replies]
        owners = np.arange(len(tables)).repeat([len(each.rows) for each in tables])

        def keypoints(placed: Placed) -> list[Details | None]:
            details: list[Details | None] = []
            for owner in np.unique(placed.owners).tolist():  # frames may differ in their number of points
                own, points = placed.take(placed.owners == owner), tables[owner].keypoints
                if points is None:
                    details += [None] * len(own.indices)
                else:
                    mapped = own.points(points[own.indices - owners.searchsorted(owner)])
                    details += [{"keypoints": as_points(each)} for each in mapped.tolist()]
            return details

        rows, has_points = (
            np.concatenate([each.rows for each in tables]),
            any(each.keypoints is not None for each in tables),
        )
        found = self.filter.findings(rows, owners, transforms, keypoints if has_points else None)
        pairs = zip(replies, found.answers, strict=True)
        return Findings(
            [answer if isinstance(reply, _Table) else reply for reply, answer in pairs], found.boxes
        )

    def with_weak_detections(self, score: float) -> Self:
        return attrs.evolve(self, filter=attrs.evolve(self.filter, weak_score=score))

    def _ask(self, outputs: Mapping[str, Array], row: int, transform: Transform) -> Answer | _Table:
        reply = self.function(_own_copies(self.graph, outputs, row), HeadContext(transform))
        if not isinstance(reply, Candidates):
            return Answer(value=reply)
        boxes, scores, class_ids, keypoints = _checked(reply)
        scores = scores.astype(np.float64)
        passing = np.isfinite(scores + class_ids) & (scores.astype(np.float32) >= self.filter.lowest_score)
        if self.filter.classes.kept is not None:
            passing &= np.isin(class_ids, list(self.filter.classes.kept))
        best = np.flatnonzero(passing)
        if not best.size:
            return _NO_CANDIDATES
        best = best[np.argsort(-scores[best], kind="stable")[: self.filter.capacity]]
        rows = np.column_stack([scores[best], class_ids[best], boxes[best]])
        return _Table(rows, None if keypoints is None else keypoints[best])


def user_head(network: Graph, reading: Reading, function: HeadFunction) -> UserHead:
    return UserHead(network, function, BoxFilter.of(reading, score=0.25, iou=0.45))


def _own_copies(graph: Graph, outputs: Mapping[str, Array], row: int) -> dict[str, Array]:
    # A view would keep its whole batch alive, and a write to recurrent state would reach the next frame.
    return {name: outputs[name][row, ...].copy() for name in graph.outputs}


def _checked(candidates: Candidates) -> tuple[Array, Array, Array, Array | None]:
    boxes, scores = np.asarray(candidates.boxes), np.asarray(candidates.scores)
    count = scores.size
    class_ids = np.zeros(count, int) if candidates.class_ids is None else np.asarray(candidates.class_ids)
    keypoints = None if candidates.keypoints is None else np.asarray(candidates.keypoints)
    fitting = {
        "scores": (scores, count in scores.shape, "(N,), one for each box"),
        "boxes": (boxes, boxes.shape == (count, 4), f"({count}, 4)"),
        "class_ids": (class_ids, class_ids.size == count, f"({count},)"),
    }
    if keypoints is not None:
        fits = keypoints.ndim == 3 and keypoints.shape[::2] in ((count, 2), (count, 3))
        fitting["keypoints"] = keypoints, fits, f"({count}, K, 2) or ({count}, K, 3)"
    for name, (array, fits, expected) in fitting.items():
        if array.dtype.kind not in "fiu" or not (fits or count == array.size == 0):
            raise UsageError(
                f"The head returned {count} scores, and {name} as {array.dtype} of shape {array.shape}. "
                f"Give {name} as numbers of shape {expected}."
            )
    return boxes, scores.ravel(), class_ids.ravel(), keypoints
