"""A replica's own side: one pipeline, which takes orders and gives reports."""

import contextlib
import functools
import time
from collections.abc import Sequence

import attrs
import trio

from headrace.errors import DeviceError, HeadraceError
from headrace.pipeline.loops import Lane, Loop, settled
from headrace.pipeline.statistics import StreamStatistics
from headrace.pipeline.stream import Item, Stream
from headrace.pipeline.supervisor import MAX_OPEN_STREAMS
from headrace.scaling.replica import Add, Capacity, End, Order, Report
from headrace.scaling.resuming import Bookmark, ResumingReader
from headrace.streaming.core import Core, Plan

REPORT_SECONDS = 0.2  # between a replica's statistics, and so the longest wait for a first result
_MOST_RESULTS = 512  # in a report
_MOST_PICTURES = 16
_LIVE_LINGER = 0.01


class Shard(Core):
    """Its async methods run under trio, on any thread but its own."""

    def __init__(self, plan: Plan, host: Loop | None, linger: float = 0.0) -> None:
        """A report of lossless streams waits `linger` seconds after its first result, for more."""
        self._linger = linger
        self._readers: dict[str, ResumingReader] = {}
        self._live: set[str] = set()
        self._reported: dict[str, StreamStatistics] = {}
        self._events_seen, self._next_statistics = 0, 0.0
        # The coordinator decides whose turn it is, and logs failures.
        super().__init__(attrs.evolve(plan, sources={}, max_open=MAX_OPEN_STREAMS, logs_failures=False), host)

    async def open(self) -> Capacity:
        await self.changed.wait_until(lambda: self.is_open or self.is_closed)
        if self.error is not None:
            raise self.error
        from headrace.scaling.capacity import frames_per_second  # its imports came with the compiler

        assembly, lane, timeout = self.assembly, Lane("capacity"), self._plan.device_timeout
        with contextlib.closing(lane), trio.move_on_after(timeout):
            rate = await lane.run(functools.partial(frames_per_second, assembly.inferences.values()))
            return Capacity(rate, assembly.batch, assembly.slots)
        raise DeviceError(f"A trial batch did not end within {timeout:g} s. Check the driver's log.")

    async def close(self) -> None:
        self.stop()
        await self.changed.wait_until(lambda: self.is_closed)

    async def obey(self, orders: Sequence[Order]) -> None:
        done = self.call(functools.partial(self._obey, orders))
        await settled(done)
        with contextlib.suppress(HeadraceError):  # it has closed, and the next report says why
            done.result()

    def _obey(self, orders: Sequence[Order]) -> None:
        for order in orders:
            if isinstance(order, Add):
                self._add(order)
            else:
                with contextlib.suppress(HeadraceError):  # its end is on the way to the coordinator
                    self.supervisor.remove(order.name)

    def _add(self, order: Add) -> None:
        name, source, reader, bookmark = order
        if isinstance(reader, str):
            reader = self._readers[name] = ResumingReader(
                source, self._workers, self._shares, reader, bookmark
            )
        if source.is_live:
            self._live.add(name)
        self.supervisor.add(name, source.label, reader, self._policy(source))

    async def report(self, *, with_results: bool) -> Report:
        entries = await self._take() if with_results else []
        report, last = Report(), dict[Stream, Item]()
        if self.is_closed and not len(self.supervisor.outbox):
            report.error = self.error
        report.events, self._events_seen = self.supervisor.events.since(self._events_seen)
        ended = [entry for entry in entries if isinstance(entry, Stream)]
        for item in entries:
            if isinstance(item, Item):
                report.results.append((item.stream.name, item.latency, item.value))
                last[item.stream] = item
        for stream, item in last.items():
            reader = self._readers.get(stream.name)
            report.bookmarks[stream.name] = (
                reader.bookmark_after(item) if reader else Bookmark(item.index + 1, item.time)
            )
            if stream.failed:  # or a move would take these frames for skipped ones
                report.progress.append(stream.statistics())
        for stream in ended:
            report.ends.append(End(stream.statistics(), stream.failure))
            self._forget(stream.name)
        if report.error is not None or time.monotonic() >= self._next_statistics:
            self._add_statistics(report)
        return report

    async def _take(self) -> list[Item | Stream]:
        outbox, entries = self.supervisor.outbox, list[Item | Stream]()
        most = max(_MOST_PICTURES, self.assembly.batch) if self._plan.images else _MOST_RESULTS
        linger = min(self._linger, _LIVE_LINGER) if self._live else self._linger
        with trio.move_on_after(REPORT_SECONDS) as patience:
            while len(entries) < most:
                if (entry := outbox.take()) is not None:
                    if not entries:
                        patience.relative_deadline = linger
                    entries.append(entry)
                elif self.is_closed or (entries and not (linger and outbox.streams_left)):
                    break
                else:
                    await outbox.changed.wait_until(lambda: len(outbox) or self.is_closed)
        return entries

    def _forget(self, name: str) -> None:
        self.supervisor.roster.forget(name)
        self._readers.pop(name, None)
        self._reported.pop(name, None)
        self._live.discard(name)

    def _add_statistics(self, report: Report) -> None:
        self._next_statistics = time.monotonic() + REPORT_SECONDS
        statistics = self.supervisor.statistics()
        report.statistics = attrs.evolve(statistics, streams={}, recent_latencies=())
        report.progress += [
            each for each in statistics.streams.values() if each != self._reported.get(each.name)
        ]
        self._reported = dict(statistics.streams)
