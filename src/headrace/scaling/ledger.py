"""Keep a stream's events and counts whole when it moves to another replica."""

from collections.abc import Sequence

from headrace.pipeline.events import Event, stamped
from headrace.pipeline.statistics import Counts, StreamStatistics
from headrace.pipeline.stream import Stream
from headrace.scaling.replica import Digest
from headrace.scaling.tracks import TrackIds
from headrace.stages.results.result import Result, tally_of, track_ids_of, with_events
from headrace.stages.zones.places import Place
from headrace.stages.zones.tally import Tally


class Ledger:
    """What an earlier replica owes waits in the stream's `closing_events`, for the next result or the end."""

    def __init__(self, stream: Stream, places: Sequence[Place], *, has_tracker: bool) -> None:
        self._stream, self.tracks, self._has_tracker = stream, TrackIds(), has_tracker
        stream.counts = Tally.empty(places).counts
        self._earlier: Counts | None = None  # that the present replica knows nothing of
        self._last: tuple[Tally, float, float | None] | None = None  # with its frame's time and timestamp

    def enter(self, result: Result) -> Result:
        if self.tracks.offset:
            result = self.tracks.shifted(result)
        self.tracks.note(track_ids_of(result), result.ended_tracks)
        own = tally_of(result)
        tally = None if own is None else self._count(own, result.time, result.timestamp)
        if self._stream.closing_events or tally is not own:
            return with_events(result, self._take_owed() + result.events, tally)
        return result

    def enter_digest(self, digest: Digest) -> tuple[Event, ...]:
        offset = self.tracks.offset
        self.tracks.note(
            [id + offset for id in digest.track_ids], [id + offset for id in digest.ended_tracks]
        )
        if digest.tally is not None:
            self._count(digest.tally, digest.time, digest.timestamp)
        return self._take_owed() + self.tracks.in_events(digest.events)

    def close(self, end: StreamStatistics) -> None:
        """The replica has seen the stream to its end."""
        stream, tally, self._last = self._stream, Tally((), end.counts), None
        stream.closing_events += self.tracks.in_events(end.last_events)
        stream.counts = (tally if self._earlier is None else tally.plus(self._earlier)).counts

    def hand_over(self, end: StreamStatistics) -> None:
        """The replica has released the stream. Only our own tracker's tracks, and their visits, go along."""
        if self._has_tracker:
            self._stream.closing_events += end.last_events
        else:
            self.close(end)
            self._earlier = self._stream.counts
            self.tracks.shift()

    def break_off(self) -> None:
        """No more will be heard from the replica."""
        if self._last is not None:
            stream, (tally, time, timestamp), self._last = self._stream, self._last, None
            tally, events = tally.ended(time)
            events = [stamped(each, stream.name, time, timestamp) for each in events]
            stream.closing_events += self.tracks.in_events(events)
            stream.counts = self._earlier = tally.counts
        if not self._has_tracker:
            self.tracks.shift()

    def _count(self, tally: Tally, time: float, timestamp: float | None) -> Tally:
        tally = tally if self._earlier is None else tally.plus(self._earlier)
        self._last, self._stream.counts = (tally, time, timestamp), tally.counts
        return tally

    def _take_owed(self) -> tuple[Event, ...]:
        owed, self._stream.closing_events = self._stream.closing_events, ()
        return owed
