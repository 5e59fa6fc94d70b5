"""What a replica's work costs it, and how much its cameras ask for.

Work is counted in ordinary frames: a tiled frame is several, and one without motion a fraction.
"""

import contextlib
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import psutil

from headrace.cores import usable_cores
from headrace.pipeline.statistics import StageStatistics
from headrace.pipeline.stream import Stream

USAGE_SECONDS = 1.0
_HALF_LIFE, _LEAST_SECONDS = 2.0, 2.5  # of what a speed goes by
_CONNECTED = ("running", "reconnecting")
_STARTING_SECONDS = 3.0  # in which a decode worker's time goes to its imports


class Usage(NamedTuple):
    """Since the last one."""

    seconds: float
    offered: float  # work
    served: float  # the part of it that was not dropped
    stage_seconds: float  # of the busiest stage
    core_seconds: float  # with decoding, for each core that there is
    demands: Mapping[str, float]  # the work a second that each live stream has offered


class Meter:
    def __init__(self) -> None:
        self._time, self._own_seconds = time.monotonic(), time.process_time()
        self._frames: dict[Stream, tuple[int, int]] = {}
        self._busy: dict[str, float] = {}
        self._decoding: dict[int, float] = {}

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._time >= USAGE_SECONDS

    def read(self, streams: Iterable[Stream], stages: Iterable[StageStatistics]) -> Usage:
        """A camera counts from the first reading that finds it connected, as it starts with a burst."""
        began, self._time = self._time, time.monotonic()
        seconds, before = self._time - began, self._frames
        counted = [each for each in streams if not each.policy.live or each.state in _CONNECTED]
        now = {each: (each.received - each.skipped, each.admitted) for each in (*before, *counted)}
        self._frames = {each: now[each] for each in counted}
        offered, served, demands = 0.0, 0.0, {}
        for stream, (wanted, admitted) in now.items():
            wanted_before, admitted_before = before.get(stream, (0, 0))
            offered += (work := (wanted - wanted_before) * stream.cost)
            served += (admitted - admitted_before) * stream.cost
            if stream.policy.live and stream in before:
                demands[stream.name] = work / seconds
        busy, self._busy = self._busy, {each.name: each.busy_seconds for each in stages}
        stage_seconds = max((total - busy.get(name, 0) for name, total in self._busy.items()), default=0)
        core_seconds = self._cpu_seconds() / usable_cores()
        if any(each.policy.live and each not in before for each in counted):
            return Usage(0, 0, 0, 0, 0, demands)
        return Usage(seconds, offered, served, stage_seconds, core_seconds, demands)

    def _cpu_seconds(self) -> float:
        own, self._own_seconds = self._own_seconds, time.process_time()
        before, self._decoding = self._decoding, {}
        for child in psutil.Process().children():
            with contextlib.suppress(psutil.Error):
                if time.time() - child.create_time() > _STARTING_SECONDS:
                    self._decoding[child.pid] = sum(child.cpu_times()[:2])
        decoding = sum(now - before.get(pid, now) for pid, now in self._decoding.items())
        return self._own_seconds - own + decoding


class Speed:
    """The work a second that a replica could do, going by the last seconds."""

    def __init__(self) -> None:
        self._sums, self._seconds = [0.0] * 4, 0.0
        self.measured: float | None = None

    def observe(self, usage: Usage) -> None:
        if not usage.offered:
            return
        kept, self._seconds = 0.5 ** (usage.seconds / _HALF_LIFE), self._seconds + usage.seconds
        news = usage.offered, usage.served, usage.stage_seconds, usage.core_seconds
        self._sums = [old * kept + new for old, new in zip(self._sums, news, strict=True)]
        offered, served, stage_seconds, core_seconds = self._sums
        if self._seconds >= _LEAST_SECONDS and served >= 1 and stage_seconds > 0:
            # A frame that is dropped has been decoded all the same.
            self.measured = 1 / max(stage_seconds / served, core_seconds / offered)
