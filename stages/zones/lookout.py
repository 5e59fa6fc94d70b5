"""Follows one stream's tracks through its zones and over its lines.

A track is taken to go straight and at a steady speed between two sightings. Few tracks are near an edge, so
each remembers how far its box may move before anything can happen, and costs little until then.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from headrace.pipeline.events import Event
from headrace.stages.zones.places import Place, Zone, in_pixels
from headrace.stages.zones.shapes import Outline
from headrace.stages.zones.tally import Key, Tally, Unfinished, counted

Box = tuple[float, float, float, float]
Row = tuple[str, int, float, Box, int | None, Any]  # label, class id, score, box and track id

# A box that the frame cuts off ends on its border, as may a zone. This keeps the one inside the other.
_INSET = 1.5  # pixels
_FARTHEST_FIRST_STEP = 5.0  # in sizes of the box


class _Post:
    """What is known of one track at one place. Within `clearance` of `box`, nothing changes."""

    __slots__ = ("box", "clearance", "has_been_clear", "is_inside", "outline", "place")

    def __init__(self, place: Place, outline: Outline, box: Box) -> None:
        self.place, self.outline, self.box, self.clearance = place, outline, box, 0.0
        self.is_inside = False  # a zone
        self.has_been_clear = False  # of a line's margin


class _Track:
    __slots__ = ("box", "centre", "clearance", "id", "label", "posts", "time")

    def __init__(self, id: int, box: Box, time: float) -> None:
        self.id, self.box, self.time, self.label = id, box, time, ""  # as it was last seen
        self.centre, self.clearance = box, 0.0  # for all its posts together
        self.posts: dict[str, _Post] = {}


class _Step(NamedTuple):
    start: complex
    end: complex
    start_time: float
    end_time: float
    margin: float  # pixels

    def point(self, share: float) -> complex:
        return self.start + (self.end - self.start) * share

    def time(self, share: float) -> float:
        return self.start_time + (self.end_time - self.start_time) * share


class Lookout:
    def __init__(self, places: Sequence[Place], patience: float = math.inf) -> None:
        """A track that has been missing for `patience` seconds ends, even if no frame says so."""
        self._places, self._patience = places, patience
        self.tally = Tally.empty(places)
        self.frames_without_tracks: float = 0  # but with boxes, until the first track
        self._size = (0, 0)
        self._outlines: list[Outline] = []
        self._tracks: dict[int, _Track] = {}
        self._nameless: list[Row] = []  # the last frame's boxes without a track
        self._time = 0.0
        self._unfinished: dict[Key, Unfinished] = {}
        self._events: list[Event] = []

    def look(
        self, time: float, size: tuple[int, int], rows: Iterable[Row], ended: Iterable[int] = ()
    ) -> list[Event]:
        """Go on to the next frame, and give the events that it makes certain."""
        if size != self._size:
            self._resize(size)
        for id in ended:
            self._end(id)
        tracks, nameless, seen, distance = self._tracks, [], 0, math.dist
        for row in rows:
            label, _, _, box, track_id, _ = row
            if track_id is None:
                nameless.append(row)
                continue
            track = tracks.get(track_id) or self._begin(track_id, row, time)
            # No anchor moves further than the box does, taken as a point in four dimensions.
            if not (distance(box, track.centre) < track.clearance and label == track.label):
                if not math.isfinite(sum(box)):
                    continue
                self._move(track, row, time)
            track.box, track.time = box, time
            seen += 1
        self._nameless, self._time = nameless, time
        if nameless:
            self.frames_without_tracks += 1
        return self._report({} if seen == len(tracks) else self._missing())

    def break_off(self) -> list[Event]:
        """The next frame does not follow on from the last."""
        for id in list(self._tracks):
            self._end(id)
        self._nameless = []
        return self._report({})

    def _resize(self, size: tuple[int, int]) -> None:
        self._outlines = []
        for place in self._places:
            points = [complex(x, y) for x, y in in_pixels(place, size)]
            self._outlines.append(Outline([*points, points[0]] if isinstance(place, Zone) else points))
        outlines = dict(zip(self._places, self._outlines, strict=True))
        across, down = (new / max(old, 1) for new, old in zip(size, self._size, strict=True))
        for track in self._tracks.values():
            x1, y1, x2, y2 = track.box
            track.box, track.clearance = (x1 * across, y1 * down, x2 * across, y2 * down), 0.0
            for post in track.posts.values():
                post.outline, post.clearance = outlines[post.place], 0.0
        self._size, self._nameless = size, []

    def _begin(self, id: int, row: Row, time: float) -> _Track:
        """An id comes at the second sighting. The first was the nearest box of the last frame without one."""
        label, _, _, box, _, _ = row
        reach = _FARTHEST_FIRST_STEP * _longer_side(box)
        near = [each for each in self._nameless if each[0] == label and math.dist(each[3], box) < reach]
        if near:
            self._nameless.remove(first := min(near, key=lambda each: math.dist(each[3], box)))
            box, time = first[3], self._time
        track, self.frames_without_tracks = _Track(id, box, time), math.inf
        if math.isfinite(sum(box)):
            self._tracks[id] = track
        return track

    def _move(self, track: _Track, row: Row, time: float) -> None:
        label, class_id, _, box, _, _ = row
        if label != track.label:
            self._post(track, label, class_id)
        least = math.inf
        for post in track.posts.values():
            if (left := post.clearance - math.dist(box, post.box)) <= 0:
                left = self._examine(track, post, box, time)
                post.box, post.clearance = box, left
            if left < least:
                least = left
        track.centre, track.clearance = box, least

    def _post(self, track: _Track, label: str, class_id: int) -> None:
        """A detector may waver between classes, so a track that has once suited a place stays with it."""
        track.label = label
        for place, outline in zip(self._places, self._outlines, strict=True):
            classes = place.classes
            if place.name in track.posts or not (
                classes is None or {label, class_id, str(class_id)} & {*classes}
            ):
                continue
            track.posts[place.name] = post = _Post(place, outline, track.box)
            point = self._anchor(track.box, place)
            if not isinstance(place, Zone):
                post.has_been_clear = outline.distance(point) > place.margin * _longer_side(track.box)
            elif outline.holds(point):
                post.is_inside = True
                self._enter(track, (track.id, place.name), track.time)

    def _examine(self, track: _Track, post: _Post, box: Box, time: float) -> float:
        """Returns the new clearance."""
        place, key = post.place, (track.id, post.place.name)
        end = self._anchor(box, place)
        distance = post.outline.distance(end)
        is_zone = isinstance(place, Zone)
        is_settled = post.is_inside or (key not in self._unfinished and (is_zone or post.has_been_clear))
        if is_settled and math.dist(box, track.box) < distance and post.clearance:
            return distance
        step = _Step(self._anchor(track.box, place), end, track.time, time, place.margin * _longer_side(box))
        is_settled = (self._visit if is_zone else self._cross)(track, post, key, step, distance)
        return distance if is_settled else 0.0

    def _visit(self, track: _Track, post: _Post, key: Key, step: _Step, distance: float) -> bool:
        outline = post.outline
        if step.start == step.end:
            shares, was_inside = [], outline.holds(step.end)
        else:
            meetings = outline.meetings(step.start, step.end)
            shares = [each for each in meetings if 0 < each <= 1]
            was_inside = sum(each <= 0 for each in meetings) % 2 == 1
        if was_inside != post.is_inside:  # it stood right on the edge
            shares.insert(0, 0.0)
        for index, share in enumerate(shares):
            post.is_inside = not post.is_inside
            if not post.is_inside:
                self._unfinished[key] = self._unfinished[key]._replace(left=step.time(share))
                back = shares[index + 1 : index + 2]
                if back and outline.distance(step.point((share + back[0]) / 2)) > step.margin:
                    self._finish(key, track)
            elif key in self._unfinished:
                self._unfinished[key] = self._unfinished[key]._replace(left=None)
            else:
                self._enter(track, key, step.time(share))
        if not post.is_inside and key in self._unfinished:
            if distance <= step.margin:
                return False
            self._finish(key, track)
        return True

    def _cross(self, track: _Track, post: _Post, key: Key, step: _Step, distance: float) -> bool:
        before, after = post.outline.side(step.start), post.outline.side(step.end)
        if (before < 0) != (after < 0):
            share = before / (before - after)
            if self._unfinished.pop(key, None) is None and post.outline.is_beside(step.point(share)):
                direction, is_sure = "in" if after < 0 else "out", post.has_been_clear
                self._unfinished[key] = Unfinished(track.label, step.time(share), None, direction, is_sure)
        if distance <= step.margin:
            return post.has_been_clear and key not in self._unfinished
        post.has_been_clear = True
        if key in self._unfinished:
            self._finish(key, track)
        return True

    def _enter(self, track: _Track, key: Key, time: float) -> None:
        self._unfinished[key] = Unfinished(track.label, time)
        self._events.append(Event("enter", key[1], track.id, track.label, time=time))

    def _finish(self, key: Key, track: _Track) -> None:
        self._events.append(self._unfinished.pop(key).event(key, track.time))

    def _end(self, id: int) -> None:
        if (track := self._tracks.pop(id, None)) is not None:
            for name in track.posts:
                unfinished = self._unfinished.pop((id, name), None)
                if unfinished is not None and unfinished.counts_at_the_end:
                    self._events.append(unfinished.event((id, name), track.time))

    def _missing(self) -> dict[int, float]:
        missing = {id: track.time for id, track in self._tracks.items() if track.time != self._time}
        for id in [id for id, time in missing.items() if self._time - time > self._patience]:
            self._end(id)
            del missing[id]
        return missing

    def _report(self, missing: dict[int, float]) -> list[Event]:
        events, tally = self._events, self.tally
        if events or missing != tally.missing or self._unfinished != tally.unfinished:
            events.sort(key=lambda each: each.time)
            counts = counted(tally.counts, events) if events else tally.counts
            self.tally = Tally(self._places, counts, self._unfinished.copy(), missing)
        self._events = []
        return events

    def _anchor(self, box: Box, place: Place) -> complex:
        x1, y1, x2, y2 = box
        x, y = (x1 + x2) / 2, y2 if place.anchor == "bottom" else (y1 + y2) / 2
        right, bottom = self._size[0] - _INSET, self._size[1] - _INSET
        return complex(
            _INSET if x < _INSET else right if x > right else x,
            _INSET if y < _INSET else bottom if y > bottom else y,
        )


def _longer_side(box: Box) -> float:
    return max(box[2] - box[0], box[3] - box[1])
