"""The motion of many objects: Kalman filters whose steps are any number of seconds.

A box is four numbers: its centre, and the logarithms of its sides. Each has a filter of its own, so plain
arithmetic replaces the matrices. The variances of the centre are measured in the object's own size.
"""

import numpy as np

from headrace.stages.pictures.overlap import Flags, Floats, Indices

TAIL = 6.0  # Student's degrees of freedom: a detector's errors are often far larger than its usual ones
_WANDER = np.array([[0.007], [0.004], [0.015], [0.003]])  # variance a second, that no speed explains

NO_TRACKS: Floats = np.empty((46, 0))


def measured(corners: Floats) -> Floats:
    """Rows of x1, y1, x2 and y2 as those of the centre, and of the logarithms of the sides."""
    return np.concatenate([(corners[:2] + corners[2:]) * 0.5, np.log(corners[2:] - corners[:2])])


def size_of(boxes: Floats) -> Floats:
    size: Floats = np.exp((boxes[2] + boxes[3]) * 0.5)
    return size


def surprise(misses: Floats, sharpness: Floats) -> Floats:
    """How unlikely the misses along the first axis are, in nats. `sharpness` is 1 / TAIL / variance."""
    nats: Floats = (TAIL + 1) / 2 * np.log(np.multiply.reduce(misses * misses * sharpness + 1))
    return nats


class Tracks:
    """Names for the rows of a table that has a column for each track."""

    def __init__(self, table: Floats) -> None:
        self.table = table
        self.ids, self.class_ids = table[0], table[1]
        self.matches = table[2]  # its sightings after the first
        self.unseen_for = table[3]  # seconds
        self.box, self.speed = table[4:8], table[8:12]
        self.variance, self._covariance, self.speed_variance = table[12:16], table[16:20], table[20:24]
        self.jitter = table[24:28]  # the variance of the detector's box
        self.agility = table[28:32]  # how much the variance of the speed grows in a second
        self.last_miss = table[32:36]  # in deviations
        self.lessons = table[36:45]  # sums for Habits: of squared misses, of each times the last, and of ones
        self.missing_for = table[45]  # the seconds since the first frame that lacked it

    def advance(self, seconds: Floats) -> None:
        seconds = seconds[None].repeat(4, 0)  # broadcasting would cost more, in each of the calls below
        carried, noise = seconds * self.speed_variance, seconds * self.agility
        self.box += self.speed * seconds
        halfway = self._covariance + self._covariance + carried
        self.variance += seconds * (halfway + noise * seconds / 3 + _WANDER)
        self._covariance += carried + noise * seconds * 0.5
        self.speed_variance += noise

    def observe(self, misses: Floats, spread: Floats, is_seen: Flags) -> None:
        """Each track that was seen lay so far from its box, and the others have misses of 0.

        `spread` is the variance that was expected of the misses.
        """
        deviations = misses / np.sqrt(spread)
        excess = np.sqrt(np.maximum(deviations * deviations + TAIL, TAIL + 1) / (TAIL + 1))
        weight = is_seen / (self.variance + self.jitter * excess)  # a wild box counts for less
        gain, speed_gain = self.variance * weight, self._covariance * weight
        self.box += gain * misses
        self.speed += speed_gain * misses
        self.speed_variance -= speed_gain * self._covariance
        self._covariance -= gain * self._covariance
        self.variance -= gain * self.variance
        self.matches += is_seen

        is_settled = is_seen & (self.matches > 1)
        deviations *= is_settled / excess
        self.lessons[:4] += deviations * deviations
        self.lessons[4:8] += deviations * self.last_miss
        self.lessons[8] += is_settled
        self.last_miss[:] = deviations

    def move(self, indices: Indices, boxes: Floats) -> None:
        """These were found by other means than their motion, which is then unknown."""
        self.box[:, indices], self.speed[:, indices] = boxes, 0
        self.speed_variance[:2, indices] += 1

    def rescale(self, across: float, down: float) -> None:
        factors = np.array([[across], [down]])
        self.box[:2] *= factors
        self.speed[:2] *= factors
        self.box[2:] += np.log(factors)
