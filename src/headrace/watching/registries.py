"""Several collectors of one kind in one Prometheus registry.

A registry refuses two collectors that give the same names, and a scrape must list each name only once. So
the first of them collects for all. A registry does not tell a collector who is asking; the call stack does.
"""

import inspect
from collections.abc import Iterable
from typing import TypeVar

from prometheus_client import CollectorRegistry, Metric

C = TypeVar("C")

_CALLS_SEARCHED = 4


def registered(kind: type[C]) -> list[C]:
    """The collectors of that kind in the registry that is calling, oldest first."""
    frame = inspect.currentframe()
    for _ in range(_CALLS_SEARCHED):
        if frame is None or (frame := frame.f_back) is None:
            break
        if isinstance(registry := frame.f_locals.get("self"), CollectorRegistry):
            return [each for each in list(registry._collector_to_names) if isinstance(each, kind)]
    return []


def merged(families: Iterable[Metric]) -> list[Metric]:
    by_name: dict[str, Metric] = {}
    for family in families:
        if (first := by_name.setdefault(family.name, family)) is not family:
            first.samples += family.samples
    return list(by_name.values())
