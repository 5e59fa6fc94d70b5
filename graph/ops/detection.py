"""The two ops of detectors that no composition does well: suppression, and sampling inside boxes."""

import math
from collections.abc import Sequence
from typing import Literal

import attrs
import numpy as np

from headrace.graph.op import Op, expect
from headrace.graph.tensor import Array, TensorType, int_tuple

MAX_SAMPLING_RATIO = 64


@attrs.frozen
class NonMaxSuppression(Op):
    """Greedy suppression by scores [B, C, N] of boxes [B, C or 1, N, 4]: a low corner, then a high one.

    A box needs a score above `score_threshold`, and is dropped if its IoU with a kept box is above
    `iou_threshold`. After each kept box, a threshold that is above 0.5 is multiplied by `eta`.
    Gives int32 indices and scores [B, C, capacity], best first and the lower index first among equals,
    and int32 counts [B, C]. Past the count, indices are 0 and scores are -inf.
    With a third input, float labels shaped like the scores, a box is dropped only for one of its own label.
    """

    capacity: int
    iou_threshold: float
    score_threshold: float = -math.inf
    eta: float = 1

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        boxes, scores, *labels = inputs
        expect(labels in ([], [scores]), f"at most one tensor of labels, {scores}", labels)
        expect(scores.rank == 3 and scores.dtype.kind == "f", "float scores [batch, classes, boxes]", scores)
        batch, classes, count = scores.shape
        fits = boxes.shape in ((batch, 1, count, 4), (batch, classes, count, 4)) and boxes.dtype.kind == "f"
        expect(fits, f"float boxes [{batch}, {classes} or 1, {count}, 4]", boxes)
        expect(0 < self.capacity <= count, f"to keep from 1 to {count} boxes", self.capacity)
        expect(0 <= self.iou_threshold <= 1, "an IoU threshold from 0 to 1", self.iou_threshold)
        expect(0 < self.eta <= 1, "an eta above 0 and at most 1", self.eta)
        kept = (batch, classes, self.capacity)
        return [TensorType(kept, np.int32), TensorType(kept, scores.dtype), TensorType(kept[:2], np.int32)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        boxes, scores, *given = (each.astype(np.float32) for each in inputs)
        labels = given[0] if given else np.zeros_like(scores)
        boxes = np.broadcast_to(boxes, (*scores.shape, 4))
        indices = np.zeros((*scores.shape[:2], self.capacity), np.int32)
        best, counts = np.full(indices.shape, -np.inf), np.zeros(scores.shape[:2], np.int32)
        for row in np.ndindex(counts.shape):
            kept = self._select(boxes[row], scores[row], labels[row])
            counts[row] = len(kept)
            indices[row][: len(kept)], best[row][: len(kept)] = kept, scores[row][kept]
        return [indices, best, counts]

    def _select(self, boxes: Array, scores: Array, labels: Array) -> list[int]:
        waiting = np.flatnonzero(scores > np.float32(self.score_threshold))
        waiting = waiting[np.argsort(-scores[waiting], kind="stable")]
        overlaps = np.zeros(len(scores), np.float32)
        threshold = np.float32(self.iou_threshold)
        kept: list[int] = []
        while len(waiting) and len(kept) < self.capacity:
            kept.append(int(waiting[0]))
            waiting = waiting[1:]
            if threshold > 0.5:
                threshold *= np.float32(self.eta)
            rivals = waiting[labels[waiting] == labels[kept[-1]]]
            overlaps[rivals] = np.fmax(overlaps[rivals], _iou(boxes[kept[-1]], boxes[rivals]))
            waiting = waiting[overlaps[waiting] <= threshold]
        return kept

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return inputs[1].size * self.capacity


def _iou(box: Array, others: Array) -> Array:
    sides = np.fmin(box[2:], others[:, 2:]) - np.fmax(box[:2], others[:, :2])
    shared = np.fmax(sides, 0).prod(1)
    total = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1) - shared
    return np.where(shared > 0, shared / total, 0)


@attrs.frozen
class RoiAlign(Op):
    """ONNX's RoiAlign of x [N, C, H, W], boxes [R, 4] as (x1, y1, x2, y2), and integer image indices [R].

    Gives [R, C, *size]. A box that is not finite, or whose index is out of range, gives zeros.
    """

    size: tuple[int, ...] = attrs.field(converter=int_tuple)
    spatial_scale: float = 1
    sampling_ratio: int = 0  # samples per bin along each axis; 0 takes one per pixel
    half_pixel: bool = True
    mode: Literal["avg", "max"] = "avg"

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, boxes, images = inputs
        expect(x.rank == 4 and x.size > 0 and x.dtype.kind == "f", "a float map [N, C, H, W]", x)
        expect(boxes.shape[1:] == (4,) and boxes.dtype.kind == "f", "float boxes [R, 4]", boxes)
        fits = images.shape == boxes.shape[:1] and images.dtype.kind in "iu"
        expect(fits, f"integer image indices [{boxes.shape[0]}]", images)
        expect(len(self.size) == 2 and min(self.size) > 0, "a positive height and width", list(self.size))
        expect(math.isfinite(self.spatial_scale), "a finite spatial scale", self.spatial_scale)
        ratio = self.sampling_ratio
        expect(0 <= ratio <= MAX_SAMPLING_RATIO, f"a sampling ratio from 0 to {MAX_SAMPLING_RATIO}", ratio)
        expect(self.mode in ("avg", "max"), "the mode avg or max", repr(self.mode))
        return [TensorType((boxes.shape[0], x.shape[1], *self.size), x.dtype)]

    def most_samples(self, pixels: int) -> int:
        """How many of a bin's samples can touch an axis of that length, however large the box."""
        # Adaptive samples are more than half a pixel apart.
        return self.sampling_ratio or 2 * pixels + 8

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        x, images = inputs[0].astype(np.float32), inputs[2]
        boxes = inputs[1].astype(np.float32) * np.float32(self.spatial_scale) - np.float32(
            self.half_pixel / 2
        )
        pooled = np.zeros((len(boxes), x.shape[1], *self.size), np.float32)
        for index, (box, image) in enumerate(zip(boxes, images, strict=True)):
            if 0 <= image < len(x) and np.isfinite(box[2:] - box[:2]).all():
                rows = self._bins(box[1], box[3], self.size[0], x.shape[2])
                columns = self._bins(box[0], box[2], self.size[1], x.shape[3])
                for i, j in np.ndindex(*self.size):
                    pooled[index, :, i, j] = self._pool(x[image], rows[i], columns[j])
        return [pooled]

    def _bins(self, low: np.float32, high: np.float32, count: int, pixels: int) -> list["_Samples"]:
        span = high - low if self.half_pixel else max(high - low, np.float32(1))
        width = span / np.float32(count)
        total = np.float32(self.sampling_ratio) or np.ceil(width)
        bins = []
        for start in low + np.arange(count, dtype=np.float32) * width:
            skipped = (
                np.fmax(np.floor((-1 - start) * total / width) - 1, 0) if self.sampling_ratio == 0 else 0
            )
            numbers = skipped + np.arange(self.most_samples(pixels), dtype=np.float32)
            places = start + (numbers[numbers < total] + 0.5) * width / total
            places = places[(places >= -1) & (places <= pixels)].clip(0, pixels - 1)
            before = places.astype(int)
            neighbours = np.concatenate([before, np.minimum(before + 1, pixels - 1)])
            weights = np.concatenate([1 - (places - before), places - before])
            bins.append(_Samples(neighbours, weights, float(total)))
        return bins

    def _pool(self, image: Array, rows: "_Samples", columns: "_Samples") -> Array | float:
        terms = image[:, rows.pixels[:, None], columns.pixels] * np.outer(rows.weights, columns.weights)
        if terms.size == 0:
            return 0
        if self.mode == "avg":
            return np.asarray(terms.sum((1, 2)) / rows.total / columns.total)
        # Samples outside the map count as 0.
        all_inside = all(len(each.pixels) == 2 * each.total for each in (rows, columns))
        return np.asarray(terms.max((1, 2), initial=-np.inf if all_inside else 0))

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return 8 * outputs[0].size * (self.sampling_ratio or 2) ** 2


@attrs.frozen(eq=False)
class _Samples:
    """One bin along one axis: the two pixels around each sample that is inside the map, and their weights."""

    pixels: Array
    weights: Array
    total: float  # samples, those outside included
