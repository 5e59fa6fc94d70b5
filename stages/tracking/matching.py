"""Pairs the tracks of many streams with their detections, in the likeliest way within each stream.

A pair saves the nats by which it is likelier than a missed object and a new one.
"""

import collections
from typing import NamedTuple

import numpy as np

from headrace.stages.pictures.overlap import Flags, Floats, Indices
from headrace.stages.results.boxes import NO_TRACK
from headrace.stages.tracking.sightings import Sightings, spread_out
from headrace.stages.tracking.tracks import Tracks, surprise

GOOD_SAVING = 4.0
_NEW_OBJECT = 2.0
_SEEN_ONCE, _MISSED, _WEAK, _OTHER_CLASS = 1.0, 1.0, 3.0, 2.0  # the nats against such a pair
_LEAST_WORTH = 2.0  # a box right where a track is expected is taken, however long ago that was seen
_DEVIATIONS, _SIZES = 3.5, 0.3  # how far from its expected place an object is looked for
_LAST_RESORT = 12.0
_FASTEST = 10.0  # in sizes a second, of an object that was seen once
_MISS_ACROSS_CLASSES = 0.32  # in sizes
_THIS_AND_NEXT = np.array([[0.0], [1.0]])

_Table = tuple[dict[int, int], dict[int, int], list[tuple[int, int, float, int]]]  # rows, columns and cells


class Pairs(NamedTuple):
    tracks: Indices
    sightings: Indices
    savings: Floats

    def take(self, chosen: Indices) -> "Pairs":
        return Pairs(self.tracks[chosen], self.sightings[chosen], self.savings[chosen])

    def joined(self, others: "Pairs") -> "Pairs":
        return Pairs._make(map(np.concatenate, zip(self, others, strict=True)))


class Expectations(NamedTuple):
    """Of each track's next box."""

    in_order: Floats  # its frame, as `Sightings` numbers them
    frames: Floats  # the same, or -1 if it has been missing for too long
    seconds: Floats  # since the last frame
    was_missed: Flags  # in the last frame
    size: Floats
    spread: Floats  # the variances, in that size
    sharpness: Floats  # as `surprise` takes it


def possible_pairs(tracks: Tracks, expected: Expectations, seen: Sightings) -> Pairs:
    """Those that save anything."""
    is_new = (tracks.matches == 0).astype(float)
    sizes = np.maximum(_DEVIATIONS * np.sqrt(expected.spread[:2]), _FASTEST * expected.seconds * is_new)
    worth = _NEW_OBJECT - 0.5 * np.log(np.multiply.reduce(expected.spread))
    worth = np.maximum(worth - _SEEN_ONCE * is_new - _MISSED * expected.was_missed, _LEAST_WORTH)
    a, b = seen.around(expected.frames, tracks.class_ids, tracks.box, (sizes + _SIZES) * expected.size)
    nats = surprise(seen.boxes.take(b, 1) - tracks.box.take(a, 1), expected.sharpness.take(a, 1))
    # A newcomer may be far faster than all before it. It then takes a box that nobody else wants.
    savings = np.maximum(worth[a] - nats, (_LAST_RESORT - nats) * (is_new * 0.01)[a])
    if len(weak := seen.is_weak[b].nonzero()[0]):
        savings[weak] -= np.where(tracks.ids[a[weak]] == NO_TRACK, np.inf, _WEAK)
    pairs = Pairs(a, b, savings)
    if np.count_nonzero(tracks.class_ids) or np.count_nonzero(seen.class_ids):
        is_placed = seen.is_weak.copy()
        is_placed[b[savings > GOOD_SAVING]] = True
        if len(strays := (~is_placed).nonzero()[0]):
            others = _across_classes(tracks, expected, seen, strays, worth)
            pairs = pairs.joined(others) if len(others.tracks) else pairs
    return pairs.take((pairs.savings > 0).nonzero()[0])


def _across_classes(
    tracks: Tracks, expected: Expectations, seen: Sightings, strays: Indices, worth: Floats
) -> Pairs:
    """Detectors waver between classes such as car and truck, but a person must not take a bicycle's id."""
    places, a = spread_out(expected.in_order.searchsorted(seen.frames[strays] + _THIS_AND_NEXT))
    b = strays[places]
    near = (np.abs(seen.boxes[0][b] - tracks.box[0][a]) < _MISS_ACROSS_CLASSES * expected.size[a]).nonzero()[
        0
    ]
    a, b = a[near], b[near]
    misses = seen.boxes.take(b, 1) - tracks.box.take(a, 1)
    savings = worth[a] - surprise(misses, expected.sharpness.take(a, 1)) - _OTHER_CLASS
    misses[:2] /= expected.size[a]
    is_close = np.add.reduce(misses * misses) < _MISS_ACROSS_CLASSES**2
    is_close &= (tracks.class_ids[a] != seen.class_ids[b]) & (expected.frames[a] >= 0)
    return Pairs(a, b, savings).take(is_close.nonzero()[0])


def best_of(pairs: Pairs, owners: Indices) -> Pairs:
    return pairs.take(best_pairs(*pairs, owners).nonzero()[0])


def best_pairs(a: Indices, b: Indices, savings: Floats, streams: Indices) -> Flags:
    """Which of the possible pairs to make, where no `a` or `b` may be in two.

    `streams` is indexed by `a`. A pair that saves more than all its rivals together is in every best choice,
    so only the rest need a solver.
    """
    is_chosen: Flags = 3 * savings > np.bincount(a, savings)[a] + np.bincount(b, savings)[b]
    if np.count_nonzero(is_chosen) < len(a):
        rest = (np.bincount(a, is_chosen)[a] + np.bincount(b, is_chosen)[b] == 0).nonzero()[0]
        if len(rest):
            is_chosen[rest[_solved(a[rest], b[rest], savings[rest], streams)]] = True
    return is_chosen


def _solved(a: Indices, b: Indices, savings: Floats, streams: Indices) -> list[int]:
    """The places of the best pairs. Each stream has a square table, in which other pairs save nothing."""
    from lap import lapjv

    tables = collections.defaultdict[int, _Table](lambda: ({}, {}, []))
    pairs = zip(streams[a].tolist(), a.tolist(), b.tolist(), savings.tolist(), strict=True)
    for place, (stream, track, sighting, saving) in enumerate(pairs):
        rows, columns, cells = tables[stream]
        cells.append(
            (rows.setdefault(track, len(rows)), columns.setdefault(sighting, len(columns)), saving, place)
        )
    chosen = []
    for rows, columns, cells in tables.values():
        side = max(len(rows), len(columns))
        costs = np.zeros((side, side))
        for row, column, saving, _ in cells:
            costs[row, column] = -saving
        partners = lapjv(costs, return_cost=False)[0].tolist()
        chosen += [place for row, column, _, place in cells if partners[row] == column]
    return chosen
