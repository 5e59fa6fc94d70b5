"""What a stream's objects look like, as unit vectors, and how far apart two of one object may be."""

import collections
import statistics
from collections.abc import Iterable

import attrs
import numpy as np

from headrace.stages.pictures.overlap import Floats

_EMBEDDINGS_REMEMBERED, _CHANGES_REMEMBERED = 10, 32
_LEAST_LIMIT = 0.01
_CHANGES = 2.0  # so many times the usual change of an object is still the same one
_NEAR, _FAR = 0.25, 0.4  # shares of the distance from an object to the whole picture


def distance(first: Floats, second: Floats) -> float:
    return max(1 - float(first @ second), 1e-6)


@attrs.define(eq=False)
class Look:
    mean: Floats
    first: float  # by the stream's clock, as `latest`
    latest: float
    count: int = 1
    away: float = 0.0  # the seconds for which it has had no box, or only weak ones


class Looks:
    """Models differ tenfold in their distances, so the limit is measured on the stream itself."""

    def __init__(self) -> None:
        self.by_id: dict[int, Look] = {}
        self.limit = _LEAST_LIMIT
        self.backdrop: Floats | None = None  # the embedding of a whole frame
        self._changes: collections.deque[float] = collections.deque(maxlen=_CHANGES_REMEMBERED)
        self._contrasts: collections.deque[float] = collections.deque(maxlen=_CHANGES_REMEMBERED)

    def add(self, id: int, embedding: Floats, now: float) -> None:
        if (look := self.by_id.get(id)) is None:
            self.by_id[id] = Look(embedding, now, now)
        else:
            self._changes.append(distance(look.mean, embedding))
            mean = look.mean * min(look.count, _EMBEDDINGS_REMEMBERED) + embedding
            look.mean, look.latest, look.count = mean / (np.linalg.norm(mean) or 1), now, look.count + 1
        if self.backdrop is not None:
            self._contrasts.append(distance(self.backdrop, embedding))
        # The lower quartile, as an object changes far more while it comes into view than afterwards.
        change = sorted(self._changes)[len(self._changes) // 4] if self._changes else 0
        contrast = statistics.median(self._contrasts or [0])
        self.limit = max(min(_CHANGES * change, max(_FAR * contrast, change)), _NEAR * contrast, _LEAST_LIMIT)

    def forget(self, ids: Iterable[int]) -> None:
        for id in ids:
            self.by_id.pop(id, None)
        if not self.by_id:
            self.backdrop = None  # the light may have changed before the next object comes
