"""A program's hold on a pipeline, in an async form and a blocking one."""

import contextlib
import functools
import inspect
import itertools
import os
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Self, cast

import attrs

from headrace.checks import refusal
from headrace.errors import PipelineError, SourceError, UsageError
from headrace.pipeline import Statistics, StreamEvent, StreamStatistics
from headrace.pipeline.events import Event, events_of
from headrace.pipeline.loops import Call, Lane, Loop, blocking_result, current_loop, result_of
from headrace.pipeline.outbox import Delivery
from headrace.pipeline.requests import CLOSED, is_in_a_stage
from headrace.pipeline.stream import Stream
from headrace.stages.models.model import Model, OnePicture, picture_to_predict
from headrace.stages.pictures.picture import Picture
from headrace.stages.results.result import Result
from headrace.stages.sources.source import Mode, Origin, Source
from headrace.streaming.core import Core, OpenRunner, Runner
from headrace.streaming.naming import as_source, check_name
from headrace.streaming.plan import Plan
from headrace.threads import exiting

if TYPE_CHECKING:
    from headrace.gpu.driver.devices import Device

_FAILURES_NAMED = 5
_RECENT_EVENTS = 50
_TIME_SLICE = 0.002  # that a consumer may keep its event loop while results are ready


def _named(answer: object, path: str) -> Result:
    result = cast("Result", answer)  # only models and merges have touched it
    return attrs.evolve(result, stream=Path(path).stem, source=path) if path else result


class Handle:
    _usage: str

    def __init__(
        self,
        plan: Plan,
        open_runner: OpenRunner[Runner],
        mode: Mode | None,
        on_stream_end: Callable[[StreamStatistics], object] | None,
        on_event: Callable[[Event], object] | None,
        keep_open: bool,
    ) -> None:
        self._plan, self._open_runner, self.observers = plan, open_runner, plan.observers
        self._mode, self._on_stream_end, self._keep_open = mode, on_stream_end, keep_open
        self._on_event = on_event
        self._recent_events = deque[tuple[int, Event]](maxlen=_RECENT_EVENTS)
        self._event_numbers = itertools.count(1)
        self._started: Core[Runner] | None = None
        self._failed: list[Stream] = []
        self._failure_count = 0
        self._has_raised = False

    def statistics(self) -> Statistics:
        """A snapshot. Call it from any task or thread, also after the pipeline has closed."""
        return self._core.runner.statistics()

    @property
    def device(self) -> "Device | None":
        """The OpenCL device, or the fastest of several. None if the model runs without one, or on Ray."""
        return self._core.runner.device

    @property
    def batch(self) -> int:
        """The most frames that go through the model at once."""
        return self._core.runner.batch

    @property
    def _core(self) -> Core[Runner]:
        if self._started is None or not self._started.is_open:
            raise UsageError(f"The pipeline is not open. Use it in {self._usage}.")
        if self._is_inherited:
            raise UsageError(
                "This pipeline runs in the process that this one was forked from. Use it there, and pass its "
                "results on; or open another in a process started with multiprocessing's 'spawn' method."
            )
        return self._started

    @property
    def _is_inherited(self) -> bool:
        return self._started is not None and self._started.process != os.getpid()

    def _start(self, host: Loop | None) -> Core[Runner]:
        if self._started is not None:
            raise UsageError("A pipeline can be entered only once. Open a new one.")
        self._started = Core(self._plan, host, self._open_runner)
        return self._started

    def _add(self, name: str, source: Origin | Source) -> Future[None]:
        check_name(name)
        return self._core.call(functools.partial(self._core.runner.add, name, as_source(source, self._mode)))

    def _remove(self, name: str) -> Future[None]:
        return self._core.call(functools.partial(self._core.runner.remove, name))

    def _predict(self, picture: Picture) -> Call[object]:
        if is_in_a_stage.get():
            raise UsageError(
                "A stage cannot wait for predict, as the picture would queue behind the stage itself. "
                "Use Crops, or the model's own predict."
            )
        if self._core.is_closed:
            raise PipelineError(CLOSED)
        return self._core.runner.predict(picture)

    def _replace(self, model: Model, streams: Iterable[str] | str | None) -> Call[None]:
        if not isinstance(streams, Iterable | None):
            raise refusal("streams", streams, "a list of streams' names")
        names = None if streams is None else frozenset([streams] if isinstance(streams, str) else streams)
        return self._core.start(functools.partial(self._core.runner.lineup.replace, model, names))

    def _has_no_more(self) -> bool:
        core = self._core
        return core.is_closed or not (self._keep_open or core.runner.outbox.streams_left)

    def _is_worth_a_look(self) -> bool:
        return len(self._core.runner.outbox) > 0 or self._has_no_more()

    def _is_finished(self) -> bool:
        """Raises, once, what must not pass in silence."""
        if not self._has_no_more() or len(self._core.runner.outbox):
            return False
        if exiting.is_set() and threading.current_thread().daemon:
            raise SystemExit  # or it would take its streams for finished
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

    def _raise_fatal_error(self, core: Core[Runner]) -> None:
        if core.error is not None and not self._has_raised:
            self._has_raised = True
            raise core.error

    def _hand_over(self, delivery: Delivery) -> Result:
        if events := events_of(delivery.value):
            self._tell(events)
        return cast("Result", delivery.value)  # the wiring was checked

    def _tell(self, events: Sequence[Event]) -> None:
        self._recent_events += [(next(self._event_numbers), each) for each in events]
        if self._on_event is not None:
            for event in events:
                self._on_event(event)

    def _report_end(self, stream: Stream) -> object:
        self._tell(stream.last_events)
        if self._on_stream_end is not None:
            return self._on_stream_end(stream.statistics())
        if stream.state == "failed" and not stream.is_removed:
            self._failure_count += 1
            if len(self._failed) < _FAILURES_NAMED:
                self._failed.append(stream)
        return None

    def _tidy_up(self, core: Core[Runner], error: BaseException | None) -> None:
        if core.is_open:
            core.runner.outbox.discard()
            for stream in core.runner.outbox.abandon():
                self._tell(stream.last_events)
        if error is None:
            self._raise_fatal_error(core)

    def _has_no_more_events(self) -> bool:
        core = self._core
        return core.is_closed or not (self._keep_open or core.runner.roster.active)

    def _has_news(self, seen: int) -> bool:
        return self._core.runner.roster.events.count > seen or self._has_no_more_events()


def runner_of(handle: Handle) -> Runner | None:
    """None while the model compiles."""
    core = handle._started
    return core.runner if core is not None and core.is_open else None


def recent_events(handle: Handle) -> list[tuple[int, Event]]:
    """Each with a number of its own, the oldest first."""
    return list(handle._recent_events)


class AsyncHandle(Handle):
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
        if not self._is_inherited:
            await self._close(self._core, error)

    async def _close(self, core: Core[Runner], error: BaseException | None) -> None:
        core.stop()
        await self._loop.finish(lambda: core.changed.wait_until(lambda: core.is_closed))
        self._tidy_up(core, error)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Result:
        """The next result. A cancelled wait loses none."""
        outbox = self._core.runner.outbox
        while True:
            if time.monotonic() > self._next_pause:
                await self._loop.let_others_run()
                self._next_pause = time.monotonic() + _TIME_SLICE
            entry = outbox.take()
            if isinstance(entry, Delivery):
                result = self._hand_over(entry)
                if self._plan.gives_results:
                    return result
            elif entry is not None:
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

    async def predict(self, picture: OnePicture) -> Result:
        """The result for an RGB array or a picture's file, from a batch shared with the streams.

        It goes through the pipeline's model and its Crops, but is not tracked and meets none of your stages.
        """
        if isinstance(picture, str | os.PathLike):
            with contextlib.closing(Lane("read")) as lane:
                pixels, path = await lane.run(functools.partial(picture_to_predict, picture))
        else:
            pixels, path = picture_to_predict(picture)
        return _named(await self._predict(pixels).result(), path)

    async def replace_model(self, model: Model, streams: Iterable[str] | str | None = None) -> None:
        """Compile `model` beside the running one, then change over between two frames.

        It serves the named `streams`, or else `predict` and every stream that has no model of its own.
        If this raises, nothing has changed.
        """
        await self._replace(model, streams).result()

    async def events(self) -> AsyncIterator[StreamEvent]:
        """The streams' changes of state, starting with the recent ones. Each caller gets them all."""
        events, seen = self._core.runner.roster.events, 0
        while True:
            await events.changed.wait_until(functools.partial(self._has_news, seen))
            fresh, seen = events.since(seen)
            if not fresh:
                return
            for event in fresh:
                yield event


class BlockingHandle(Handle):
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
        if not self._is_inherited:
            self._close(self._core, error)

    def _close(self, core: Core[Runner], error: BaseException | None) -> None:
        core.stop()
        core.changed.block_until(lambda: core.is_closed)
        self._tidy_up(core, error)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        outbox = self._core.runner.outbox
        while True:
            entry = outbox.take()
            if isinstance(entry, Delivery):
                result = self._hand_over(entry)
                if self._plan.gives_results:
                    return result
            elif entry is not None:
                self._report_end(entry)
            elif self._is_finished():
                raise StopIteration
            else:
                outbox.changed.block_until(self._is_worth_a_look)

    def add_stream(self, name: str, source: Origin | Source) -> None:
        """Returns without waiting for the source."""
        blocking_result(self._add(name, source))

    def remove_stream(self, name: str) -> None:
        """No result of the stream comes after this returns, and its name is free."""
        blocking_result(self._remove(name))

    def predict(self, picture: OnePicture) -> Result:
        """The result for an RGB array or a picture's file, from a batch shared with the streams."""
        pixels, path = picture_to_predict(picture)
        self._check_thread("predict")
        return _named(self._predict(pixels).block(), path)

    def replace_model(self, model: Model, streams: Iterable[str] | str | None = None) -> None:
        """Compile `model` beside the running one, then change over between two frames."""
        self._check_thread("replace_model")
        self._replace(model, streams).block()

    def _check_thread(self, method: str) -> None:
        if self._core.is_this_thread:
            raise UsageError(f"Here {method} would block the pipeline's own thread. Call it from another.")

    def events(self) -> Iterator[StreamEvent]:
        """The streams' changes of state, starting with the recent ones. Each caller gets them all."""
        events, seen = self._core.runner.roster.events, 0
        while True:
            events.changed.block_until(functools.partial(self._has_news, seen))
            fresh, seen = events.since(seen)
            if not fresh:
                return
            yield from fresh
