"""A program's hold on a pipeline, in an async form and a blocking one."""

import functools
import inspect
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Self

from headrace.errors import PipelineError, SourceError, UsageError
from headrace.pipeline import Statistics, StreamEvent, StreamStatistics
from headrace.pipeline.loops import Loop, current_loop, result_of
from headrace.pipeline.stream import Item, Stream
from headrace.pipeline.supervisor import check_stream_counts
from headrace.stages.models.model import Model
from headrace.stages.results.result import Result
from headrace.stages.sources.source import Mode, Origin, Source, check_mode, check_number
from headrace.stages.steps.wiring import Chain, Fork, check_wiring, steps_of
from headrace.stages.tracking import Tracker
from headrace.streaming.core import Core, Plan, Tap
from headrace.streaming.naming import Sources, as_source, check_name, named_sources, takes_turns

if TYPE_CHECKING:
    from headrace.gpu.driver.devices import Device

_FAILURES_NAMED = 5
_TIME_SLICE = 0.002  # that a consumer may keep its event loop while results are ready


class _Handle:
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
        check_mode(mode)
        check_number("max_open", max_open, whole=True)
        check_number("device_timeout", device_timeout)
        if not isinstance(track, bool | Tracker | None):
            raise UsageError(f"track is {track!r}. Pass True, or a headrace.Tracker with your settings.")
        tracker = Tracker() if track is True else track or None
        self._taps: list[Tap] = []  # called on the pipeline's thread, while the picture is still on loan
        self._plan = Plan(
            steps=check_wiring([model, *steps_of(tracker), *steps_of(then)]),
            sources=named_sources(sources, mode),
            execution={
                "backends": backends,
                "device": device,
                "precision": precision,
                "stages": stages,
                "profile": trace is not None,
            },
            batch=batch,
            images=bool(images),
            taps=self._taps,
            trace=trace,
            max_open=max_open,
            device_timeout=device_timeout,
            logs_failures=on_stream_end is None,
        )
        self._check_sources(self._plan.sources, max_open)
        self._mode, self._on_stream_end, self._keep_open = mode, on_stream_end, keep_open
        self._started: Core | None = None
        self._failed: list[Stream] = []
        self._failure_count = 0
        self._has_raised = False

    def statistics(self) -> Statistics:
        """A snapshot. Call it from any task or thread, also after the pipeline has closed."""
        return self._core.supervisor.statistics()

    @property
    def device(self) -> "Device | None":
        """The OpenCL device, or the fastest of several. None if the model runs without one, or on Ray."""
        return self._core.assembly.device

    @property
    def batch(self) -> int:
        """The most frames that go through the model at once."""
        return self._core.assembly.batch

    @property
    def _core(self) -> Core:
        if self._started is None or not self._started.is_open:
            raise UsageError(f"The pipeline is not open. Use it in {self._usage}.")
        return self._started

    _usage: str

    def _start(self, host: Loop | None) -> Core:
        if self._started is not None:
            raise UsageError("A pipeline can be entered only once. Open a new one.")
        self._started = self._new_core(host)
        return self._started

    def _new_core(self, host: Loop | None) -> Core:
        if not self._plan.has_several_devices:
            return Core(self._plan, host)
        if self._plan.trace is not None:  # before a core makes the file
            wanted = self._plan.execution["device"]
            raise UsageError(f"A trace follows one device, and device is {wanted!r}. Trace each by itself.")
        from headrace.scaling.core import ShardedCore  # it builds on this package
        from headrace.scaling.devices import open_devices

        return ShardedCore(self._plan, host, open_devices)

    def _check_sources(self, sources: Mapping[str, Source], max_open: int) -> None:
        always_open = sum(not takes_turns(source) for source in sources.values())
        # How many streams several devices can keep open is known once they have been found.
        check_stream_counts(len(sources), 0 if self._plan.has_several_devices else always_open, max_open)

    def _add(self, name: str, source: Origin | Source) -> Future[None]:
        check_name(name)
        return self._core.call(functools.partial(self._core.add, name, as_source(source, self._mode)))

    def _remove(self, name: str) -> Future[None]:
        return self._core.call(functools.partial(self._core.supervisor.remove, name))

    def _has_no_more(self) -> bool:
        core = self._core
        return core.is_closed or not (self._keep_open or core.supervisor.outbox.streams_left)

    def _is_worth_a_look(self) -> bool:
        return len(self._core.supervisor.outbox) > 0 or self._has_no_more()

    def _is_finished(self) -> bool:
        """Raises, once, what must not pass in silence."""
        if not self._has_no_more() or len(self._core.supervisor.outbox):
            return False
        self._raise_fatal_error(self._core)
        failed = [stream for stream in self._failed if not stream.is_removed]
        unnamed = self._failure_count - len(self._failed)
        self._failed, self._failure_count = [], 0
        if failed:
            first = failed[0].failure
            assert first is not None
            lines = [f"Stream {stream.name!r} failed. {stream.error}" for stream in failed]
            kind = SourceError if isinstance(first, SourceError) else PipelineError
            raise kind(
                "\n".join(lines) + (f"\n{unnamed} more failed." if unnamed else "")
            ) from first.__cause__
        return True

    def _raise_fatal_error(self, core: Core) -> None:
        if core.error is not None and not self._has_raised:
            self._has_raised = True
            raise core.error

    def _report_end(self, stream: Stream) -> object:
        if self._on_stream_end is not None:
            return self._on_stream_end(stream.statistics())
        if stream.state == "failed" and not stream.is_removed:
            self._failure_count += 1
            if len(self._failed) < _FAILURES_NAMED:
                self._failed.append(stream)
        return None

    def _tidy_up(self, core: Core, error: BaseException | None) -> None:
        if core.is_open:
            core.supervisor.outbox.discard()
        if error is None:
            self._raise_fatal_error(core)

    def _has_no_more_events(self) -> bool:
        core = self._core
        return core.is_closed or not (self._keep_open or core.supervisor.roster.active)

    def _has_news(self, seen: int) -> bool:
        return self._core.supervisor.events.count > seen or self._has_no_more_events()


class Pipeline(_Handle):
    """`async with open_pipeline(model, sources) as pipeline`, under trio or asyncio; then iterate it.

    Entering compiles the model, on another thread, and never waits for a camera. Iteration ends when no
    stream is left, unless `keep_open`. If a stream has failed for good and there is no `on_stream_end`,
    it raises instead. `on_stream_end` may be async, and is called after that stream's last result.
    """

    _usage = "`async with`"
    _next_pause = 0.0

    async def __aenter__(self) -> Self:
        self._loop = current_loop()
        core = self._start(self._loop)
        try:
            await core.changed.wait_until(lambda: core.is_open or core.is_closed)
            self._raise_fatal_error(core)
        except BaseException as error:
            await self._close(core, error)
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._close(self._core, error)

    async def _close(self, core: Core, error: BaseException | None) -> None:
        core.stop()
        await self._loop.finish(lambda: core.changed.wait_until(lambda: core.is_closed))
        self._tidy_up(core, error)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Result:
        """The next result. A cancelled wait loses none."""
        outbox = self._core.supervisor.outbox
        while True:
            if time.monotonic() > self._next_pause:
                await self._loop.let_others_run()
                self._next_pause = time.monotonic() + _TIME_SLICE
            entry = outbox.take()
            if isinstance(entry, Item):
                result: Result = entry.value
                return result
            if entry is not None:
                if inspect.isawaitable(reply := self._report_end(entry)):
                    await reply
            elif self._is_finished():
                raise StopAsyncIteration
            else:
                await outbox.changed.wait_until(self._is_worth_a_look)

    async def add_stream(self, name: str, source: Origin | Source) -> None:
        """Returns without waiting for the source. Safe from any task."""
        await result_of(self._add(name, source))

    async def remove_stream(self, name: str) -> None:
        """No result of the stream comes after this returns, and its name is free. Safe from any task."""
        await result_of(self._remove(name))

    async def events(self) -> AsyncIterator[StreamEvent]:
        """The streams' changes of state, starting with the recent ones. Each caller gets them all."""
        events, seen = self._core.supervisor.events, 0
        while True:
            await events.changed.wait_until(functools.partial(self._has_news, seen))
            fresh, seen = events.since(seen)
            if not fresh:
                return
            for event in fresh:
                yield event


class BlockingPipeline(_Handle):
    """`with stream(model, sources) as results`: a Pipeline for blocking scripts, safe from any thread."""

    _usage = "`with`"

    def __enter__(self) -> Self:
        if inspect.iscoroutinefunction(self._on_stream_end):
            raise UsageError("on_stream_end is async. Make it a plain function, or use open_pipeline.")
        core = self._start(None)
        try:
            core.changed.block_until(lambda: core.is_open or core.is_closed)
            self._raise_fatal_error(core)
        except BaseException as error:
            self._close(core, error)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close(self._core, error)

    def _close(self, core: Core, error: BaseException | None) -> None:
        core.stop()
        core.changed.block_until(lambda: core.is_closed)
        self._tidy_up(core, error)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        outbox = self._core.supervisor.outbox
        while True:
            entry = outbox.take()
            if isinstance(entry, Item):
                result: Result = entry.value
                return result
            if entry is not None:
                self._report_end(entry)
            elif self._is_finished():
                raise StopIteration
            else:
                outbox.changed.block_until(self._is_worth_a_look)

    def add_stream(self, name: str, source: Origin | Source) -> None:
        """Returns without waiting for the source."""
        self._add(name, source).result()

    def remove_stream(self, name: str) -> None:
        """No result of the stream comes after this returns, and its name is free."""
        self._remove(name).result()

    def events(self) -> Iterator[StreamEvent]:
        """The streams' changes of state, starting with the recent ones. Each caller gets them all."""
        events, seen = self._core.supervisor.events, 0
        while True:
            events.changed.block_until(functools.partial(self._has_news, seen))
            fresh, seen = events.since(seen)
            if not fresh:
                return
            yield from fresh
