"""Heads that leave the reading to the user: raw outputs, or a function of them."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from headrace.errors import UsageError
from headrace.graph.graph import Graph
from headrace.graph.tensor import Array
from headrace.stages.models.heads.boxes import BoxFilter, keypoints_in_frame
from headrace.stages.models.heads.head import Reading
from headrace.stages.pictures.transform import Size, Transform
from headrace.stages.results.result import Findings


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

    def read(self, outputs: Mapping[str, Array], transform: Transform) -> Findings:
        return Findings(outputs=_own_copies(self.graph, outputs))


def raw_head(network: Graph, reading: Reading) -> RawHead:
    reading.refuse("the outputs are passed on unread", "score", "iou", "max_detections", "classes")
    return RawHead(network)


@attrs.frozen
class UserHead:
    graph: Graph
    function: HeadFunction
    filter: BoxFilter

    def read(self, outputs: Mapping[str, Array], transform: Transform) -> Findings:
        answer = self.function(_own_copies(self.graph, outputs), HeadContext(transform))
        return self._filtered(answer, transform) if isinstance(answer, Candidates) else Findings(value=answer)

    def with_weak_detections(self, score: float) -> Self:
        return attrs.evolve(self, filter=attrs.evolve(self.filter, weak_score=score))

    def _filtered(self, candidates: Candidates, transform: Transform) -> Findings:
        boxes, scores, class_ids, keypoints = _checked(candidates)
        scores = scores.astype(np.float64)
        passing = np.isfinite(scores) & (scores.astype(np.float32) >= self.filter.lowest_score)
        if self.filter.classes.kept is not None:
            passing &= np.isin(class_ids, list(self.filter.classes.kept))
        best = np.flatnonzero(passing)
        if not best.size:
            return Findings()
        best = best[np.argsort(-scores[best], kind="stable")[: self.filter.capacity]]
        rows = np.column_stack([scores[best], class_ids[best], boxes[best]]).tolist()
        if keypoints is None:
            return self.filter.findings(rows, transform, None)
        points = keypoints_in_frame(keypoints[best], transform)
        return self.filter.findings(rows, transform, lambda index, _: {"keypoints": points[index].tolist()})


def user_head(network: Graph, reading: Reading, function: HeadFunction) -> UserHead:
    return UserHead(network, function, BoxFilter.of(reading, score=0.25, iou=0.45))


def _own_copies(graph: Graph, outputs: Mapping[str, Array]) -> dict[str, Array]:
    # A view would keep its whole batch alive, and a write to recurrent state would reach the next frame.
    return {name: np.array(outputs[name]) for name in graph.outputs}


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
