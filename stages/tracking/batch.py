"""Tracks all the streams of a batch at once. A stream's tracks do not depend on its neighbours."""

import itertools
from collections.abc import Hashable, Sequence

import attrs
import numpy as np

from headrace.stages.pictures.overlap import Flags, Indices, has_area
from headrace.stages.pictures.transform import Size
from headrace.stages.results.boxes import NO_TRACK, Boxes
from headrace.stages.tracking.matching import Matching, Sightings
from headrace.stages.tracking.settings import Tracker
from headrace.stages.tracking.stream import StreamTracks, is_overdue
from headrace.stages.tracking.tracks import Tracks

Moment = tuple[Hashable, float, Size, int]  # of a frame: its stream, time, size and generation

_NONE = np.empty(0, np.intp)
_NO_BOXES = Boxes(_NONE, np.empty((0, 4)), np.empty(0), _NONE, {}, np.empty(0, bool))


class BatchTracker:
    def __init__(self, settings: Tracker) -> None:
        self._lost_seconds = settings.lost_seconds
        self._streams: dict[Hashable, StreamTracks] = {}

    def update(
        self, moments: Sequence[Moment | None], boxes: Boxes | None
    ) -> tuple[Boxes, list[tuple[int, ...]]]:
        """The boxes with their ids, and the tracks that ended at each frame. None is a frame to pass over.

        A stream's frames are in order. Its first frame is tracked with every other stream's first, and so on.
        """
        boxes = boxes or _NO_BOXES
        ids = np.full(len(boxes.owners), NO_TRACK)
        ended: list[tuple[int, ...]] = [()] * len(moments)
        usable = has_area(boxes.xyxy).nonzero()[0]
        owners = boxes.owners[usable]
        has_strong = np.bincount(owners, ~boxes.is_weak[usable], len(moments)).tolist()
        for frames in self._rounds(moments):
            busy, places = list[StreamTracks](), np.full(len(moments), -1)
            for frame, stream, (_, time, size, generation) in frames:
                stream.turn_to(time, size, generation)
                if has_strong[frame] or stream.table.size:  # most frames of most cameras have neither
                    places[frame] = len(busy)
                    busy.append(stream)
            if busy:
                own = usable[places[owners] >= 0]
                streams = places[boxes.owners[own]]
                seen = Sightings(streams, boxes.xyxy.take(own, 0), boxes.class_ids[own], boxes.is_weak[own])
                ids[own] = _step(busy, seen, self._lost_seconds)
            for frame, stream, _ in frames:
                if stream.ended:
                    ended[frame] = stream.take_ended()
        return attrs.evolve(boxes, track_ids=ids), ended

    def forget(self, stream: Hashable) -> None:
        self._streams.pop(stream, None)

    def _rounds(self, moments: Sequence[Moment | None]) -> list[list[tuple[int, StreamTracks, Moment]]]:
        rounds: list[list[tuple[int, StreamTracks, Moment]]] = []
        counts: dict[StreamTracks, int] = {}
        for frame, moment in enumerate(moments):
            if moment is not None:
                if (stream := self._streams.get(moment[0])) is None:
                    stream = self._streams[moment[0]] = StreamTracks(self._lost_seconds)
                counts[stream] = count = counts.get(stream, -1) + 1
                if count == len(rounds):
                    rounds.append([])
                rounds[count].append((frame, stream, moment))
        return rounds


def _step(streams: Sequence[StreamTracks], seen: Sightings, lost_seconds: float) -> Indices:
    """One frame of each stream. Returns the id of each sighting."""
    tracks = Tracks(np.concatenate([each.table for each in streams], 1))
    owners = np.arange(len(streams)).repeat([each.table.shape[1] for each in streams])
    clocks = np.array([(each.clock, each.previous_clock, each.step) for each in streams]).T
    now, before, _ = clocks.take(owners, 1)
    # What was there in the last frame is not missing just because frames are far apart.
    if (is_lost := (tracks.last_seen < before) & is_overdue(tracks, now, lost_seconds)).any():
        tracks, owners = _without(is_lost, tracks, owners, streams)
    now, before, steps = clocks.take(owners, 1)
    tracks.advance(steps)

    matching = Matching(tracks, owners, tracks.last_seen == before, seen)
    a, b, ids = matching.tracks, matching.sightings, np.full(len(seen.streams), NO_TRACK)
    for index in a[tracks.ids[a] == NO_TRACK].tolist():  # a second sighting confirms a track
        stream = streams[owners[index]]
        tracks.ids[index] = stream.last_id = stream.last_id + 1
    found = tracks.take(a)
    found.observe(seen.xyxy.take(b, 0), seen.class_ids[b], now[a])
    tracks.table[:, a], ids[b] = found.table, found.ids

    if (is_lost := (tracks.ids == NO_TRACK) | is_overdue(tracks, now, lost_seconds)).any():
        tracks, owners = _without(is_lost, tracks, owners, streams)
    table = tracks.table
    if len(new := (matching.is_free & ~seen.is_weak).nonzero()[0]):
        born = Tracks.first_seen(seen.xyxy[new], seen.class_ids[new], clocks[0][seen.streams[new]])
        owners = np.concatenate([owners, seen.streams[new]])
        order = owners.argsort(kind="stable")
        table, owners = np.concatenate([table, born.table], 1).take(order, 1), owners[order]
    bounds = itertools.pairwise(owners.searchsorted(np.arange(len(streams) + 1)).tolist())
    for stream, (start, stop) in zip(streams, bounds, strict=True):
        stream.table = table[:, start:stop]
    return ids


def _without(
    is_lost: Flags, tracks: Tracks, owners: Indices, streams: Sequence[StreamTracks]
) -> tuple[Tracks, Indices]:
    for owner, id in zip(owners[is_lost].tolist(), tracks.ids[is_lost].tolist(), strict=True):
        if id != NO_TRACK:
            streams[owner].ended.append(int(id))
    kept = (~is_lost).nonzero()[0]
    return tracks.take(kept), owners[kept]
