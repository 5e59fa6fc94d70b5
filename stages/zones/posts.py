"""What is known of one track at one zone or line.

A track is taken to go straight and at a steady speed between two sightings.
"""

import bisect
import itertools
from abc import ABC, abstractmethod

import attrs

from headrace.pipeline.events import Event
from headrace.stages.zones.places import Place
from headrace.stages.zones.shapes import Outline
from headrace.stages.zones.tally import Key, Unfinished


@attrs.define(eq=False)
class Notes:
    """What all the posts of a stream write to."""

    events: list[Event] = attrs.field(factory=list)
    unfinished: dict[Key, Unfinished] = attrs.field(factory=dict)
    has_changed: bool = False


@attrs.define(eq=False)
class Track:
    """As it was last seen. While it stays within `clearance` of `centre`, nothing can happen to it."""

    id: int
    point: complex
    time: float
    label: str = ""
    centre: complex = 0j
    clearance: float = 0.0
    posts: list["Post"] = attrs.field(factory=list)


class Post(ABC):
    """It too has a `centre` and a `clearance`."""

    def __init__(self, place: Place, outline: Outline, track: Track, notes: Notes) -> None:
        self.place, self.outline, self._notes = place, outline, notes
        self._key = (track.id, place.name)
        self.centre, self.clearance = 0j, 0.0
        self._is_in_doubt = False  # it has left the zone or crossed the line, but is within the margin
        self._has_been_clear = True  # of the margin

    @abstractmethod
    def begin(self, track: Track, point: complex, size: float) -> None: ...

    @abstractmethod
    def _follow(self, track: Track, start: complex, end: complex, time: float, size: float) -> None:
        """A step that may pass an edge."""

    def move(self, track: Track, start: complex, end: complex, time: float, size: float) -> float:
        """From the track's last sighting to one at `time`. Returns the new clearance."""
        distance = self.outline.distance(end)
        if abs(end - start) >= distance or not self.clearance:
            self._follow(track, start, end, time, size)
        if self._has_been_clear and not self._is_in_doubt:
            return distance
        if (rest := self.place.margin * size - distance) >= 0:
            return min(rest, distance)
        if self._is_in_doubt:
            self._finish(track)
        self._has_been_clear = True
        return distance

    def end(self, track: Track) -> None:
        if (unfinished := self._notes.unfinished.get(self._key)) is None:
            return
        if unfinished.counts_at_the_end:
            self._finish(track)
        else:
            self._note(None)

    def _note(self, unfinished: Unfinished | None) -> None:
        self._notes.has_changed = True
        if unfinished is None:
            del self._notes.unfinished[self._key]
        else:
            self._notes.unfinished[self._key] = unfinished

    def _finish(self, track: Track) -> None:
        self._is_in_doubt = False
        self._notes.events.append(self._notes.unfinished[self._key].event(self._key, track.time))
        self._note(None)


class ZonePost(Post):
    _is_inside = False

    def begin(self, track: Track, point: complex, size: float) -> None:
        if self.outline.holds(point):
            self._is_inside = True
            self._enter(track, track.time)

    def _follow(self, track: Track, start: complex, end: complex, time: float, size: float) -> None:
        outline = self.outline
        if start == end:
            shares, was_inside = [], outline.holds(end)
        else:
            meetings = outline.meetings(start, end)
            behind = bisect.bisect(meetings, 0)
            shares, was_inside = meetings[behind : bisect.bisect(meetings, 1)], behind % 2 == 1
        if was_inside != self._is_inside:  # it stood right on the edge
            shares.insert(0, 0.0)
        for share, back in itertools.zip_longest(shares, shares[1:]) if shares else ():
            self._is_inside, when = not self._is_inside, track.time + (time - track.time) * share
            if self._is_inside and not self._is_in_doubt:
                self._enter(track, when)
                continue
            visit, self._is_in_doubt = self._notes.unfinished[self._key], not self._is_inside
            self._note(Unfinished(visit.label, visit.since, when if self._is_in_doubt else None))
            if self._is_in_doubt and back is not None:
                halfway = start + (end - start) * (share + back) / 2
                if outline.distance(halfway) > self.place.margin * size:
                    self._finish(track)

    def _enter(self, track: Track, time: float) -> None:
        self._note(Unfinished(track.label, time))
        self._notes.events.append(Event("enter", self.place.name, track.id, track.label, time=time))


class LinePost(Post):
    def begin(self, track: Track, point: complex, size: float) -> None:
        self._has_been_clear = self.outline.distance(point) > self.place.margin * size

    def _follow(self, track: Track, start: complex, end: complex, time: float, size: float) -> None:
        before, after = self.outline.side(start), self.outline.side(end)
        if (before < 0) == (after < 0):
            return
        share = before / (before - after)
        if self._is_in_doubt:
            self._is_in_doubt = False
            self._note(None)
        elif self.outline.is_beside(start + (end - start) * share):
            self._is_in_doubt, when = True, track.time + (time - track.time) * share
            self._note(
                Unfinished(track.label, when, None, "in" if after < 0 else "out", self._has_been_clear)
            )
