"""Keep a stream's track ids unique when its tracker is replaced."""

from collections.abc import Sequence

import attrs

from headrace.pipeline.events import Event
from headrace.stages.results.result import Result, track_ids_of


class TrackIds:
    def __init__(self) -> None:
        self._offset = self._highest = 0
        self._going: set[int] = set()
        self._orphans: list[int] = []

    def restart(self) -> None:
        """A new tracker counts from 1. The next result ends the old one's tracks."""
        self._offset = self._highest
        self._orphans += sorted(self._going)
        self._going = set()

    def in_events(self, events: Sequence[Event]) -> tuple[Event, ...]:
        offset = self._offset
        return tuple(
            attrs.evolve(each, track_id=each.track_id + offset)
            if offset and each.track_id is not None
            else each
            for each in events
        )

    def renumbered(self, result: Result) -> Result:
        if offset := self._offset:
            detections = [
                each if each.track_id is None else attrs.evolve(each, track_id=each.track_id + offset)
                for each in result.detections
            ]
            ended, self._orphans = [*self._orphans, *(id + offset for id in result.ended_tracks)], []
            result = attrs.evolve(
                result, detections=detections, ended_tracks=ended, events=self.in_events(result.events)
            )
        ids = track_ids_of(result)
        if ids or result.ended_tracks:
            self._highest = max(self._highest, *ids, *result.ended_tracks)
            self._going.update(ids)
            self._going.difference_update(result.ended_tracks)
        return result
