"""How a stream's zones and lines stand after some frame."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from headrace.pipeline.events import Event
from headrace.pipeline.statistics import Counts
from headrace.stages.zones.places import Place, Zone

Key = tuple[int, str]  # a track, and the name of a place


class Unfinished(NamedTuple):
    """A visit to a zone, or a crossing of a line that the track may still take back."""

    label: str
    since: float
    left: float | None = None  # the track is outside the zone, but within its margin
    direction: str | None = None  # of a crossing
    counts_at_the_end: bool = True  # of its track. Not so for one that has only ever trembled on a line

    def event(self, key: Key, last_seen: float) -> Event:
        track_id, name = key
        if self.direction is not None:
            return Event("cross", name, track_id, self.label, time=self.since, direction=self.direction)
        left = last_seen if self.left is None else self.left
        return Event("exit", name, track_id, self.label, time=left, seconds=round(left - self.since, 6))


class Tally(NamedTuple):
    """It travels with a result, and is never changed. So whatever becomes of later frames, or of the
    process that looked at them, the last result says which exits are due."""

    places: Sequence[Place]
    counts: Counts
    unfinished: Mapping[Key, Unfinished] = {}
    missing: Mapping[int, float] = {}  # when each track that this frame lacks was last seen

    @classmethod
    def empty(cls, places: Sequence[Place]) -> "Tally":
        zone, line = {"inside": 0, "entered": 0, "exited": 0, "seconds": 0.0}, {"in": 0, "out": 0}
        return cls(places, {each.name: dict(zone if isinstance(each, Zone) else line) for each in places})

    def ended(self, time: float) -> tuple["Tally", list[Event]]:
        """What happens if the frame at `time` is the last."""
        events = [
            each.event(key, self.missing.get(key[0], time))
            for key, each in self.unfinished.items()
            if each.counts_at_the_end
        ]
        return Tally(self.places, counted(self.counts, events)), sorted(events, key=lambda each: each.time)

    def earliest_due(self, time: float) -> float:
        """No event after the frame at `time` will be dated before this."""
        dates = [each.since if each.direction else each.left for each in self.unfinished.values()]
        return min([time, *self.missing.values(), *(each for each in dates if each is not None)])

    def plus(self, earlier: Counts) -> "Tally":
        counts = {
            name: {what: count + earlier[name][what] for what, count in own.items()}
            for name, own in self.counts.items()
        }
        return self._replace(counts=counts)


def counted(counts: Counts, events: Sequence[Event]) -> Counts:
    """New counts, which share with the old ones what has not changed."""
    counts = dict(counts)
    for event in events:
        counts[event.name] = own = dict(counts[event.name])
        if event.direction is not None:
            own[event.direction] += 1
        elif event.seconds is None:
            own["inside"] += 1
            own["entered"] += 1
        else:
            own["inside"] -= 1
            own["exited"] += 1
            own["seconds"] += event.seconds
    return counts
