"""Keypoints and masks, worked out only for the boxes that survive suppression."""

import math
from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from headrace.graph.tensor import Array
from headrace.stages.models.heads.boxes import Placed
from headrace.stages.pictures.overlap import Floats
from headrace.stages.pictures.transform import Transform
from headrace.stages.results.boxes import Details
from headrace.stages.results.masks import Mask, patch_counts
from headrace.stages.results.values import Box

PROTOTYPES = "head/prototypes"


@attrs.frozen
class Keypoints:
    """`count` points of `length` numbers each: x and y in input pixels, and perhaps a confidence."""

    count: int
    length: int

    @property
    def columns(self) -> int:
        return self.count * self.length

    def details(
        self, columns: Floats, placed: Placed, outputs: Mapping[str, Array], transforms: Sequence[Transform]
    ) -> Sequence[Details]:
        points = placed.points(columns.reshape(-1, self.count, self.length))
        points[..., :2] = points[..., :2].clip(placed.region[:, None, :2], placed.region[:, None, 2:])
        return [{"keypoints": tuple(map(tuple, each))} for each in points.tolist()]


@attrs.frozen
class Masks:
    """An object is where, inside its box, its weighted sum of the prototypes is positive."""

    columns: int

    def details(
        self, columns: Floats, placed: Placed, outputs: Mapping[str, Array], transforms: Sequence[Transform]
    ) -> Sequence[Details]:
        boxes = zip(columns.astype(np.float32), placed.xyxy.tolist(), placed.owners.tolist(), strict=True)
        return [
            {"mask": _mask(weights, box, outputs[PROTOTYPES][owner], transforms[owner])}
            for weights, box, owner in boxes
        ]


def _mask(weights: Array, box: Box, prototypes: Array, transform: Transform) -> Mask:
    left, top, right, bottom = map(math.ceil, box)
    patch = np.zeros((0, 0), bool)
    if left < right and top < bottom:
        across, cell_columns = _enlargement(transform, 0, left, right, prototypes.shape[2])
        down, cell_rows = _enlargement(transform, 1, top, bottom, prototypes.shape[1])
        logits = np.einsum("p,pyx->yx", weights, prototypes[:, cell_rows, cell_columns])
        patch = (across @ (logits.T @ down.T) > 0).T  # by column, as the run lengths are
    return Mask(*transform.frame_size, patch_counts(patch, (left, top), transform.frame_size))


def _enlargement(transform: Transform, axis: int, start: int, stop: int, cells: int) -> tuple[Array, slice]:
    """Along one axis, the bilinear weights [pixels, cells] of these frame pixels, and the cells they need."""
    in_input = (np.arange(start, stop) + 0.5 - transform.offset[axis]) / transform.scale[axis]
    positions = (in_input * cells / transform.input_size[axis] - 0.5).clip(0, cells - 1).astype(np.float32)
    first, last = math.floor(positions[0]), math.ceil(positions[-1])
    distances = np.abs(positions[:, None] - np.arange(first, last + 1, dtype=np.float32))
    return np.maximum(1 - distances, 0), slice(first, last + 1)
