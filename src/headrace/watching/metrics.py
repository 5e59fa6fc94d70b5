"""A pipeline's statistics as Prometheus metrics, worked out only when they are scraped."""

import collections
import itertools
import time
import typing
from collections.abc import Iterator, Mapping
from typing import Self

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector

from headrace.checks import refusal
from headrace.errors import UsageError
from headrace.pipeline import StageStatistics, StreamStatistics
from headrace.pipeline.statistics import DropReason, StreamState
from headrace.watching.registries import merged, registered
from headrace.watching.server import LOOPBACK, AnyPipeline, Reply, Server, checked, statistics_of

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
# A removed stream stays for long enough that a scrape sees its last counts.
_REMOVED_SECONDS, _MOST_REMOVED = 60.0, 100

# By the field of the statistics: the metric's kind, name and help.
_OF_STREAMS = {
    "received": (CounterMetricFamily, "frames_received", "Frames that the source gave."),
    "delivered": (CounterMetricFamily, "frames_delivered", "Results that the program took."),
    "skipped": (CounterMetricFamily, "frames_skipped", "Frames left out by fps."),
    "failed": (CounterMetricFamily, "frames_failed", "Frames lost to an error."),
    "in_flight": (GaugeMetricFamily, "frames_in_flight", "Frames received and not yet accounted for."),
    "damaged": (CounterMetricFamily, "packets_damaged", "Packets that could not be decoded."),
    "reconnects": (CounterMetricFamily, "reconnects", "Times that the source was opened again."),
}
_OF_STAGES = {
    "queued": (GaugeMetricFamily, "stage_queued_batches", "Batches waiting in front of the stage."),
    "batches": (CounterMetricFamily, "stage_batches", "Batches that the stage handled."),
    "frames": (CounterMetricFamily, "stage_frames", "Frames that the stage handled."),
    "failed": (CounterMetricFamily, "stage_frames_failed", "Frames on which the stage raised."),
    "restarts": (CounterMetricFamily, "stage_restarts", "Times that the stage was restarted."),
    "busy_seconds": (CounterMetricFamily, "stage_busy_seconds", "Time that the stage spent on batches."),
}
_OF_ZONES = {
    "inside": (GaugeMetricFamily, "zone_inside", "Tracks that are in the zone now."),
    "entered": (CounterMetricFamily, "zone_entries", "Visits to the zone that have begun."),
    "exited": (CounterMetricFamily, "zone_exits", "Visits to the zone that have ended."),
    "seconds": (CounterMetricFamily, "zone_visit_seconds", "The length of the visits that have ended."),
}


class Metrics(Collector):
    """`with Metrics(pipeline) as metrics` serves `metrics.url`.

    A program with a Prometheus endpoint of its own registers the object there, and does not enter it.
    `name` becomes the label `pipeline`. Without one, a registry's later Metrics get 2, 3 and so on.
    """

    url: str

    def __init__(
        self, pipeline: AnyPipeline, *, port: int = 9464, host: str = LOOPBACK, name: str | None = None
    ) -> None:
        if not isinstance(name, str | None):
            raise refusal("name", name, "a string")
        self._pipeline, self._address, self._name = checked(pipeline), (host, port), name

    def __enter__(self) -> Self:
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        routes = {"/metrics": lambda query: Reply(generate_latest(registry), {"Content-Type": _TEXT_FORMAT})}
        self._server = Server("metrics", *self._address, routes)
        self.url = f"{self._server.url}/metrics"
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.close()

    def describe(self) -> list[Metric]:
        """A registry calls this once, as it takes the object in."""
        taken = {each._name for each in registered(Metrics) if each is not self}
        if self._name is None and None in taken:
            self._name = next(name for name in map(str, itertools.count(2)) if name not in taken)
        elif self._name in taken:
            raise UsageError(f"The registry has Metrics named {self._name!r} already. Give another name.")
        return [] if taken else list(self._families())

    def collect(self) -> list[Metric]:
        together = registered(Metrics)
        if self not in together:
            return list(self._labelled())
        return (
            merged(family for each in together for family in each._labelled()) if self is together[0] else []
        )

    def _labelled(self) -> Iterator[Metric]:
        for family in self._families():
            for sample in family.samples if self._name else ():
                sample.labels["pipeline"] = _as_unicode(self._name or "")
            yield family

    def _families(self) -> Iterator[Metric]:
        statistics = statistics_of(self._pipeline)
        if statistics is None:
            return
        streams = {_as_unicode(name): stream for name, stream in statistics.streams.items()}
        begun = {name: each for name, each in streams.items() if each.state not in ("queued", "removed")}
        begun |= _just_removed(streams)
        yield from _fields("stream", begun, _OF_STREAMS)
        yield from _stream_details(begun)
        yield from _places(begun)
        yield from _fields("stage", statistics.stages, _OF_STAGES)
        counts = collections.Counter(stream.state for stream in streams.values())
        states = GaugeMetricFamily("headrace_streams", "Streams in each state.", labels=["state"])
        for state in typing.get_args(StreamState):
            states.add_metric([state], counts[state])
        yield states
        yield GaugeMetricFamily("headrace_slots", "Batches that can be in the model.", statistics.slots)
        yield GaugeMetricFamily("headrace_slots_free", "Slots that hold no batch.", statistics.free_slots)
        yield GaugeMetricFamily(
            "headrace_results_unread", "Results that the program has yet to take.", statistics.unread_results
        )


def _just_removed(streams: Mapping[str, StreamStatistics]) -> dict[str, StreamStatistics]:
    earliest = time.time() - _REMOVED_SECONDS
    names = [name for name, each in streams.items() if each.state == "removed" and each.since > earliest]
    return {
        name: streams[name] for name in sorted(names, key=lambda name: streams[name].since)[-_MOST_REMOVED:]
    }


def _as_unicode(name: str) -> str:
    """A file's name may hold bytes that are no UTF-8."""
    return name.encode(errors="backslashreplace").decode()


def _fields(
    label: str,
    records: Mapping[str, StreamStatistics | StageStatistics],
    families: Mapping[str, tuple[type[Metric], str, str]],
) -> Iterator[Metric]:
    for field, (kind, name, help) in families.items():
        family = typing.cast(type[GaugeMetricFamily], kind)(f"headrace_{name}", help, labels=[label])
        for key, record in records.items():
            family.add_metric([key], getattr(record, field))
        yield family


def _stream_details(streams: Mapping[str, StreamStatistics]) -> list[Metric]:
    up = GaugeMetricFamily("headrace_stream_up", "1 while frames arrive.", labels=["stream"])
    dropped = CounterMetricFamily("headrace_frames_dropped", "Frames dropped.", labels=["stream", "reason"])
    latency = SummaryMetricFamily(
        "headrace_latency_seconds", "From a frame's arrival to its result.", labels=["stream"]
    )
    for name, stream in streams.items():
        up.add_metric([name], stream.state == "running")
        latency.add_metric([name], stream.delivered, stream.latency_seconds)
        for reason in typing.get_args(DropReason):
            dropped.add_metric([name, reason], stream.dropped_by_reason.get(reason, 0))
    return [up, dropped, latency]


def _places(streams: Mapping[str, StreamStatistics]) -> list[Metric]:
    of_zones = {
        count: typing.cast(type[GaugeMetricFamily], kind)(f"headrace_{name}", help, labels=["stream", "zone"])
        for count, (kind, name, help) in _OF_ZONES.items()
    }
    crossings = CounterMetricFamily(
        "headrace_line_crossings", "Crossings of the line.", labels=["stream", "line", "direction"]
    )
    for name, stream in streams.items():
        for place, counts in stream.counts.items():
            for count, value in counts.items():
                if count in of_zones:
                    of_zones[count].add_metric([name, _as_unicode(place)], value)
                else:
                    crossings.add_metric([name, _as_unicode(place), count], value)
    return [*of_zones.values(), crossings]
