"""What a pipeline on Ray can be asked to do, and how it is opened."""

import contextlib
import functools
import importlib.util
import re
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import trio

from headrace.checks import check_number
from headrace.errors import UsageError
from headrace.pipeline.loops import Loop
from headrace.pipeline.supervisor import check_stream_counts
from headrace.scaling.coordinator import Coordinator, coordinating
from headrace.scaling.ray.internals import check_embeddable
from headrace.scaling.ray.session import AUTO, LOCAL, connection, while_connected
from headrace.stages.sources.source import Source
from headrace.streaming.plan import Plan

if TYPE_CHECKING:
    from headrace.scaling.ray.fleet import RayFleet

MAX_WORKERS = 1024
_WITHDRAWING_SECONDS = 2.0


@contextlib.asynccontextmanager
async def open_workers(
    address: str, workers: int | None, plan: Plan, host: Loop
) -> AsyncIterator[Coordinator]:
    async with connection(address):
        fleet = await while_connected(functools.partial(_fleet, plan, workers))
        try:
            replicas = await fleet.first_replicas()
            growing = None if address == LOCAL else fleet
            async with coordinating(
                replicas, plan, host, plan.max_open * len(replicas), growing
            ) as coordinator:
                yield coordinator
        finally:
            with trio.move_on_after(_WITHDRAWING_SECONDS, shield=True):  # the connection may outlast us
                await fleet.ask_for(0, 0)


def _fleet(plan: Plan, workers: int | None) -> "RayFleet":
    from headrace.scaling.ray.fleet import RayFleet  # Ray is slow to import

    return RayFleet(plan, workers, MAX_WORKERS)


def check_settings(address: object, workers: int | None) -> None:
    if importlib.util.find_spec("ray") is None:
        raise UsageError("A cluster needs Ray. Install it: pip install 'headrace[ray]'")
    _check_address(address)
    if address == LOCAL:
        check_embeddable()
    if workers is not None:
        check_number("workers", workers, whole=True, most=MAX_WORKERS)


def check_plan(plan: Plan) -> None:
    check_stream_counts(len(plan.sources), 0, plan.max_open)  # how many can be open depends on the workers
    for source in plan.sources.values():
        check_source(source)
    if plan.trace is not None:
        raise UsageError("A trace follows one process. Leave it out, or run without Ray.")
    if plan.has_several_devices:
        raise UsageError("A Ray worker takes one device. Name one, or leave device out: each GPU gets one.")


def _check_address(address: object) -> None:
    found = isinstance(address, str) and re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):([0-9]{1,5})", address)
    if address not in (LOCAL, AUTO) and not (found and 0 < int(found[1]) < 2**16):
        raise UsageError(
            f"{address!r} is not a Ray address. Give its head's HOST:PORT, 'auto' for the cluster that this "
            "machine belongs to, or 'local' for an embedded one."
        )


def check_added_source(source: Source) -> None:
    """Once the cluster is open. A model that cannot be sent must not end it."""
    from headrace.scaling.ray.replicas import pickled_for_workers

    check_source(source)
    pickled_for_workers(getattr(getattr(source.model, "head", None), "function", None))


def check_source(source: Source) -> None:
    if source.kind in ("iterable", "camera"):
        raise UsageError(
            f"Workers read their own frames, and {source.label} exists only here. "
            "Give a URL or a shared file, or run without Ray."
        )
