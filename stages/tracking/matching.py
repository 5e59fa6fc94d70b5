"""Pairs tracks with detections at the least total cost."""

import bisect
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from headrace.stages.results.result import Detection
from headrace.stages.results.values import Box
from headrace.stages.tracking.track import Track

# Detectors waver between classes such as car and truck, but a person must not take a bicycle's id.
_OVERLAP_ACROSS_CLASSES = 0.6
_CLASS_CHANGE_COST = 0.2
_NO_MATCH_COST = 1.0

Costs = Mapping[tuple[Track, int], float]  # from 0 to 1, for each possible pair


class Boxes:
    """Detections by index, in order of x so that a crowd does not cost a test for every pair."""

    def __init__(self, detections: Sequence[Detection]) -> None:
        self.detections = detections
        boxes = [(*each.box, index) for index, each in enumerate(detections)]
        self._boxes = sorted(
            box for box in boxes if 0 < box[2] - box[0] < np.inf and 0 < box[3] - box[1] < np.inf
        )
        self._lefts = [box[0] for box in self._boxes]
        self._widest = max((box[2] - box[0] for box in self._boxes), default=0.0)
        self.free = {box[4] for box in self._boxes}

    def overlap_costs(self, tracks: Sequence[Track], least_iou: float) -> Costs:
        costs = {}
        for track in tracks:
            left, top, right, bottom = track.box
            for x1, y1, x2, y2, index in self._touching(track.box):
                shared = (min(x2, right) - max(x1, left)) * (min(y2, bottom) - max(y1, top))
                iou = shared / ((x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - shared)
                if self.detections[index].class_id == track.class_id:
                    if iou >= least_iou:
                        costs[track, index] = 1 - iou
                elif iou >= _OVERLAP_ACROSS_CLASSES:
                    costs[track, index] = 1 - iou + _CLASS_CHANGE_COST
        return costs

    def distance_costs(self, tracks: Sequence[Track]) -> Costs:
        return {
            (track, index): cost
            for track in tracks
            for *_, index in self._touching(track.search_area)
            if self.detections[index].class_id == track.class_id
            and (cost := track.surprise(self.detections[index].box)) is not None
        }

    def _touching(self, area: Box) -> Iterator[tuple[float, float, float, float, int]]:
        left, top, right, bottom = area
        start, stop = bisect.bisect(self._lefts, left - self._widest), bisect.bisect_left(self._lefts, right)
        for box in self._boxes[start:stop]:
            if box[1] < bottom and top < box[3] and left < box[2] and box[4] in self.free:
                yield box


def best_pairs(costs: Costs) -> list[tuple[Track, int]]:
    tracks = {track: None for track, _ in costs}
    indices = {index: None for _, index in costs}
    if len(tracks) == len(indices) == len(costs):  # no rivals, as in most frames
        return list(costs)
    import lap

    rows, columns = ({key: place for place, key in enumerate(keys)} for keys in (tracks, indices))
    matrix = np.full((len(rows), len(columns)), 2 * _NO_MATCH_COST)
    for (track, index), cost in costs.items():
        matrix[rows[track], columns[index]] = cost
    chosen, _ = lap.lapjv(matrix, extend_cost=True, cost_limit=_NO_MATCH_COST, return_cost=False)
    by_column = list(indices)
    return [(track, by_column[column]) for track, column in zip(tracks, chosen, strict=True) if column >= 0]
