"""What the preview's page shows of a pipeline, but for the pictures, as plain data."""

import collections
import hashlib
import math
import os
import secrets
import threading
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import attrs

from headrace.pipeline import StreamStatistics
from headrace.pipeline.events import Event
from headrace.scaling.coordinator import Coordinator
from headrace.stages.clips.folder import seconds_after_first
from headrace.streaming.core import Runner
from headrace.streaming.handles import recent_events, runner_of
from headrace.streaming.snapshots import MAX_STREAMS
from headrace.watching.gauges import Gauges, Home
from headrace.watching.server import AnyPipeline

_STATES_BY_INTEREST = ("running", "reconnecting", "connecting", "failed", "finished", "stopped", "queued")
_STREAM_FIELDS = ("name", "source", "state", "error", "delivered", "dropped", "failed")
_MOST_CLIPS = 1000  # more than the events shown, as a clip may play on after its event has left the list
_SAMPLE_SECONDS = 0.25  # at least, however many pages ask


class State:
    def __init__(self, pipeline: AnyPipeline) -> None:
        self._pipeline, self._gauges, self._lock = pipeline, Gauges(), threading.Lock()
        self._run = secrets.token_hex(8)  # by which a page knows another program on the same port
        self._sampled = -math.inf
        self._clips: dict[str, Path] = {}

    def now(self) -> dict[str, Any]:
        if (runner := runner_of(self._pipeline)) is None:
            return {"run": self._run, "open": False}
        with self._lock:
            return {"run": self._run, "open": True, **self._of(runner)}

    def clip(self, key: str) -> Path | None:
        """Only a clip that a page has been told of."""
        return self._clips.get(key)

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
            "events": [self._event(*each) for each in recent_events(self._pipeline)],
        }

    def _event(self, number: int, event: Event) -> dict[str, Any]:
        key = None
        if event.clip is not None and os.path.isfile(event.clip):  # noqa: PTH113 (Path.is_file may raise)
            key = hashlib.sha256(os.fsencode(event.clip)).hexdigest()[:16]
            self._clips[key] = Path(event.clip)
            if len(self._clips) > _MOST_CLIPS:
                del self._clips[next(iter(self._clips))]
        plain = attrs.evolve(event, value=None).to_dict()
        return {**plain, "number": number, "clip": key, "clip_seconds": seconds_after_first(event)}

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
