"""Hides the objects of some classes in a stream's pictures."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from headrace.stages.results.drawing import with_nested
from headrace.stages.results.result import Result
from headrace.stages.results.values import Box

_LINGER_SECONDS = 0.5  # a detector misses a frame now and then, and one clear frame gives a face away
_MARGIN = 0.1  # of a box's longer side
_CELLS = 5  # along the longer side: all that is left of what the box held


class Blur:
    def __init__(self, classes: tuple[str | int, ...] | None) -> None:
        """None stands for every class."""
        self._classes = classes
        self._recent: dict[Box, float] = {}  # with when each was last seen
        self._previous_time = -math.inf
        self.met: set[str | int] = set()  # labels and class ids

    def apply(self, result: Result, picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
        # However few frames there are, the last one's boxes count.
        since = min(result.time - _LINGER_SECONDS, self._previous_time)
        recent = {box: time for box, time in self._recent.items() if since <= time <= result.time}
        for detection, _ in with_nested(result.detections):
            names: set[str | int] = {detection.label, detection.class_id, str(detection.class_id)}
            self.met |= names
            is_chosen = self._classes is None or not names.isdisjoint(self._classes)
            if is_chosen and all(map(math.isfinite, detection.box)):
                recent[detection.box] = result.time
        self._recent, self._previous_time = recent, result.time
        image = Image.fromarray(picture)
        hidden = np.zeros(picture.shape[:2], bool)
        for box in sorted(recent, key=recent.__getitem__, reverse=True):
            x1, y1, x2, y2 = _area(box, image.size, 0)
            if not hidden[y1:y2, x1:x2].all():  # most old boxes lie within the margin of a new one
                x1, y1, x2, y2 = area = _area(box, image.size, _MARGIN)
                hidden[y1:y2, x1:x2] = True
                size, longer = (x2 - x1, y2 - y1), max(x2 - x1, y2 - y1)
                cells = math.ceil(_CELLS * size[0] / longer), math.ceil(_CELLS * size[1] / longer)
                coarse = image.resize(cells, Image.Resampling.BOX, area)
                image.paste(coarse.resize(size, Image.Resampling.BILINEAR), area)
        return np.asarray(image)


def _area(box: Box, size: tuple[int, int], margin: float) -> tuple[int, int, int, int]:
    x1, y1, x2, y2 = box
    pad = margin * max(x2 - x1, y2 - y1, 0)
    edges = math.floor(x1 - pad), math.floor(y1 - pad), math.ceil(x2 + pad), math.ceil(y2 + pad)
    left, top, right, bottom = (min(max(edge, 0), side) for edge, side in zip(edges, size * 2, strict=True))
    return left, top, right, bottom
