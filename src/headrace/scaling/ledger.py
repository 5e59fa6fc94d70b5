"""Keep a stream's events and counts whole when it moves to another replica."""

from collections.abc import Sequence

from headrace.pipeline.events import stamped
from headrace.pipeline.statistics import Counts, StreamStatistics
from headrace.pipeline.stream import Stream
from headrace.scaling.tracks import TrackIds
from headrace.stages.results.result import Result, tally_of, with_events
from headrace.stages.zones.places import Place
from headrace.stages.zones.tally import Tally


class Ledger:
    """What a lost replica owes waits in the stream's `closing_events`, for the next result or the end."""

    def __init__(self, stream: Stream, places: Sequence[Place]) -> None:
        self._stream, self._tracks = stream, TrackIds()
        stream.counts = Tally.empty(places).counts
        self._earlier: Counts | None = None  # on other replicas
        self._last: tuple[Tally, float, float | None] | None = None  # with its frame's time and timestamp

    def enter(self, result: Result) -> Result:
        stream, result = self._stream, self._tracks.renumbered(result)
        if (tally := tally_of(result)) is None:
            return result
        if self._earlier is not None:
            tally, owed, stream.closing_events = tally.plus(self._earlier), stream.closing_events, ()
            result = with_events(result, owed + result.events, tally)
        self._last, stream.counts = (tally, result.time, result.timestamp), tally.counts
        return result

    def close(self, end: StreamStatistics) -> None:
        """The replica has seen the stream to its end."""
        stream, tally, self._last = self._stream, Tally((), end.counts), None
        stream.closing_events += self._tracks.in_events(end.last_events)
        stream.counts = (tally if self._earlier is None else tally.plus(self._earlier)).counts

    def break_off(self) -> None:
        """No more will be heard from the replica."""
        if self._last is not None:
            stream, (tally, time, timestamp), self._last = self._stream, self._last, None
            tally, events = tally.ended(time)
            events = [stamped(each, stream.name, time, timestamp) for each in events]
            stream.closing_events += self._tracks.in_events(events)
            stream.counts = self._earlier = tally.counts
        self._tracks.restart()
