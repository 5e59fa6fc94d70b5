"""A batch's boxes by frame, by class and from left to right, so that a crowd costs no test of every pair."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from headrace.stages.pictures.overlap import Flags, Floats, Indices, has_area
from headrace.stages.results.boxes import Boxes
from headrace.stages.tracking.tracks import measured

_PIXELS, _CLASSES = 2.0**18, 2**20  # that a class takes up among the keys, and a frame
_LEFT_AND_RIGHT = np.array([[-1.0], [1.0]])


class Sightings(NamedTuple):
    """Only boxes that have an area."""

    keys: Floats
    frames: Indices
    indices: Indices  # among the batch's boxes
    boxes: Floats  # as `measured` gives them
    class_ids: Floats
    is_weak: Flags

    @classmethod
    def of(cls, boxes: Boxes, frames: Indices) -> Self:
        """`frames` has a new number for each owner."""
        corners = boxes.xyxy.T.copy()
        usable = has_area(corners.T).nonzero()[0]  # far quicker with each column in one piece
        measures, frames = measured(corners.take(usable, 1)), frames[boxes.owners[usable]]
        class_ids = (boxes.class_ids[usable] & (_CLASSES - 1)).astype(float)
        keys = _keys(frames, class_ids, measures[0])
        order = keys.argsort(kind="stable")
        usable, measures = usable[order], measures.take(order, 1)
        return cls(keys[order], frames[order], usable, measures, class_ids[order], boxes.is_weak[usable])

    def in_frames(self, frames: Sequence[int]) -> "Sightings":
        """They are in rising order."""
        own: slice | Flags = slice(*self.frames.searchsorted((frames[0], frames[-1] + 1)).tolist())
        if frames[-1] - frames[0] >= len(frames):
            is_wanted = np.zeros(frames[-1] + 2, bool)
            is_wanted[frames] = True
            own = is_wanted.take(self.frames, mode="clip")
        return Sightings._make([each[..., own] for each in self])

    def around(
        self, frames: Floats, class_ids: Floats, centres: Floats, reach: Floats
    ) -> tuple[Indices, Indices]:
        """The indices of each centre and each box of its frame and class within its reach along x and y."""
        ends = _keys(frames, class_ids, centres[0] + (reach[0] + 1) * _LEFT_AND_RIGHT)
        a, b = spread_out(self.keys.searchsorted(ends))
        near = (np.abs(self.boxes[1][b] - centres[1][a]) < reach[1][a]).nonzero()[0]
        return a[near], b[near]


def spread_out(ranges: Indices) -> tuple[Indices, Indices]:
    """For a row of starts and one of stops: the place of each range beside every number in it."""
    counts = ranges[1] - ranges[0]
    places = np.arange(len(counts)).repeat(counts)
    return places, np.arange(len(places)) + (ranges[1] - counts.cumsum())[places]


def _keys(frames: Floats | Indices, class_ids: Floats, x: Floats) -> Floats:
    """Whole numbers, so that a frame's place in its batch cannot change how they round."""
    pixels = np.floor(np.minimum(np.maximum(x, -_PIXELS / 4), _PIXELS / 4))
    keys: Floats = (frames * float(_CLASSES) + class_ids) * _PIXELS + pixels
    return keys
