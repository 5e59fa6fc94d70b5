"""`open_cluster`: a pipeline whose streams run on a Ray cluster."""

import contextlib
import functools
import importlib.util
import re
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from typing import Any

from headrace.errors import UsageError
from headrace.pipeline.loops import Lane, Loop
from headrace.pipeline.supervisor import check_stream_counts
from headrace.scaling.core import Fleet, ShardedCore
from headrace.scaling.ray.session import AUTO, LOCAL, connection
from headrace.stages.models.model import Model
from headrace.stages.sources.source import Origin, Source, check_number
from headrace.stages.steps.wiring import Fork
from headrace.streaming.core import Core, Plan
from headrace.streaming.handles import BlockingPipeline, Pipeline, _Handle
from headrace.streaming.naming import Sources, as_source

MAX_WORKERS = 1024


class _OnRay(_Handle):
    def __init__(
        self,
        model: Model | Fork,
        sources: Sources,
        *,
        address: str,
        workers: int | None = None,
        **settings: Any,
    ) -> None:
        if importlib.util.find_spec("ray") is None:
            raise UsageError("A cluster needs Ray. Install it: pip install 'headrace[ray]'")
        _check_address(address)
        if workers is not None:
            check_number("workers", workers, whole=True)
            if workers > MAX_WORKERS:
                raise UsageError(f"workers must be at most {MAX_WORKERS}, not {workers}.")
        super().__init__(model, sources, **settings)
        if self._plan.trace is not None:
            raise UsageError("A trace follows one process. Leave it out, or run without Ray.")
        if self._plan.has_several_devices:
            raise UsageError(
                "A Ray worker takes one device. Name one, or leave device out: each GPU gets one."
            )
        self._address, self._workers = address, workers and int(workers)

    def _check_sources(self, sources: Mapping[str, Source], max_open: int) -> None:
        check_stream_counts(len(sources), 0, max_open)  # how many can be open depends on the workers
        for source in sources.values():
            _check_source(source)

    def _add(self, name: str, source: Origin | Source) -> Future[None]:
        _check_source(as_source(source, None))
        return super()._add(name, source)

    def _new_core(self, host: Loop | None) -> Core:
        return ShardedCore(self._plan, host, self._open_fleet)

    @contextlib.asynccontextmanager
    async def _open_fleet(self, plan: Plan, host: Loop) -> AsyncIterator[Fleet]:
        async with connection(self._address):
            with contextlib.closing(Lane("compile")) as lane:
                fleet = await lane.run(functools.partial(_fleet, plan, self._workers))
            yield fleet


def _fleet(plan: Plan, workers: int | None) -> Fleet:
    from headrace.scaling.ray.replicas import make_replicas  # Ray is slow to import

    replicas = make_replicas(plan, workers)
    return Fleet(replicas, plan.max_open * len(replicas))


def _check_address(address: object) -> None:
    found = isinstance(address, str) and re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+\]):([0-9]{1,5})", address)
    if address not in (LOCAL, AUTO) and not (found and 0 < int(found[1]) < 2**16):
        raise UsageError(
            f"{address!r} is not a Ray address. Give its head's HOST:PORT, 'auto' for the cluster that this "
            "machine belongs to, or 'local' for an embedded one."
        )


def _check_source(source: Source) -> None:
    if source.kind in ("iterable", "camera"):
        raise UsageError(
            f"Workers read their own frames, and {source.label} exists only here. "
            "Give a URL or a shared file, or run without Ray."
        )


class BlockingCluster(_OnRay, BlockingPipeline):
    pass


class _AsyncCluster(_OnRay, Pipeline):
    pass


class Cluster:
    """`async with open_cluster(...)` gives a Pipeline, and `with` a BlockingPipeline, that runs on Ray.

    `address` is the head's "HOST:PORT", "auto" for the cluster that this process or machine belongs to, or
    "local" for an embedded Ray. By default each GPU gets one of the `workers`, or each node if there is no
    GPU. Other settings are those of `open_pipeline`.
    """

    def __init__(
        self,
        model: Model | Fork,
        sources: Sources = (),
        *,
        address: str = AUTO,
        workers: int | None = None,
        **settings: Any,
    ) -> None:
        self._async = _AsyncCluster(model, sources, address=address, workers=workers, **settings)
        self._blocking = BlockingCluster(model, sources, address=address, workers=workers, **settings)

    async def __aenter__(self) -> Pipeline:
        return await self._async.__aenter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._async.__aexit__(kind, error, traceback)

    def __enter__(self) -> BlockingPipeline:
        return self._blocking.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._blocking.__exit__(kind, error, traceback)


open_cluster = Cluster
