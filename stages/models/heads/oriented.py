"""Oriented boxes. The device chooses the candidates, and the host suppresses and turns those few."""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from headrace.graph.tensor import Array
from headrace.stages.models.heads.boxes import ROW_LENGTH, Detector, Placed
from headrace.stages.models.heads.head import selected_rows
from headrace.stages.pictures.overlap import Flags, Floats, Indices, has_area, touching
from headrace.stages.pictures.transform import Transform
from headrace.stages.results.boxes import Details
from headrace.stages.results.findings import Findings

_QUADRANTS = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])  # in Ultralytics' order
_BOXES_AT_ONCE = 256  # bounds the pairs in memory, however many candidates overlap


@attrs.frozen
class OrientedDetector(Detector):
    """Its rows are a score, a class, a centre, a size, and a clockwise angle in radians."""

    def read(self, outputs: Mapping[str, Array], transforms: Sequence[Transform]) -> Findings:
        rows, owners = selected_rows(outputs)
        with np.errstate(all="ignore"):  # a box with NaN has no area
            corners = _corners(rows[:, 2:])
            around = np.hstack([corners.min(1), corners.max(1)])
        kept = np.flatnonzero(has_area(around) & (rows[:, 4:ROW_LENGTH] > 0).all(1))
        if self.filter.iou is not None:
            _, kinds = np.unique(rows[kept, 1] * (not self.filter.across_classes), return_inverse=True)
            groups = owners[kept] * len(kept) + kinds
            kept = kept[~_is_beaten(rows[kept, 2:], around[kept], groups, self.filter.iou)]

        def details(placed: Placed) -> Sequence[Details]:
            points = placed.points(corners[kept[placed.indices]]) + 0.0  # JSON would show the sign of a zero
            return [{"corners": tuple(map(tuple, each))} for each in points.tolist()]

        upright = np.hstack([rows[:, :2], around])[kept]
        return attrs.evolve(self.filter, iou=None).findings(upright, owners[kept], transforms, details)


def _corners(boxes: Floats) -> Floats:
    """[N, 4, 2], from centre, size and angle."""
    x, y, width, height, angle = boxes.T[..., None]
    points = x + 1j * y + (_QUADRANTS[:, 0] * width + 1j * _QUADRANTS[:, 1] * height) / 2 * np.exp(1j * angle)
    return np.stack([points.real, points.imag], -1)


def _is_beaten(boxes: Floats, around: Floats, groups: Indices, iou: float) -> Flags:
    """As in Ultralytics, a box falls to any better one of its group, even to one that has fallen itself."""
    is_beaten, shapes = np.zeros(len(boxes), bool), _gaussians(boxes)
    for start in range(0, len(boxes), _BOXES_AT_ONCE):
        stop = start + _BOXES_AT_ONCE
        rivals = start + np.flatnonzero(~is_beaten[start:] & np.isin(groups[start:], groups[start:stop]))
        first, second = touching(around[start:stop], groups[start:stop], around[rivals], groups[rivals])
        better, worse = first + start, rivals[second]
        better, worse = better[better < worse], worse[better < worse]
        is_beaten[worse[_likeness(shapes[:, better], shapes[:, worse]) >= iou]] = True
    return is_beaten


def _gaussians(boxes: Floats) -> Floats:
    """The mean x and y, and the covariances xx, yy and xy, of the points in each box, as five rows."""
    x, y, width, height, angle = boxes.T
    along, across, cos, sin = width**2 / 12, height**2 / 12, np.cos(angle), np.sin(angle)
    xx, yy = along * cos**2 + across * sin**2, along * sin**2 + across * cos**2
    return np.stack([x, y, xx, yy, (along - across) * cos * sin])


def _likeness(first: Floats, second: Floats) -> Floats:
    """ProbIoU (Llerena et al., 2021): one less the Hellinger distance between two Gaussians."""
    (dx, dy), (xx, yy, xy) = first[:2] - second[:2], (first[2:] + second[2:]) / 2
    own, other = (each[2] * each[3] - each[4] ** 2 for each in (first, second))
    joint = xx * yy - xy**2
    with np.errstate(all="ignore"):
        apart = (yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / (8 * joint)
        overlap = np.exp(-apart) * (own * other) ** 0.25 / np.sqrt(joint)
        likeness: Floats = 1 - np.sqrt(np.maximum(1 - overlap, 0))
    return likeness
