"""The boxes of a whole batch, as arrays. They become objects only when someone reads them."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from headrace.stages.pictures.overlap import Flags, Floats, Indices, ranks
from headrace.stages.results.values import Box

NO_TRACK = 0
_MOST_ROWS_KEPT = 1024  # more would live long enough to set off full garbage collections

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
    own_ids: Indices | None = None  # each model's own class ids, where `class_ids` serve several models

    def take(self, chosen: Indices) -> "Boxes":
        """Of boxes that have not been tracked yet."""
        return Boxes(
            self.owners[chosen],
            self.xyxy[chosen],
            self.scores[chosen],
            self.class_ids[chosen],
            self.labels,
            self.is_weak[chosen],
            self.details and [self.details[each] for each in chosen.tolist()],
            own_ids=None if self.own_ids is None else self.own_ids[chosen],
        )

    def spans(self, owners: int, *, with_weak: bool = False) -> list["Span"]:
        """The boxes that are reported, for each of so many owners."""
        starts = self.owners.searchsorted(np.arange(owners))
        stops = starts + np.bincount(
            self.owners if with_weak else self.owners[~self.is_weak], minlength=owners
        )
        return list(map(Span, itertools.repeat(self), starts.tolist(), stops.tolist()))

    def rows(self, own: slice) -> Iterator[Row]:
        return iter(self._all_rows[own]) if len(self.scores) <= _MOST_ROWS_KEPT else self._new_rows(own)

    @functools.cached_property
    def _all_rows(self) -> list[Row]:
        return list(self._new_rows(slice(None)))

    def _new_rows(self, own: slice) -> Iterator[Row]:
        class_ids, nothing = self.class_ids[own].tolist(), itertools.repeat(None)
        return zip(
            map(self.labels.__getitem__, class_ids),
            class_ids if self.own_ids is None else self.own_ids[own].tolist(),
            self.scores[own].tolist(),
            zip(*self.xyxy[own].T.tolist(), strict=True),
            nothing if self.track_ids is None else [each or None for each in self.track_ids[own].tolist()],
            self.details[own] if self.details else nothing,
            strict=False,
        )


@attrs.define(eq=False)
class Span:
    """Some neighbouring rows of a batch's boxes."""

    boxes: Boxes
    start: int
    stop: int

    def __iter__(self) -> Iterator[Row]:
        return self.boxes.rows(slice(self.start, self.stop)) if self.start < self.stop else iter(())

    def __reduce__(self) -> tuple[type, tuple[list[Row]]]:
        """A pickle leaves the rest of the batch behind."""
        return list, (list(self),)


_NONE = np.empty(0, np.intp)
NO_BOXES = Boxes(_NONE, np.empty((0, 4)), np.empty(0), _NONE, {}, np.empty(0, bool))


def joined(spans: Sequence[Span]) -> Boxes:
    """One table of boxes that have not been tracked yet, with each span as an owner."""
    tables = list(dict.fromkeys(span.boxes for span in spans if span.start < span.stop))
    if not tables:
        return NO_BOXES
    lengths = [len(each.owners) for each in tables]
    offsets = dict(zip(tables, itertools.accumulate(lengths, initial=0), strict=False))
    details = [row for each in tables for row in each.details or [None] * len(each.owners)]
    together = Boxes(
        np.zeros(sum(lengths), np.intp),
        np.concatenate([each.xyxy for each in tables]),
        np.concatenate([each.scores for each in tables]),
        np.concatenate([each.class_ids for each in tables]),
        {number: label for each in tables for number, label in each.labels.items()},
        np.concatenate([each.is_weak for each in tables]),
        details if any(details) else None,
        own_ids=np.concatenate([each.class_ids if each.own_ids is None else each.own_ids for each in tables]),
    )
    starts, counts = np.array([(offsets.get(s.boxes, 0) + s.start, s.stop - s.start) for s in spans]).T
    owners = np.arange(len(spans)).repeat(counts)
    return attrs.evolve(together.take(starts[owners] + ranks(owners)), owners=owners)
