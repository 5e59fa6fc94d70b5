"""Pairs the tracks of many streams with their detections, at the least total cost within each stream."""

from typing import NamedTuple

import numpy as np

from headrace.stages.pictures.overlap import Flags, Floats, Indices, ious, touching
from headrace.stages.results.boxes import NO_TRACK
from headrace.stages.tracking.tracks import Tracks

_LEAST_IOU, _LEAST_IOU_WHEN_WEAK, _LEAST_IOU_WHEN_NEW = 0.2, 0.5, 0.3  # ByteTrack's
# Detectors waver between classes such as car and truck, but a person must not take a bicycle's id.
_OVERLAP_ACROSS_CLASSES = 0.6
_CLASS_CHANGE_COST = 0.2
_NO_MATCH_COST = 1.0


class Sightings(NamedTuple):
    """Boxes that have an area, in order of their streams."""

    streams: Indices
    xyxy: Floats
    class_ids: Indices
    is_weak: Flags


class Matching:
    """`tracks[i]` goes with `sightings[i]`, the surest kind of match first."""

    def __init__(self, tracks: Tracks, streams: Indices, was_just_seen: Flags, sightings: Sightings) -> None:
        """`streams` has the stream of each track."""
        self._tracks, self._streams, self._sightings = tracks, streams, sightings
        self.tracks = self.sightings = np.empty(0, np.intp)
        self.is_unseen, self.is_free = np.ones(len(streams), bool), np.ones(len(sightings.streams), bool)
        if len(streams) and len(sightings.streams):
            self._match_by_overlap(was_just_seen)
            self._match_by_distance()

    def _match_by_overlap(self, was_just_seen: Flags) -> None:
        tracks, seen, expected = self._tracks, self._sightings, self._tracks.boxes()
        a, b = touching(expected, self._streams, seen.xyxy, seen.streams)
        overlaps = ious(expected, a, seen.xyxy, b)
        is_other_class = tracks.class_ids[a] != seen.class_ids[b]
        costs = 1 - overlaps + _CLASS_CHANGE_COST * is_other_class
        overlaps[is_other_class & (overlaps < _OVERLAP_ACROSS_CLASSES)] = 0
        is_confirmed, is_strong = tracks.ids[a] != NO_TRACK, ~seen.is_weak[b]
        for is_possible in (
            is_confirmed & is_strong & (overlaps >= _LEAST_IOU),
            is_confirmed & ~is_strong & was_just_seen[a] & (overlaps >= _LEAST_IOU_WHEN_WEAK),
            ~is_confirmed & is_strong & (overlaps >= _LEAST_IOU_WHEN_NEW),
        ):
            self._match(a, b, costs, is_possible & self.is_unseen[a] & self.is_free[b])

    def _match_by_distance(self) -> None:
        """After dropped frames, an object may no longer overlap its expected place."""
        seen = self._sightings
        unseen, free = self.is_unseen.nonzero()[0], (self.is_free & ~seen.is_weak).nonzero()[0]
        if len(unseen) and len(free):
            areas = self._tracks.take(unseen).search_areas()
            a, b = touching(areas, self._streams[unseen], seen.xyxy[free], seen.streams[free])
            a, b = unseen[a], free[b]
            costs = self._tracks.take(a).surprises(seen.xyxy[b])
            self._match(a, b, costs, (self._tracks.class_ids[a] == seen.class_ids[b]) & (costs < np.inf))

    def _match(self, a: Indices, b: Indices, costs: Floats, is_possible: Flags) -> None:
        if len(possible := is_possible.nonzero()[0]):
            a, b = a[possible], b[possible]
            chosen = best_pairs(a, b, costs[possible], self._streams)
            a, b = a[chosen], b[chosen]
            self.is_unseen[a] = self.is_free[b] = False
            self.tracks, self.sightings = (
                np.concatenate([self.tracks, a]),
                np.concatenate([self.sightings, b]),
            )


def best_pairs(a: Indices, b: Indices, costs: Floats, streams: Indices) -> Flags:
    """Which of the possible pairs to make, where no `a` or `b` may be in two.

    Both are numbered stream by stream, and `streams` is indexed by `a`. A pair that saves more than all its
    rivals together is in every best choice, so only the rest need a solver.
    """
    savings = _NO_MATCH_COST - costs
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
