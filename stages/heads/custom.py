"""Heads that leave the reading to the user: raw outputs, or a function of them."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike, NDArray

from headrace.errors import UsageError
from headrace.graph.graph import Graph
from headrace.graph.tensor import Array
from headrace.stages.heads.boxes import PIXEL_DECIMALS, BoxFilter
from headrace.stages.heads.head import Reading
from headrace.stages.results import Detection, Findings
from headrace.stages.transform import Size, Transform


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
        if isinstance(answer, Candidates):
            return Findings(detections=self._detections(answer, transform))
        return Findings(value=answer)

    def _detections(self, candidates: Candidates, transform: Transform) -> tuple[Detection, ...]:
        boxes, scores, class_ids, keypoints = _checked(candidates)
        passing = scores >= self.filter.score
        if self.filter.classes.kept is not None:
            passing &= np.isin(class_ids, list(self.filter.classes.kept))
        best = np.flatnonzero(passing)
        if not best.size:
            return ()
        best = best[np.argsort(-scores[best].astype(np.float64), kind="stable")[: self.filter.capacity]]
        if keypoints is not None:
            keypoints = keypoints[best].astype(np.float64)
            keypoints[..., :2] = transform.to_frame(keypoints[..., :2]).round(PIXEL_DECIMALS)
        rows = np.column_stack([scores[best], class_ids[best], boxes[best]]).tolist()
        return self.filter.detections(rows, transform, keypoints)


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
