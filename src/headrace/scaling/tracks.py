"""Keep a stream's track ids unique when its tracker is replaced."""

from collections.abc import Collection, Sequence

import attrs

from headrace.pipeline.events import Event
from headrace.stages.results.result import Result
from headrace.stages.steps.reports import LostTracks


class TrackIds:
    """Our own tracker is told where to go on. A user's counts from 1 again, so its ids are shifted."""

    def __init__(self) -> None:
        self.offset = self._highest = 0
        self._going: set[int] = set()
        self._orphans: list[int] = []

    @property
    def lost(self) -> LostTracks:
        return LostTracks(sorted(self._going), self._highest)

    def shift(self) -> None:
        """The next result ends the old tracker's tracks."""
        self.offset = self._highest
        self._orphans += sorted(self._going)
        self._going = set()

    def note(self, ids: Collection[int], ended: Collection[int]) -> None:
        """As the program sees them."""
        if ids or ended:
            self._highest = max(self._highest, *ids, *ended)
            self._going.update(ids)
            self._going.difference_update(ended)

    def in_events(self, events: Sequence[Event]) -> tuple[Event, ...]:
        offset = self.offset
        return tuple(
            attrs.evolve(each, track_id=each.track_id + offset)
            if offset and each.track_id is not None
            else each
            for each in events
        )

    def shifted(self, result: Result) -> Result:
        offset = self.offset
        detections = [
            each if each.track_id is None else attrs.evolve(each, track_id=each.track_id + offset)
            for each in result.detections
        ]
        ended, self._orphans = [*self._orphans, *(id + offset for id in result.ended_tracks)], []
        return attrs.evolve(
            result, detections=detections, ended_tracks=ended, events=self.in_events(result.events)
        )
