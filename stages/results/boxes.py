"""The boxes of a whole batch, as arrays. They become objects only when someone reads them."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from headrace.stages.pictures.overlap import Flags, Floats, Indices
from headrace.stages.results.values import Box

NO_TRACK = 0

Details = Mapping[str, Any]  # further fields of a Detection
Row = tuple[str, int, float, Box, int | None, Details | None]  # label, class id, score, box and track id


@attrs.frozen(eq=False)
class Boxes:
    """In order of their owners, which are the rows of a batch, and best first within each."""

    owners: Indices
    xyxy: Floats  # in frame pixels
    scores: Floats
    class_ids: Indices
    labels: Mapping[int, str]  # by class id
    is_weak: Flags  # below the user's threshold, and there for the tracker alone
    details: Sequence[Details | None] | None = None
    track_ids: Indices | None = None

    def spans(self, owners: int) -> list["Span"]:
        """The boxes that are reported, for each of so many owners."""
        starts = self.owners.searchsorted(np.arange(owners))
        stops = starts + np.bincount(self.owners[~self.is_weak], minlength=owners)
        return list(map(Span, itertools.repeat(self), starts.tolist(), stops.tolist()))

    @functools.cached_property
    def rows(self) -> list[Row]:
        class_ids, nothing = self.class_ids.tolist(), [None] * len(self.owners)
        return list(
            zip(
                map(self.labels.__getitem__, class_ids),
                class_ids,
                self.scores.tolist(),
                zip(*self.xyxy.T.tolist(), strict=True),
                nothing if self.track_ids is None else [each or None for each in self.track_ids.tolist()],
                self.details or nothing,
                strict=True,
            )
        )


@attrs.define(eq=False)
class Span:
    """Some neighbouring rows of a batch's boxes."""

    boxes: Boxes
    start: int
    stop: int

    def __iter__(self) -> Iterator[Row]:
        return iter(self.boxes.rows[self.start : self.stop] if self.start < self.stop else ())

    def __reduce__(self) -> tuple[type, tuple[list[Row]]]:
        """A pickle leaves the rest of the batch behind."""
        return list, (list(self),)
