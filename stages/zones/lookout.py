"""Follows one stream's tracks through its zones and over its lines.

Few tracks are near an edge, so each remembers how far it may move before anything can happen, and costs
little until then.
"""

import cmath
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from headrace.pipeline.events import Event
from headrace.stages.zones.places import Anchor, Place, Zone, in_pixels
from headrace.stages.zones.posts import LinePost, Notes, Track, ZonePost
from headrace.stages.zones.shapes import Outline
from headrace.stages.zones.tally import Tally, counted

Box = tuple[float, float, float, float]
Row = tuple[str, int, float, Box, int | None, Any]  # label, class id, score, box and track id

# A box that the frame cuts off ends on its border, as may a zone. This keeps the one inside the other.
_INSET = 1.5  # pixels
_FARTHEST_FIRST_STEP = 5.0  # in sizes of the box


class Lookout:
    def __init__(self, places: Sequence[Place], patience: float = math.inf) -> None:
        """A track that has been missing for `patience` seconds ends, even if no frame says so."""
        self._notes, self._patience = Notes(), patience
        self._patrols = [
            _Patrol([each for each in places if each.anchor == anchor], anchor, self._notes)
            for anchor in dict.fromkeys(each.anchor for each in places)
        ]
        self.tally = Tally.empty(places)

    @property
    def frames_without_tracks(self) -> float:
        """But with boxes. It is infinite once there has been a track."""
        return self._patrols[0].frames_without_tracks

    def look(
        self, time: float, size: tuple[int, int], rows: Iterable[Row], ended: Iterable[int] = ()
    ) -> list[Event]:
        """Go on to the next frame, and give the events that it makes certain."""
        for patrol in self._patrols:
            for id in ended:
                patrol.end(id)
            missing = patrol.look(time, size, rows, self._patience)
        return self._report(missing)

    def break_off(self) -> list[Event]:
        """The next frame does not follow on from the last."""
        for patrol in self._patrols:
            patrol.break_off()
        return self._report({})

    def _report(self, missing: dict[int, float]) -> list[Event]:
        notes, tally = self._notes, self.tally
        if not notes.has_changed and missing == tally.missing:
            return []
        events, notes.events, notes.has_changed = notes.events, [], False
        events.sort(key=operator.attrgetter("time"))
        counts = counted(tally.counts, events) if events else tally.counts
        self.tally = Tally(tally.places, counts, notes.unfinished.copy(), missing)
        return events


class _Patrol:
    """For the places that go by the same point of a box."""

    def __init__(self, places: Sequence[Place], anchor: Anchor, notes: Notes) -> None:
        self._places, self._notes, self._by_bottom = places, notes, anchor == "bottom"
        self._size, self._time = (0, 0), 0.0
        self._outlines: dict[str, Outline] = {}
        self._tracks: dict[int, Track] = {}
        self._nameless: list[Row] = []  # the last frame's boxes without a track
        self.frames_without_tracks = 0.0

    def look(
        self, time: float, size: tuple[int, int], rows: Iterable[Row], patience: float
    ) -> dict[int, float]:
        """Returns when each track that the frame lacks was last seen."""
        if size != self._size:
            self._resize(size)
        tracks, nameless, seen, by_bottom = self._tracks, [], 0, self._by_bottom
        for row in rows:
            label, class_id, _, (x1, y1, x2, y2), id, _ = row
            if id is None:
                nameless.append(row)
                continue
            point = (x1 + x2) * 0.5 + (y2 * 1j if by_bottom else (y1 + y2) * 0.5j)
            track = tracks.get(id)
            if track is None or not abs(point - track.centre) < track.clearance or label != track.label:
                if not cmath.isfinite(point):
                    continue
                track = track or self._begin(id, row, point, time)
                longer_side = x2 - x1 if x2 - x1 > y2 - y1 else y2 - y1
                if label != track.label:
                    self._post(track, label, class_id, longer_side)
                self._move(track, point, time, longer_side)
            track.point, track.time = point, time
            seen += 1
        self._nameless, self._time = nameless, time
        self.frames_without_tracks += bool(nameless)
        if seen == len(tracks):
            return {}
        for id in [id for id, track in tracks.items() if time - track.time > patience]:
            self.end(id)
        return {id: track.time for id, track in tracks.items() if track.time != time}

    def end(self, id: int) -> None:
        if (track := self._tracks.pop(id, None)) is not None:
            for post in track.posts:
                post.end(track)

    def break_off(self) -> None:
        for id in list(self._tracks):
            self.end(id)
        self._nameless = []

    def _resize(self, size: tuple[int, int]) -> None:
        for place in self._places:
            points = [complex(x, y) for x, y in in_pixels(place, size)]
            self._outlines[place.name] = Outline([*points, points[0]] if isinstance(place, Zone) else points)
        across, down = (new / max(old, 1) for new, old in zip(size, self._size, strict=True))
        for track in self._tracks.values():
            track.point, track.clearance = complex(track.point.real * across, track.point.imag * down), 0.0
            for post in track.posts:
                post.outline, post.clearance = self._outlines[post.place.name], 0.0
        self._size, self._nameless = size, []

    def _begin(self, id: int, row: Row, point: complex, time: float) -> Track:
        """An id comes at the second sighting. The first was the nearest box of the last frame without one."""
        label, _, _, box, _, _ = row
        reach = _FARTHEST_FIRST_STEP * max(box[2] - box[0], box[3] - box[1])
        if near := [each for each in self._nameless if each[0] == label and math.dist(each[3], box) < reach]:
            self._nameless.remove(first := min(near, key=lambda each: math.dist(each[3], box)))
            x1, y1, x2, y2 = first[3]
            point, time = complex((x1 + x2) / 2, y2 if self._by_bottom else (y1 + y2) / 2), self._time
        self._tracks[id], self.frames_without_tracks = Track(id, point, time), math.inf
        return self._tracks[id]

    def _post(self, track: Track, label: str, class_id: int, size: float) -> None:
        """A detector may waver between classes, so a track that has once suited a place stays with it."""
        track.label, names = label, {label, class_id, str(class_id)}
        posted = {post.place.name for post in track.posts}
        for place in self._places:
            if place.name not in posted and (place.classes is None or not names.isdisjoint(place.classes)):
                kind = ZonePost if isinstance(place, Zone) else LinePost
                track.posts.append(post := kind(place, self._outlines[place.name], track, self._notes))
                post.begin(track, self._inset(track.point), size)

    def _move(self, track: Track, point: complex, time: float, size: float) -> None:
        """Insetting brings no two points further apart, so clearances hold for the points as they are."""
        start, end, least = self._inset(track.point), self._inset(point), math.inf
        for post in track.posts:
            if (left := post.clearance - abs(point - post.centre)) <= 0:
                left = post.clearance = post.move(track, start, end, time, size)
                post.centre = point
            if left < least:
                least = left
        track.centre, track.clearance = point, least

    def _inset(self, point: complex) -> complex:
        x, y, (width, height) = point.real, point.imag, self._size
        if _INSET <= x <= width - _INSET and _INSET <= y <= height - _INSET:
            return point
        return complex(min(max(x, _INSET), width - _INSET), min(max(y, _INSET), height - _INSET))
