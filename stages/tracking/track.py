"""One object's motion: a Kalman filter whose steps are any number of seconds.

Noise is measured in the object's own size and is alike along x and y. So the covariance is three numbers
for both axes, and plain arithmetic replaces the matrices.
"""

import math

from headrace.stages.results.result import Detection
from headrace.stages.results.values import Box

_JITTER = 0.05**2  # the variance of a detector's box
_FIRST_SPEED = 5.0**2  # the variance of the speed of an object that was seen once, in sizes a second
_AGILITY = 1.0  # how much the variance of the speed grows in a second
_RESIZE_SECONDS = 0.05  # how long the size takes to follow the detector's

_GATE = 3.0**2  # in variances: how far from its expected place an object is still looked for
_LARGEST_GROWTH = 2.0  # of a side, between two sightings that do not overlap


class Track:
    """`box` is where the object should be now."""

    def __init__(self, detection: Detection, time: float) -> None:
        self.id: int | None = None
        self.class_id, self.box, self.last_seen = detection.class_id, detection.box, time
        self._x, self._y, self._width, self._height = _centre_and_size(detection.box)
        self._speed_x = self._speed_y = 0.0
        self._variance, self._covariance, self._speed_variance = _JITTER, 0.0, _FIRST_SPEED

    def advance(self, seconds: float) -> None:
        self._x += self._speed_x * seconds
        self._y += self._speed_y * seconds
        noise = _AGILITY * seconds
        self._variance += seconds * (2 * self._covariance + seconds * (self._speed_variance + noise / 3))
        self._covariance += seconds * (self._speed_variance + noise / 2)
        self._speed_variance += noise
        across, down = self._width / 2, self._height / 2
        self.box = self._x - across, self._y - down, self._x + across, self._y + down

    def observe(self, detection: Detection, time: float) -> None:
        x, y, width, height = _centre_and_size(detection.box)
        spread = self._variance + _JITTER
        gain, speed_gain = self._variance / spread, self._covariance / spread
        miss_x, miss_y = x - self._x, y - self._y
        self._x += gain * miss_x
        self._y += gain * miss_y
        self._speed_x += speed_gain * miss_x
        self._speed_y += speed_gain * miss_y
        self._speed_variance -= speed_gain * self._covariance
        self._covariance *= 1 - gain
        self._variance *= 1 - gain
        kept = math.exp((self.last_seen - time) / _RESIZE_SECONDS)
        self._width = width + (self._width - width) * kept
        self._height = height + (self._height - height) * kept
        self.class_id, self.last_seen = detection.class_id, time

    def rescale(self, across: float, down: float) -> None:
        self._x, self._speed_x, self._width = (
            each * across for each in (self._x, self._speed_x, self._width)
        )
        self._y, self._speed_y, self._height = (
            each * down for each in (self._y, self._speed_y, self._height)
        )

    @property
    def search_area(self) -> Box:
        """Holds the centre of every box that has a `surprise`."""
        reach = math.sqrt(_GATE * self._pixel_variance())
        return self._x - reach, self._y - reach, self._x + reach, self._y + reach

    def surprise(self, box: Box) -> float | None:
        """How unlikely it is that the object has moved to `box`, from 0 to 1, or None if it cannot have."""
        x, y, width, height = _centre_and_size(box)
        distance = ((x - self._x) ** 2 + (y - self._y) ** 2) / self._pixel_variance() / _GATE
        growth = max(abs(math.log(width / self._width)), abs(math.log(height / self._height)))
        growth /= math.log(_LARGEST_GROWTH)
        return (distance + growth**2) / 2 if distance <= 1 and growth <= 1 else None

    def _pixel_variance(self) -> float:
        return (self._variance + _JITTER) * self._width * self._height


def _centre_and_size(box: Box) -> Box:
    x1, y1, x2, y2 = box
    return (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
