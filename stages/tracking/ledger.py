"""The tracks of a step's streams side by side in one table, which is large and so is seldom copied."""

import itertools
import operator
from collections.abc import Sequence

import numpy as np

from headrace.stages.pictures.overlap import Floats, Indices
from headrace.stages.tracking.stream import StreamTracks
from headrace.stages.tracking.tracks import NO_TRACKS, Tracks


class Ledger:
    """Each stream's own table is a view of this one, until it is gathered beside other streams."""

    def __init__(self) -> None:
        self.tracks = Tracks(NO_TRACKS)
        self.owners: Indices = np.empty(0, np.intp)  # each track's stream, in rising order
        self._parts: list[Floats] = []

    def gather(self, streams: Sequence[StreamTracks]) -> None:
        parts = [each.table for each in streams]
        if len(parts) != len(self._parts) or not all(map(operator.is_, parts, self._parts)):
            owners = np.arange(len(streams)).repeat([each.shape[1] for each in parts])
            self._share_out(streams, np.concatenate(parts, 1), owners)

    def keep(self, streams: Sequence[StreamTracks], kept: Indices) -> None:
        self._share_out(streams, self.tracks.table.take(kept, 1), self.owners[kept])

    def add(self, streams: Sequence[StreamTracks], kept: Indices, born: Floats, parents: Indices) -> None:
        """The newcomers are in order of their `parents`, and come after the tracks that those have kept."""
        owners = np.concatenate([self.owners[kept], parents])
        order = owners.argsort(kind="stable")
        columns = np.concatenate([kept, np.zeros(len(parents), np.intp)])[order]  # any will do for a newcomer
        table = (self.tracks.table if len(kept) else born).take(columns, 1)
        table[:, (order >= len(kept)).nonzero()[0]] = born
        self._share_out(streams, table, owners[order])

    def _share_out(self, streams: Sequence[StreamTracks], table: Floats, owners: Indices) -> None:
        self.tracks, self.owners = Tracks(table), owners
        bounds = itertools.pairwise(owners.searchsorted(np.arange(len(streams) + 1)).tolist())
        self._parts = [table[:, start:stop] for start, stop in bounds]
        for stream, part in zip(streams, self._parts, strict=True):
            stream.table = part
