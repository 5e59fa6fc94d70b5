"""A replica's own side: one pipeline, which takes orders and gives reports."""

import contextlib
import functools
import time
from collections.abc import Sequence

import attrs
import trio

from headrace.errors import DeviceError, HeadraceError
from headrace.pipeline.loops import Lane, Loop, settled
from headrace.pipeline.outbox import Delivery
from headrace.pipeline.statistics import StreamStatistics
from headrace.pipeline.stream import Stream
from headrace.pipeline.supervisor import MAX_OPEN_STREAMS
from headrace.scaling.replica import Add, Capacity, End, Order, Report
from headrace.stages.sources.cursor import Bookmark, Cursor
from headrace.stages.sources.worker.messages import Position
from headrace.streaming.core import Core
from headrace.streaming.local import open_local
from headrace.streaming.plan import Plan

REPORT_SECONDS = 0.2  # between a replica's statistics, and so the longest wait for a first result
_MOST_RESULTS = 512  # in a report
_MOST_PICTURES = 16
_LIVE_LINGER = 0.01


class Shard:
    """Its async methods run under trio, on any thread but its pipeline's."""

    def __init__(self, plan: Plan, host: Loop | None, linger: float = 0.0) -> None:
        """A report of lossless streams waits `linger` seconds after its first result, for more."""
        self._plan, self._linger = plan, linger
        self._cursors: dict[str, Cursor] = {}
        self._live: set[str] = set()
        self._reported: dict[str, StreamStatistics] = {}
        self._events_seen, self._next_statistics = 0, 0.0
        # The coordinator decides whose turn it is, and logs failures.
        own = attrs.evolve(plan, sources={}, max_open=MAX_OPEN_STREAMS, logs_failures=False)
        self._core = Core(own, host, open_local)

    async def open(self) -> Capacity:
        await self._core.changed.wait_until(lambda: self._core.is_open or self._core.is_closed)
        if self._core.error is not None:
            raise self._core.error
        from headrace.scaling.capacity import frames_per_second  # its imports came with the compiler

        assembly, lane, timeout = self._core.runner.assembly, Lane("capacity"), self._plan.device_timeout
        with contextlib.closing(lane), trio.move_on_after(timeout):
            rate = await lane.run(functools.partial(frames_per_second, assembly.inferences.values()))
            return Capacity(rate, assembly.batch, assembly.slots)
        raise DeviceError(f"A trial batch did not end within {timeout:g} s. Check the driver's log.")

    async def close(self) -> None:
        self._core.stop()
        await self._core.changed.wait_until(lambda: self._core.is_closed)

    async def obey(self, orders: Sequence[Order]) -> None:
        done = self._core.call(functools.partial(self._obey, orders))
        await settled(done)
        with contextlib.suppress(HeadraceError):  # it has closed, and the next report says why
            done.result()

    def _obey(self, orders: Sequence[Order]) -> None:
        for order in orders:
            if isinstance(order, Add):
                self._add(order)
            else:
                with contextlib.suppress(HeadraceError):  # its end is on the way to the coordinator
                    self._core.runner.remove(order.name)

    def _add(self, order: Add) -> None:
        name, source, reading, bookmark = order
        if isinstance(reading, str):
            self._cursors[name] = Cursor(reading, bookmark, gives_bookmarks=True)
        if source.is_live:
            self._live.add(name)
        self._core.runner.add(name, source, self._cursors[name] if isinstance(reading, str) else reading)

    async def report(self, *, with_results: bool) -> Report:
        entries = await self._take() if with_results else []
        report, last = Report(), dict[Stream, Delivery]()
        if self._core.is_closed and not len(self._core.runner.outbox):
            report.error = self._core.error
        report.events, self._events_seen = self._core.runner.roster.events.since(self._events_seen)
        ended = [entry for entry in entries if isinstance(entry, Stream)]
        for entry in entries:
            if isinstance(entry, Delivery):
                report.results.append(
                    (entry.stream.name, entry.frame, entry.time, entry.latency, entry.value)
                )
                last[entry.stream] = entry
        for stream, delivery in last.items():
            frame, seconds = delivery.frame, delivery.time
            cursor = self._cursors.get(stream.name)
            report.bookmarks[stream.name] = (
                cursor.bookmark_after(frame, seconds) if cursor else Bookmark(Position(frame + 1, seconds))
            )
            if stream.failed:  # or a move would take these frames for skipped ones
                report.progress.append(stream.statistics())
        for stream in ended:
            report.ends.append(End(stream.statistics(), stream.failure))
            self._forget(stream.name)
        if report.error is not None or time.monotonic() >= self._next_statistics:
            self._add_statistics(report)
        return report

    async def _take(self) -> list[Delivery | Stream]:
        outbox, entries = self._core.runner.outbox, list[Delivery | Stream]()
        most = max(_MOST_PICTURES, self._core.runner.assembly.batch) if self._plan.images else _MOST_RESULTS
        linger = min(self._linger, _LIVE_LINGER) if self._live else self._linger
        with trio.move_on_after(REPORT_SECONDS) as patience:
            while len(entries) < most:
                if (entry := outbox.take()) is not None:
                    if not entries:
                        patience.relative_deadline = linger
                    entries.append(entry)
                elif self._core.is_closed or (entries and not (linger and outbox.streams_left)):
                    break
                else:
                    await outbox.changed.wait_until(lambda: len(outbox) or self._core.is_closed)
        return entries

    def _forget(self, name: str) -> None:
        self._core.runner.roster.forget(name)
        self._cursors.pop(name, None)
        self._reported.pop(name, None)
        self._live.discard(name)

    def _add_statistics(self, report: Report) -> None:
        self._next_statistics = time.monotonic() + REPORT_SECONDS
        statistics = self._core.runner.statistics()
        report.statistics = attrs.evolve(statistics, streams={}, recent_latencies=())
        report.progress += [
            each for each in statistics.streams.values() if each != self._reported.get(each.name)
        ]
        self._reported = dict(statistics.streams)
