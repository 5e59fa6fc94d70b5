"""A batch's boxes, by frame and then from left to right, so that a crowd costs no test of every pair."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from headrace.stages.pictures.overlap import Flags, Floats, Indices, has_area
from headrace.stages.results.boxes import Boxes
from headrace.stages.tracking.tracks import measured

_FRAME = 2.0**32  # pixels that a frame takes up among the keys
_LEFT_AND_RIGHT = np.array([[-1.0], [1.0]])


class Sightings(NamedTuple):
    """Only boxes that have an area."""

    keys: Floats
    frames: Indices
    indices: Indices  # among the batch's boxes
    boxes: Floats  # as `measured` gives them
    class_ids: Indices
    is_weak: Flags

    @classmethod
    def of(cls, boxes: Boxes, frames: Indices) -> Self:
        """`frames` has a new number for each owner."""
        usable = has_area(boxes.xyxy).nonzero()[0]
        measures, frames = measured(boxes.xyxy.take(usable, 0)), frames[boxes.owners[usable]]
        keys = _keys(frames, measures[0])
        order = keys.argsort(kind="stable")
        usable, measures = usable[order], measures.take(order, 1)
        return cls(
            keys[order], frames[order], usable, measures, boxes.class_ids[usable], boxes.is_weak[usable]
        )

    def in_frames(self, frames: Sequence[int]) -> "Sightings":
        """They are in rising order."""
        own: slice | Flags = slice(*self.frames.searchsorted((frames[0], frames[-1] + 1)).tolist())
        if frames[-1] - frames[0] >= len(frames):
            is_wanted = np.zeros(frames[-1] + 2, bool)
            is_wanted[frames] = True
            own = is_wanted.take(self.frames, mode="clip")
        return Sightings._make([each[..., own] for each in self])

    def around(self, frames: Floats, centres: Floats, reach: Floats) -> tuple[Indices, Indices]:
        """The indices of each centre and each box of its frame that lies within its reach along x and y."""
        starts, stops = self.keys.searchsorted(_keys(frames, centres[0] + (reach[0] + 1) * _LEFT_AND_RIGHT))
        counts = stops - starts
        a = np.arange(len(counts)).repeat(counts)
        b = np.arange(len(a)) + (stops - counts.cumsum())[a]
        near = (np.abs(self.boxes[1][b] - centres[1][a]) < reach[1][a]).nonzero()[0]
        return a[near], b[near]


def _keys(frames: Floats | Indices, x: Floats) -> Floats:
    """Whole numbers, so that a frame's place in its batch cannot change how they round."""
    keys: Floats = frames * _FRAME + np.floor(np.minimum(np.maximum(x, -_FRAME / 4), _FRAME / 4))
    return keys
