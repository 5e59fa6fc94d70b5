"""What the preview's page shows of a pipeline, but for the pictures, as plain data."""

import collections
import math
import secrets
import threading
import time
from typing import Any
from urllib.parse import quote

import attrs

from headrace.pipeline import StreamStatistics
from headrace.scaling.coordinator import Coordinator
from headrace.streaming.core import Runner
from headrace.streaming.handles import runner_of
from headrace.streaming.snapshots import MAX_STREAMS
from headrace.watching.gauges import Gauges, Home
from headrace.watching.server import AnyPipeline

_STATES_BY_INTEREST = ("running", "reconnecting", "connecting", "failed", "finished", "stopped", "queued")
_STREAM_FIELDS = ("name", "source", "state", "error", "delivered", "dropped", "failed")
_SAMPLE_SECONDS = 0.25  # at least, however many pages ask


class State:
    def __init__(self, pipeline: AnyPipeline) -> None:
        self._pipeline, self._gauges, self._lock = pipeline, Gauges(), threading.Lock()
        self._run = secrets.token_hex(8)  # by which a page knows another program on the same port
        self._sampled = -math.inf

    def now(self) -> dict[str, Any]:
        if (runner := runner_of(self._pipeline)) is None:
            return {"run": self._run, "open": False}
        with self._lock:
            return {"run": self._run, "open": True, **self._of(runner)}

    def _of(self, runner: Runner) -> dict[str, Any]:
        statistics, gauges, home = runner.statistics(), self._gauges, _home(runner)
        streams = [each for each in statistics.streams.values() if each.state in _STATES_BY_INTEREST]
        by_interest = sorted(streams, key=lambda each: _STATES_BY_INTEREST.index(each.state))
        shown = {each.name for each in by_interest[:MAX_STREAMS]}
        if time.monotonic() - self._sampled >= _SAMPLE_SECONDS:
            gauges.sample(statistics, shown)
            self._sampled = time.monotonic()
        states = collections.Counter[str](each.state for each in streams)
        loads = gauges.loads(statistics, home)
        has_lossless = any(not each.policy.live for each in runner.roster.open.copy())
        verdict = gauges.verdict(loads, home, has_lossless=has_lossless) if states["running"] else None
        return {
            "device": runner.device.name if runner.device else "Ray" if home == "elsewhere" else "Host",
            "streams": [self._stream(each) for each in streams if each.name in shown],
            "states": {state: states[state] for state in _STATES_BY_INTEREST},
            "delivered": sum(each.delivered for each in streams),
            "rate": gauges.rate("delivered") if states["running"] else None,
            "loads": list(map(attrs.asdict, loads)),
            "verdict": verdict and attrs.asdict(verdict),
            "events": [],
        }

    def _stream(self, stream: StreamStatistics) -> dict[str, Any]:
        is_running = stream.state == "running"
        return {
            **{field: getattr(stream, field) for field in _STREAM_FIELDS},
            "key": quote(stream.name, errors="surrogatepass"),
            "rate": self._gauges.rate("delivered", stream.name) if is_running else None,
            "latency": self._gauges.latency(stream.name) if is_running else None,
            "counts": list(stream.counts.items()),
        }


def _home(runner: Runner) -> Home:
    if isinstance(runner, Coordinator) and runner.is_remote:
        return "elsewhere"
    return "gpu" if runner.device is not None and runner.device.is_gpu else "cpu"
