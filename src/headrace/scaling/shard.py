"""A replica's own side: one pipeline, which takes orders and gives reports."""

import contextlib
import functools
import time
import weakref
from collections.abc import Sequence

import attrs
import trio

from headrace.errors import DeviceError, HeadraceError
from headrace.log import get_logger
from headrace.pipeline.loops import Lane, Loop
from headrace.pipeline.outbox import Delivery
from headrace.pipeline.statistics import StreamStatistics
from headrace.pipeline.stream import Stream
from headrace.pipeline.supervisor import MAX_OPEN_STREAMS
from headrace.scaling.replica import Add, Capacity, End, Load, Order, Replace, Report, Request
from headrace.stages.models.model import Model
from headrace.stages.sources.cursor import Bookmark, Cursor
from headrace.stages.sources.worker.messages import Position
from headrace.streaming.core import Core
from headrace.streaming.local import open_local
from headrace.streaming.plan import Plan

log = get_logger(__name__)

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
        self._models = weakref.WeakValueDictionary[bytes, Model]()
        self._loaded: object = None  # kept from a Load until its Replace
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
            rate = await lane.run(functools.partial(frames_per_second, assembly.inferences))
            return Capacity(rate, assembly.batch, assembly.slots)
        raise DeviceError(f"A trial batch did not end within {timeout:g} s. Check the driver's log.")

    async def close(self) -> None:
        self._core.stop()
        await self._core.changed.wait_until(lambda: self._core.is_closed)

    async def obey(self, orders: Sequence[Order]) -> None:
        with contextlib.suppress(HeadraceError):  # it has closed, and the next report says why
            await self._core.start(functools.partial(self._obey, orders)).result()

    async def answer(self, request: Request) -> object:
        if isinstance(request, Load):
            load = functools.partial(self._core.runner.load, self._known(request.model), request.score)
            self._loaded = await self._core.start(load).result()
            return None
        return await self._core.runner.predict(request).result()

    async def _obey(self, orders: Sequence[Order]) -> None:
        for order in orders:
            if isinstance(order, Add):
                self._add(order)
            elif isinstance(order, Replace):
                await self._replace(order)
            else:
                with contextlib.suppress(HeadraceError):  # its end is on the way to the coordinator
                    self._core.runner.remove(order.name)

    async def _replace(self, order: Replace) -> None:
        """It has to compile only if this replica opened after the Load."""
        runner = self._core.runner
        names = None if order.names is None else runner.sources.keys() & order.names
        try:
            await runner.lineup.replace(self._known(order.model), names)
        except HeadraceError as error:
            log.warning("the old model runs on", error=str(error))
        self._loaded = None

    def _known(self, model: Model) -> Model:
        """Each order from another process brings a copy of its own."""
        return self._models.setdefault(model.key, model)

    def _add(self, order: Add) -> None:
        name, source, reading, bookmark = order
        if source.model is not None:
            source = attrs.evolve(source, model=self._known(source.model))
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
                report.frames.append((entry.stream.name, entry.frame, entry.time, entry.latency))
                report.results.append(entry.value)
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
