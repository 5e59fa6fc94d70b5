"""Run a model over streams: `open_pipeline` in an async program, `stream` in a script, or `open_cluster`."""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from headrace.checks import check_number, refusal
from headrace.errors import UsageError
from headrace.pipeline import StreamStatistics
from headrace.pipeline.events import Event
from headrace.pipeline.supervisor import check_stream_counts
from headrace.scaling.devices import open_devices
from headrace.scaling.ray import cluster
from headrace.scaling.ray.session import AUTO
from headrace.stages.models.model import Model
from headrace.stages.sources.source import Mode, Origin, Source, check_mode
from headrace.stages.steps.wiring import Chain, Fork, check_wiring, steps_of
from headrace.stages.tracking.settings import Tracker
from headrace.streaming.core import OpenRunner, Runner
from headrace.streaming.handles import AsyncHandle, BlockingHandle, Handle
from headrace.streaming.lineup import check_source, lowest_scores, own_models
from headrace.streaming.local import open_local
from headrace.streaming.naming import Sources, as_source, named_sources, takes_turns
from headrace.streaming.plan import Plan


class _Opening(Handle):
    _gives_results = True

    def __init__(
        self,
        model: Model | Fork,
        sources: Sources = (),
        *,
        mode: Mode | None = None,
        backends: Sequence[str] = ("opencl",),
        device: str | int | Sequence[str | int] | None = None,
        precision: str = "auto",
        batch: int | None = None,
        stages: int | None = None,
        track: bool | Tracker | None = False,
        then: Chain | None = None,
        images: bool = False,
        max_open: int = 32,
        on_stream_end: Callable[[StreamStatistics], object] | None = None,
        on_event: Callable[[Event], object] | None = None,
        keep_open: bool = False,
        device_timeout: float = 60.0,
        trace: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(model, Model | Fork):
            raise UsageError(
                f"A pipeline needs a model, not a {type(model).__name__}. Pass headrace.load(...)."
            )
        if not (on_stream_end is None or callable(on_stream_end)):
            raise UsageError("on_stream_end must be a function that takes a stream's statistics.")
        if not (on_event is None or callable(on_event)) or inspect.iscoroutinefunction(on_event):
            raise UsageError(
                "on_event must be a plain function that takes an event. For async work, pass a queue's "
                "put_nowait."
            )
        check_mode(mode)
        check_number("max_open", max_open, whole=True)
        check_number("device_timeout", device_timeout)
        if not isinstance(track, bool | Tracker | None):
            raise UsageError(f"track is {track!r}. Pass True, or a headrace.Tracker with your settings.")
        tracker = Tracker() if track is True else track or None
        chain, named = [model, *steps_of(tracker), *steps_of(then)], named_sources(sources, mode)
        steps = check_wiring(chain, own_models(named.values()))
        for source in named.values():
            check_source(steps, source)
        plan = Plan(
            chain=chain,
            steps=steps,
            sources=named,
            lowest_scores=lowest_scores(model, named.values()),
            execution={
                "backends": backends,
                "device": device,
                "precision": precision,
                "stages": stages,
                "profile": trace is not None,
            },
            batch=batch,
            images=bool(images),
            observers=[],
            trace=trace,
            max_open=max_open,
            device_timeout=device_timeout,
            logs_failures=on_stream_end is None,
            gives_results=self._gives_results,
        )
        super().__init__(plan, self._opener(plan), mode, on_stream_end, on_event, keep_open)

    def _opener(self, plan: Plan) -> OpenRunner[Runner]:
        if not plan.has_several_devices:
            always_open = sum(not takes_turns(source) for source in plan.sources.values())
            check_stream_counts(len(plan.sources), always_open, plan.max_open)
            return open_local
        # How many streams several devices can keep open is known once they have been found.
        check_stream_counts(len(plan.sources), 0, plan.max_open)
        return open_devices


class Pipeline(_Opening, AsyncHandle):
    """`async with open_pipeline(model, sources) as pipeline`, under trio or asyncio; then iterate it.

    Entering compiles the model, on another thread, and never waits for a camera. Iteration ends when no
    stream is left, unless `keep_open`. If a stream has failed for good and there is no `on_stream_end`,
    it raises instead. `on_stream_end` may be async, and is called after that stream's last result.
    `on_event` is called for every event, also for those of a stream that is removed or cut off by closing.
    """


class BlockingPipeline(_Opening, BlockingHandle):
    """`with stream(model, sources) as results`: a Pipeline for blocking scripts, safe from any thread."""


class _OnRay(_Opening):
    def __init__(
        self,
        model: Model | Fork,
        sources: Sources,
        *,
        address: str,
        workers: int | None = None,
        results: bool = True,
        **settings: Any,
    ) -> None:
        cluster.check_settings(address, workers)
        if not isinstance(results, bool):
            raise refusal("results", results, "True, or False to leave them to your stages on the workers")
        self._gives_results = results
        self._address, self._workers = address, workers and int(workers)
        super().__init__(model, sources, **settings)

    def _opener(self, plan: Plan) -> OpenRunner[Runner]:
        cluster.check_plan(plan)
        return functools.partial(cluster.open_workers, self._address, self._workers)

    def _add(self, name: str, source: Origin | Source) -> Future[None]:
        cluster.check_added_source(as_source(source, None))
        return super()._add(name, source)


class BlockingCluster(_OnRay, BlockingPipeline):
    pass


class _AsyncCluster(_OnRay, Pipeline):
    pass


class Cluster:
    """`async with open_cluster(...)` gives a Pipeline, and `with` a BlockingPipeline, that runs on Ray.

    `address` is the head's "HOST:PORT", "auto" for the cluster that this process or machine belongs to, or
    "local" for an embedded Ray. By default each GPU gets one of the `workers`, or each node if there is no
    GPU. With `results=False`, results end at your last stage, on the workers, and iterating gives none: it
    only serves `on_event` and `on_stream_end` until the streams have ended. Other settings are
    those of `open_pipeline`.
    """

    def __init__(
        self,
        model: Model | Fork,
        sources: Sources = (),
        *,
        address: str = AUTO,
        workers: int | None = None,
        results: bool = True,
        **settings: Any,
    ) -> None:
        settings |= {"address": address, "workers": workers, "results": results}
        self._async = _AsyncCluster(model, sources, **settings)
        self._blocking = BlockingCluster(model, sources, **settings)

    async def __aenter__(self) -> Pipeline:
        return await self._async.__aenter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._async.__aexit__(kind, error, traceback)

    def __enter__(self) -> BlockingPipeline:
        return self._blocking.__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._blocking.__exit__(kind, error, traceback)


open_pipeline = Pipeline
stream = BlockingPipeline
open_cluster = Cluster
