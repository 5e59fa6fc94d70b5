"""A replica's own side: one pipeline, which takes orders and gives reports."""

import contextlib
import functools
import pickle
import time
import weakref
from collections.abc import Sequence
from typing import cast

import attrs
import trio

from headrace.errors import DeviceError, HeadraceError
from headrace.log import get_logger
from headrace.pipeline.intake import Intake
from headrace.pipeline.loops import Lane, Loop
from headrace.pipeline.outbox import Delivery
from headrace.pipeline.statistics import StreamStatistics
from headrace.pipeline.stream import ENDED, Stream
from headrace.pipeline.supervisor import MAX_OPEN_STREAMS
from headrace.scaling.newcomer import Newcomer
from headrace.scaling.replica import (
    Add,
    Capacity,
    Digest,
    End,
    Load,
    Order,
    Prepare,
    Release,
    Replace,
    Report,
    Request,
)
from headrace.scaling.usage import Meter
from headrace.stages.models.model import Model
from headrace.stages.results.result import Result, tally_of, track_ids_of
from headrace.stages.sources.capture import Capture
from headrace.stages.sources.cursor import Bookmark, Cursor
from headrace.stages.sources.worker.messages import Position
from headrace.streaming.core import Core
from headrace.streaming.local import open_local
from headrace.streaming.plan import Plan

log = get_logger(__name__)

REPORT_SECONDS = 0.2  # between a replica's statistics, and so the longest wait for a first result
_MOST_RESULTS = 512  # in a report
_MOST_PICTURES = 16
_MOST_UNSENT = 8192


@attrs.define(eq=False)
class _Stay:
    cursor: Cursor | None  # an iterable has none
    is_guest: bool = False
    reported: StreamStatistics | None = None


class Shard:
    """Its async methods run under trio, on any thread but its pipeline's."""

    def __init__(self, plan: Plan, host: Loop | None) -> None:
        self._plan, self._meter = plan, Meter()
        self._stays: dict[Stream, _Stay] = {}  # until their ends have been reported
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
            elif isinstance(order, Prepare):
                self._connect(order.add, is_guest=True)
            elif isinstance(order, Replace):
                await self._replace(order)
            else:
                with contextlib.suppress(HeadraceError):  # its end is on the way to the coordinator
                    supervisor = self._core.runner.supervisor
                    (supervisor.release if isinstance(order, Release) else supervisor.remove)(order.name)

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
        stream = self._guest_named(order.name) or self._connect(order, is_guest=False)
        stay = self._stays[stream]
        stream.generation, stream.carried = pickle.loads(order.baggage) if order.baggage else (0, {})
        if isinstance(stay.cursor, Newcomer):
            stay.cursor.take_over(stream, order.bookmark)
        if stay.is_guest:
            stay.is_guest = False
            self._core.runner.roster.events.publish(stream)  # its earlier states were passed over

    def _guest_named(self, name: str) -> Intake[Capture] | None:
        for stream in self._core.runner.roster.open:
            if stream.name == name and stream.state not in ENDED:
                if not stream.is_exhausted:
                    return stream
                self._core.runner.remove(name)
        return None

    def _connect(self, order: Add, *, is_guest: bool) -> Intake[Capture]:
        name, source, reading, bookmark, _ = order
        runner = self._core.runner
        cursor: Cursor | None = None
        if source.model is not None:
            source = attrs.evolve(source, model=self._known(source.model))
        if not isinstance(reading, str):
            runner.add(name, source, reading)
        elif bookmark.is_recording is False:
            runner.add(name, source, cursor := Newcomer(reading, bookmark))
        else:
            runner.add(name, source, cursor := Cursor(reading, bookmark, gives_bookmarks=True))
        self._stays[stream := runner.roster.find(name)] = _Stay(cursor, is_guest)
        return stream

    async def report(self, *, with_results: bool, linger: float = 0.0, live_linger: float = 0.0) -> Report:
        """After its first result it waits `linger` seconds for more, or with live streams `live_linger`."""
        is_live = self._plan.gives_results and any(each.policy.live for each in self._stays.copy())
        entries = await self._take(live_linger if is_live else linger) if with_results else []
        report, by_stream = Report(), dict[Stream, list[Delivery]]()
        if self._core.is_closed and not len(self._core.runner.outbox):
            report.error = self._core.error
        report.events, self._events_seen = self._core.runner.roster.events.since(self._events_seen)
        deliveries = [entry for entry in entries if isinstance(entry, Delivery)]
        for each in deliveries:
            by_stream.setdefault(each.stream, []).append(each)
        if self._plan.gives_results:
            report.frames = [(each.stream.name, each.frame, each.time, each.latency) for each in deliveries]
            report.results += [each.value for each in deliveries]
        else:
            report.digests = {stream.name: _digest(own) for stream, own in by_stream.items()}
        for stream, (*_, last) in by_stream.items():
            cursor, after = self._stays[stream].cursor, Position(last.frame + 1, last.time)
            report.bookmarks[stream.name] = (
                cursor.bookmark_after(last.frame, last.time) if cursor else Bookmark(after)
            )
            if stream.failed:  # or a move would take these frames for skipped ones
                report.progress.append(stream.statistics())
        for entry in entries:
            if isinstance(entry, Stream):
                self._add_end(report, entry)
        if report.error is not None or time.monotonic() >= self._next_statistics:
            self._add_statistics(report)
        return report

    async def _take(self, linger: float) -> list[Delivery | Stream]:
        outbox, entries = self._core.runner.outbox, list[Delivery | Stream]()
        most = _MOST_RESULTS if self._plan.gives_results else _MOST_UNSENT
        most = max(_MOST_PICTURES, self._core.runner.assembly.batch) if self._plan.images else most
        with trio.move_on_after(REPORT_SECONDS) as patience:
            while len(entries) < most:
                if (entry := outbox.take()) is not None:
                    if not entries:
                        patience.relative_deadline = linger
                    entries.append(entry)
                    if isinstance(entry, Stream) and entry.is_moving:  # nobody watches it meanwhile
                        break
                elif self._core.is_closed or (entries and not (linger and outbox.streams_left)):
                    break
                else:
                    await outbox.changed.wait_until(lambda: len(outbox) or self._core.is_closed)
        return entries

    def _add_end(self, report: Report, stream: Stream) -> None:
        stay, onward = self._stays.pop(stream), None
        self._core.call(functools.partial(self._forget, stream))
        if stay.is_guest:
            return report.gone_guests.append(stream.name)
        if stream.is_moving and stay.cursor is not None:
            generation = cast("Intake[Capture]", stream).generation
            onward = stay.cursor.bookmark(), pickle.dumps((generation, stream.carried))
        stream.carried = {}
        return report.ends.append(End(stream.statistics(), stream.failure, onward))

    def _forget(self, stream: Stream) -> None:
        with contextlib.suppress(HeadraceError):
            if self._core.runner.roster.find(stream.name) is stream:  # a guest's name is free at once
                self._core.runner.roster.forget(stream.name)

    def _add_statistics(self, report: Report) -> None:
        self._next_statistics = time.monotonic() + REPORT_SECONDS
        own: list[Stream] = []
        for stream, stay in self._stays.copy().items():
            if not stay.is_guest:
                own.append(stream)
                if (progress := stream.statistics()) != stay.reported:
                    report.progress.append(progress)
                    stay.reported = progress
            elif isinstance(stay.cursor, Newcomer) and stay.cursor.has_video and stream.state == "running":
                report.ready_guests.append(stream.name)
        report.statistics = attrs.evolve(self._core.runner.statistics(), streams={}, recent_latencies=())
        if self._meter.is_due:
            report.usage = self._meter.read(own, report.statistics.stages.values())


def _digest(deliveries: Sequence[Delivery]) -> Digest:
    results = [cast("Result", each.value) for each in deliveries]  # the wiring was checked
    last, tally = results[-1], tally_of(results[-1])
    return Digest(
        len(results),
        sum(each.latency for each in deliveries),
        {id for each in results for id in track_ids_of(each)},
        [id for each in results for id in each.ended_tracks],
        [event for each in results for event in each.events],
        tally and tally._replace(places=()),
        last.time,
        last.timestamp,
    )
