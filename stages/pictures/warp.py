"""The mapping that turns, scales and shifts a frame's landmarks onto their places in a model's input."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Points = NDArray[np.float64]  # x and y along the last axis

_LEAST_SCALE, _MOST_SCALE = 1e-4, 1e4


class Warp(NamedTuple):
    """Input pixel (i, j) shows the frame at x[0] * i + x[1] * j + x[2], and likewise for y.

    Pixels are counted as OpenCV's warpAffine counts them, since that is how such models are trained.
    """

    x: tuple[float, float, float] = (1.0, 0.0, 0.0)
    y: tuple[float, float, float] = (0.0, 1.0, 0.0)

    def to_frame(self, points: ArrayLike) -> Points:
        matrix = np.array(self)
        return np.asarray(points @ matrix[:, :2].T + matrix[:, 2])

    def to_input(self, points: ArrayLike) -> Points:
        matrix = np.array(self)
        return np.asarray((points - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T)

    def by_edges(self) -> "Warp":
        """The same mapping where a pixel's centre lies at a half, as it does in a mask."""
        (a, b, c), (d, e, f) = self
        return Warp((a, b, c + (1 - a - b) / 2), (d, e, f + (1 - d - e) / 2))

    def corners(self, boxes: ArrayLike) -> Points:
        """Boxes (..., 4) of the input, each as four points of the frame."""
        return self.to_frame(np.asarray(boxes)[..., [(0, 1), (2, 1), (2, 3), (0, 3)]])


def box_around(points: Points) -> Points:
    return np.concatenate([points.min(-2), points.max(-2)], -1)


def warp_onto(template: list[complex], landmarks: list[complex], pixel_aspect: float = 1.0) -> Warp | None:
    """The similarity that brings the landmarks nearest to the template, by least squares.

    Points are x + yj, so turning and scaling is one product. None if the landmarks have no shape.
    """
    scene = [complex(each.real * pixel_aspect, each.imag) for each in landmarks]
    middle, goal = sum(scene) / len(scene), sum(template) / len(template)
    arms = [each - middle for each in scene]
    likeness = sum(arm.conjugate() * (place - goal) for arm, place in zip(arms, template, strict=True))
    turn = sum(arm.conjugate() * arm for arm in arms) / likeness if likeness else 0j
    if not _LEAST_SCALE < abs(turn) < _MOST_SCALE:
        return None
    shift = middle - turn * goal
    return Warp(
        (turn.real / pixel_aspect, -turn.imag / pixel_aspect, shift.real / pixel_aspect),
        (turn.imag, turn.real, shift.imag),
    )
