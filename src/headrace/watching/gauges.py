"""Rates, loads and the bottleneck of a running pipeline, from its statistics over the last seconds."""

import contextlib
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean, linear_regression
from typing import Literal, NamedTuple

import attrs
import psutil

from headrace.cores import usable_cores
from headrace.pipeline import StageStatistics, Statistics
from headrace.stages.sources.pool.workers import WORKER_MODULE
from headrace.watching.bottlenecks import ADVICE, NEARLY, Bottleneck

_WINDOW_SECONDS, _LEAST_SECONDS = 10.0, 2.0
_LONGEST_GAP = 5.0  # between samples. After it, nobody was watching or the program was suspended
_LOST_SHARE = 0.05  # of the frames: an overload, and no hiccup
_IDLE = 0.25  # a model that is busy for less of the time is waiting for frames

Home = Literal["cpu", "gpu", "elsewhere"]  # where the models run
Key = tuple[str, str]  # what is counted, and of which stream, stage or process


@attrs.frozen(kw_only=True)
class Load:
    name: str
    kind: Bottleneck  # what it is called when it is the limit
    busy: float | None = None  # share of the time, or for decoding of the cores
    queued: int | None = None
    failed: int | None = None


@attrs.frozen
class Verdict:
    text: str
    bottleneck: Bottleneck | None = None
    load: str | None = None  # the name of the one at fault


class _Sample(NamedTuple):
    time: float
    totals: Mapping[Key, float]
    has_unread: bool


class Gauges:
    """They cost nothing between samples. One thread at a time may use them."""

    def __init__(self) -> None:
        self._samples = deque[_Sample]()
        self._last: Mapping[Key, float] = {}
        self._sums = defaultdict[Key, float](float)

    def sample(self, statistics: Statistics, shown: Iterable[str]) -> None:
        """Only the streams that are `shown` get rates of their own."""
        now, samples, counters = time.monotonic(), self._samples, dict(_counters(statistics))
        if samples and now - samples[-1].time > _LONGEST_GAP:
            samples.clear()
        # Streams and processes come and go, so their sums are made of gains.
        for key, count in counters.items():
            last = self._last.get(key, 0)
            self._sums[key[0], ""] += count - last if count >= last else count
        totals = dict(self._sums)
        for name in shown:
            totals.update({(what, name): counters[what, name] for what in ("delivered", "latency")})
        totals.update({("busy", name): each.busy_seconds for name, each in statistics.stages.items()})
        self._last = counters
        samples.append(_Sample(now, totals, statistics.unread_results > 0))
        while now - samples[0].time > _WINDOW_SECONDS:
            samples.popleft()

    def rate(self, what: str, of: str = "") -> float | None:
        """The slope of a fitted line, which stays steady although frames come in batches."""
        points = self._points((what, of))
        if len(points) < 2 or points[-1][0] == points[0][0]:
            return None
        times, counts = zip(*points, strict=True)
        return max(0.0, linear_regression(times, counts).slope)

    def latency(self, stream: str) -> float | None:
        frames = self._gain(("delivered", stream))
        return self._gain(("latency", stream)) / frames if frames else None

    def loads(self, statistics: Statistics, home: Home) -> list[Load]:
        decoding = None if home == "elsewhere" else self.rate("decoding")
        waiting = fmean(each.has_unread for each in self._samples)
        return [
            Load(name="decoding", kind="decode", busy=decoding and min(1, decoding / usable_cores())),
            *self._stage_loads(statistics.stages.values()),
            Load(name="consumer", kind="consumer", busy=waiting, queued=statistics.unread_results),
        ]

    def verdict(self, loads: list[Load], home: Home, *, has_lossless: bool) -> Verdict:
        """A lossless stream runs as fast as it can, so then something is always the limit."""
        seconds, delivered = self._samples[-1].time - self._samples[0].time, self._gain(("delivered", ""))
        if seconds < _LEAST_SECONDS or not delivered:
            return Verdict("")
        is_losing = self._gain(("dropped", "")) > _LOST_SHARE * delivered
        is_full = any((each.busy or 0) > NEARLY for each in loads)
        if not (has_lossless or is_losing or is_full):
            return Verdict("Keeping up with every stream.")
        load = self._limit(loads, home, is_losing=is_losing)
        if load.kind == "launch" and (load.busy or 0) > NEARLY:
            return Verdict(f"Limited by the host, in the stage {load.name}.", load.kind, load.name)
        return Verdict(f"Limited by {ADVICE[load.kind]}", load.kind, load.name)

    def _limit(self, loads: list[Load], home: Home, *, is_losing: bool) -> Load:
        """As `headrace bench` judges, with the model's busy time in place of its speed by itself."""
        decoding, *stages, consumer = loads
        model, host = (
            max((each for each in stages if each.kind == kind), key=_busy, default=decoding)
            for kind in ("device", "launch")
        )
        own_cores = self.rate("own") or 0
        if _busy(consumer) > NEARLY:
            return consumer
        if _busy(host) > NEARLY >= _busy(model):
            return host
        if home == "cpu":  # the cores are shared, so the larger user of them is the limit
            model_cores = min(own_cores, _busy(model) * usable_cores())
            if _busy(model) > _IDLE and model_cores > self._cores_for_used_frames():
                return model
            return (
                max(model, host, consumer, key=_busy) if is_losing and _busy(decoding) < _IDLE else decoding
            )
        if _busy(model) > NEARLY:
            return model
        if home == "gpu" and own_cores > NEARLY:
            return host
        return max(model, host, consumer, key=_busy) if is_losing else decoding

    def _cores_for_used_frames(self) -> float:
        """Of decoding. A decoder that is still filling its buffers is ahead of the model, however busy."""
        received, used = self._gain(("received", "")), self._gain(("used", ""))
        return (self.rate("decoding") or 0) * (used / received if used < received else 1)

    def _stage_loads(self, stages: Iterable[StageStatistics]) -> Iterator[Load]:
        """A model's subgraphs only enqueue, and its "collect" waits for the device. They make one row."""
        parts: list[StageStatistics] | None = None
        for stage in stages:
            if parts is None:
                yield self._load(stage.name, "launch", [stage])
                parts = [] if stage.name.rpartition("/")[2] == "preprocess" else None
                continue
            parts.append(stage)
            if stage.name.rpartition("/")[2] == "collect":
                yield self._load(f"{stage.name.removesuffix('collect')}model", "device", parts)
                parts = None

    def _load(self, name: str, kind: Bottleneck, stages: list[StageStatistics]) -> Load:
        return Load(
            name=name,
            kind=kind,
            busy=min(1, sum(self.rate("busy", each.name) or 0 for each in stages)),
            queued=sum(each.queued for each in stages),
            failed=sum(each.failed for each in stages),
        )

    def _points(self, key: Key) -> list[tuple[float, float]]:
        """Since the counter last began, as it does when a new stream takes a name."""
        points = list[tuple[float, float]]()
        for sample in self._samples:
            if key not in sample.totals or (points and sample.totals[key] < points[-1][1]):
                points.clear()
            if key in sample.totals:
                points.append((sample.time, sample.totals[key]))
        return points

    def _gain(self, key: Key) -> float:
        points = self._points(key)
        return points[-1][1] - points[0][1] if points else 0


def _busy(load: Load) -> float:
    return load.busy or 0


def _counters(statistics: Statistics) -> Iterator[tuple[Key, float]]:
    for name, stream in statistics.streams.items():
        yield ("delivered", name), stream.delivered
        yield ("dropped", name), stream.dropped - stream.dropped_by_reason.get("ended", 0)
        yield ("latency", name), stream.latency_seconds
        yield ("received", name), stream.received
        yield ("used", name), stream.received - stream.in_flight
    yield ("own", "process"), time.process_time()
    yield ("decoding", "no process"), 0
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if WORKER_MODULE in child.cmdline():
                yield ("decoding", str(child.pid)), sum(child.cpu_times()[:2])
