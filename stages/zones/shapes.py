"""The geometry of zones and lines. A point is a complex number, which makes plain Python quick at it."""

import itertools
import math
from collections.abc import Sequence


class Outline:
    """Straight edges from each point to the next."""

    def __init__(self, points: Sequence[complex]) -> None:
        self._points = points
        # Multiplying by the second turns an edge to lie along the real axis.
        self._edges = [
            (start, abs(end - start) / (end - start), abs(end - start))
            for start, end in itertools.pairwise(points)
            if end != start
        ]

    def distance(self, point: complex) -> float:
        least = math.inf
        for start, turn, length in self._edges:
            turned = (point - start) * turn
            along = turned.real
            distance = abs(turned if along < 0 else turned - length if along > length else turned.imag)
            if distance < least:
                least = distance
        return least

    def meetings(self, start: complex, end: complex) -> list[float]:
        """Where it meets the endless line through two points, in order, with `start` at 0 and `end` at 1.

        A corner on the line counts as beside it, so a closed outline is always met an even number of times.
        """
        scale, found = 1 / (end - start), []
        last = (self._points[0] - start) * scale
        for point in self._points:
            turned = (point - start) * scale
            if (turned.imag > 0) != (last.imag > 0):
                found.append(last.real + (turned.real - last.real) * last.imag / (last.imag - turned.imag))
            last = turned
        return sorted(found)

    def holds(self, point: complex) -> bool:
        return sum(each <= 0 for each in self.meetings(point, point + 1)) % 2 == 1

    def side(self, point: complex) -> float:
        """How far a point is from the line of the first edge. Below a rightward one is positive."""
        start, turn, _ = self._edges[0]
        return ((point - start) * turn).imag

    def is_beside(self, point: complex) -> bool:
        """Whether a point lies between the ends of the first edge."""
        start, turn, length = self._edges[0]
        return 0 <= ((point - start) * turn).real <= length
