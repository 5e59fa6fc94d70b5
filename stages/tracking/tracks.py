"""The motion of many objects: Kalman filters whose steps are any number of seconds.

Noise is measured in an object's own size and is alike along x and y. So a covariance is three numbers
for both axes, and plain arithmetic replaces the matrices.
"""

import math

import numpy as np

from headrace.stages.pictures.overlap import Floats, Indices
from headrace.stages.results.boxes import NO_TRACK

_JITTER = 0.05**2  # the variance of a detector's box
_FIRST_SPEED = 5.0**2  # the variance of the speed of an object that was seen once, in sizes a second
_AGILITY = 1.0  # how much the variance of the speed grows in a second
_RESIZE_SECONDS = 0.05  # how long the size takes to follow the detector's

_GATE = 3.0**2  # in variances: how far from its expected place an object is still looked for
_LARGEST_GROWTH = 2.0  # of a side, between two sightings that do not overlap

NO_TRACKS: Floats = np.empty((12, 0))


class Tracks:
    """Names for the rows of a table that has a column for each track."""

    def __init__(self, table: Floats) -> None:
        self.table = table
        self.ids, self.class_ids, self.last_seen = table[0], table[1], table[2]
        self._centre, self._size, self._speed = table[3:5], table[5:7], table[7:9]
        self._variance, self._covariance, self._speed_variance = table[9], table[10], table[11]

    @classmethod
    def first_seen(cls, boxes: Floats, class_ids: Indices, times: Floats) -> "Tracks":
        new = cls(np.zeros((len(NO_TRACKS), len(boxes))))
        new.ids[:], new.class_ids[:], new.last_seen[:] = NO_TRACK, class_ids, times
        new._centre[:], new._size[:] = _centres_and_sizes(boxes)
        new._variance[:], new._speed_variance[:] = _JITTER, _FIRST_SPEED
        return new

    def take(self, indices: Indices) -> "Tracks":
        return Tracks(self.table.take(indices, 1))

    def boxes(self) -> Floats:
        """Where the objects should be now."""
        return _around(self._centre, self._size / 2)

    def advance(self, seconds: Floats) -> None:
        self._centre += self._speed * seconds
        noise = _AGILITY * seconds
        self._variance += seconds * (2 * self._covariance + seconds * (self._speed_variance + noise / 3))
        self._covariance += seconds * (self._speed_variance + noise / 2)
        self._speed_variance += noise

    def observe(self, boxes: Floats, class_ids: Indices, times: Floats) -> None:
        """Each track has been seen as its box."""
        centre, size = _centres_and_sizes(boxes)
        spread = self._variance + _JITTER
        gain, speed_gain, miss = self._variance / spread, self._covariance / spread, centre - self._centre
        self._centre += gain * miss
        self._speed += speed_gain * miss
        self._speed_variance -= speed_gain * self._covariance
        self._covariance *= 1 - gain
        self._variance *= 1 - gain
        self._size[:] = size + (self._size - size) * np.exp((self.last_seen - times) / _RESIZE_SECONDS)
        self.class_ids[:], self.last_seen[:] = class_ids, times

    def rescale(self, across: float, down: float) -> None:
        for lengths in (self._centre, self._size, self._speed):
            lengths *= [[across], [down]]

    def search_areas(self) -> Floats:
        """Each holds the centre of every box whose surprise is finite."""
        return _around(self._centre, np.sqrt(_GATE * self._pixel_variance()))

    def surprises(self, boxes: Floats) -> Floats:
        """How unlikely it is that each object has moved to its box: from 0 to 1, or infinite if it cannot."""
        centre, size = _centres_and_sizes(boxes)
        distance = np.square(centre - self._centre).sum(0) / self._pixel_variance() / _GATE
        growth = np.abs(np.log(size / self._size)).max(0) / math.log(_LARGEST_GROWTH)
        return np.where((distance <= 1) & (growth <= 1), (distance + growth**2) / 2, np.inf)

    def _pixel_variance(self) -> Floats:
        variance: Floats = (self._variance + _JITTER) * self._size[0] * self._size[1]
        return variance


def _centres_and_sizes(boxes: Floats) -> tuple[Floats, Floats]:
    low, high = boxes.T[:2], boxes.T[2:]
    return (low + high) / 2, high - low


def _around(centres: Floats, reach: Floats) -> Floats:
    return np.concatenate([centres - reach, centres + reach]).T
