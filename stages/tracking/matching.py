"""Pairs the tracks of many streams with their detections, in the likeliest way within each stream.

A pair saves the nats by which it is likelier than a missed object and a new one.
"""

from typing import NamedTuple

import numpy as np

from headrace.stages.pictures.overlap import Flags, Floats, Indices
from headrace.stages.results.boxes import NO_TRACK
from headrace.stages.tracking.sightings import Sightings
from headrace.stages.tracking.tracks import Tracks, surprise

_NEW_OBJECT = 2.0
_SEEN_ONCE, _MISSED, _WEAK, _OTHER_CLASS = 1.0, 1.0, 3.0, 2.0  # the nats against such a pair
_LEAST_WORTH = 2.0  # a box right where a track is expected is taken, however long ago that was seen
_DEVIATIONS, _SIZES = 3.5, 0.3  # how far from its expected place an object is looked for
_LAST_RESORT = 12.0
_FASTEST = 10.0  # in sizes a second, of an object that was seen once
# Detectors waver between classes such as car and truck, but a person must not take a bicycle's id.
_SQUARED_MISS_ACROSS_CLASSES = 0.1


class Pairs(NamedTuple):
    tracks: Indices
    sightings: Indices
    savings: Floats

    def take(self, chosen: Indices) -> "Pairs":
        return Pairs(self.tracks[chosen], self.sightings[chosen], self.savings[chosen])


class Expectations(NamedTuple):
    """Of each track's next box."""

    frames: Floats  # as `Sightings` numbers them
    seconds: Floats  # since the last frame
    was_missed: Flags  # in the last frame
    size: Floats
    spread: Floats  # the variances, in that size
    sharpness: Floats  # as `surprise` takes it


def possible_pairs(tracks: Tracks, expected: Expectations, seen: Sightings) -> Pairs:
    """Those that save anything, in order of their tracks."""
    is_new = tracks.matches == 0
    sizes = np.maximum(_DEVIATIONS * np.sqrt(expected.spread[:2]), _FASTEST * expected.seconds * is_new)
    a, b = seen.around(expected.frames, tracks.box, (sizes + _SIZES) * expected.size)
    worth = _NEW_OBJECT - 0.5 * np.log(np.multiply.reduce(expected.spread))
    worth = np.maximum(worth - _SEEN_ONCE * is_new - _MISSED * expected.was_missed, _LEAST_WORTH)
    misses = seen.boxes.take(b, 1) - tracks.box.take(a, 1)
    nats = surprise(misses, expected.sharpness.take(a, 1))
    # A newcomer may be far faster than all before it. It then takes a box that nobody else wants.
    savings = np.maximum(worth[a] - nats, (_LAST_RESORT - nats) * (is_new / 100)[a])
    if len(weak := seen.is_weak[b].nonzero()[0]):
        savings[weak] -= np.where(tracks.ids[a[weak]] == NO_TRACK, np.inf, _WEAK)
    if len(other := (tracks.class_ids[a] != seen.class_ids[b]).nonzero()[0]):
        misses = misses.take(other, 1)
        misses[:2] /= expected.size[a[other]]
        is_close = np.add.reduce(misses * misses) < _SQUARED_MISS_ACROSS_CLASSES
        savings[other] -= np.where(is_close, _OTHER_CLASS, np.inf)
    return Pairs(a, b, savings).take((savings > 0).nonzero()[0])


def best_of(pairs: Pairs, owners: Indices) -> Pairs:
    return pairs.take(best_pairs(*pairs, owners).nonzero()[0])


def best_pairs(a: Indices, b: Indices, savings: Floats, streams: Indices) -> Flags:
    """Which of the possible pairs to make, where no `a` or `b` may be in two.

    Both are numbered stream by stream, and `streams` is indexed by `a`. A pair that saves more than all its
    rivals together is in every best choice, so only the rest need a solver.
    """
    is_chosen: Flags = 3 * savings > np.bincount(a, savings)[a] + np.bincount(b, savings)[b]
    if not is_chosen.all():
        rest = (np.bincount(a, is_chosen)[a] + np.bincount(b, is_chosen)[b] == 0).nonzero()[0]
        if len(rest):
            is_chosen[rest] = _solved(a[rest], b[rest], savings[rest], streams)
    return is_chosen


def _solved(a: Indices, b: Indices, savings: Floats, streams: Indices) -> Flags:
    """Each stream has a square table of its own, in which an impossible pair saves nothing."""
    from lap import lapjv

    tables = _dense(streams[a])
    starts = tables.searchsorted(np.arange(tables[-1] + 1))
    rows, columns = (each - np.minimum.reduceat(each, starts)[tables] for each in (_dense(a), _dense(b)))
    sides = np.maximum.reduceat(np.maximum(rows, columns), starts) + 1
    corners, first_rows = (sides * sides).cumsum() - sides * sides, sides.cumsum() - sides
    costs = np.zeros(corners[-1] + sides[-1] ** 2)
    costs[corners[tables] + rows * sides[tables] + columns] = -savings
    partners = [
        lapjv(costs[corner : corner + side * side].reshape(side, side), return_cost=False)[0]
        for corner, side in zip(corners.tolist(), sides.tolist(), strict=True)
    ]
    is_chosen: Flags = np.concatenate(partners)[first_rows[tables] + rows] == columns
    return is_chosen


def _dense(numbers: Indices) -> Indices:
    """Numbered again from 0, without gaps."""
    places: Indices = (np.bincount(numbers) > 0).cumsum() - 1
    return places[numbers]
