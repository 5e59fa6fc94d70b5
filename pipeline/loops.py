"""Waiting and calling across threads and event loops, whether trio's or asyncio's."""

import contextlib
import contextvars
import functools
import queue
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from concurrent import futures
from concurrent.futures import Future
from typing import Generic, NamedTuple, Protocol, TypeVar

import trio

from headrace.errors import PipelineError, UsageError
from headrace.threads import Stop, interrupt, start_daemon

T = TypeVar("T")
Callback = Callable[[], object]

CLEANUP_SECONDS = 0.4  # for a user's code to tidy up once it has been told to stop
_BRIEF_SECONDS = 0.012
_LONGEST_BLOCK = 0.1  # on Windows, Ctrl-C does not end the wait for a lock
_CUT_OFF = "its task was cancelled, or its event loop has closed"


class Event(Protocol):
    def set(self) -> None: ...

    async def wait(self) -> object: ...


class Call(NamedTuple, Generic[T]):
    """Work under way on another thread. A waiter who gives up cancels it."""

    future: Future[T]
    cancel: Callback

    async def result(self) -> T:
        try:
            await settled(self.future)
        except BaseException:
            self.cancel()
            raise
        return self.future.result()

    def block(self) -> T:
        try:
            return blocking_result(self.future)
        finally:
            if not self.future.done():
                self.cancel()


class Loop(ABC):
    """A running event loop."""

    @abstractmethod
    def call_soon(self, callback: Callback) -> bool:
        """Call from any thread. False if the loop has closed. The callback must not raise."""

    @abstractmethod
    def new_event(self) -> Event: ...

    @abstractmethod
    async def let_others_run(self) -> None: ...

    @abstractmethod
    async def finish(self, wait: Callable[[], Awaitable[None]]) -> None:
        """Wait to the end. A cancellation takes effect afterwards."""

    @abstractmethod
    def _spawn(self, function: Callable[[], Awaitable[None]], on_exit: Callback) -> Callback:
        """Start a task, on the loop's own thread. Returns what cancels it."""

    def start(self, function: Callable[[], Awaitable[T]], if_cut_off: str = _CUT_OFF) -> Call[T]:
        """From any thread, start `function` on this loop."""
        future: Future[T] = Future()
        cancels: list[Callback] = []

        async def settle() -> None:
            try:
                future.set_result(await function())
            except Exception as error:
                future.set_exception(error)
            except SystemExit as error:  # it would crash the user's loop from inside a task of ours
                future.set_exception(PipelineError(f"it raised {error!r}"))

        def on_exit() -> None:
            if not future.done():
                future.set_exception(PipelineError(if_cut_off))

        if not self.call_soon(lambda: cancels.append(self._spawn(settle, on_exit))):
            on_exit()
        return Call(future, lambda: self.call_soon(lambda: cancels[0]()))

    async def run(self, function: Callable[[], Awaitable[T]]) -> T:
        """From a trio task on any thread, await `function` on this loop. Cancellation crosses over."""
        call = self.start(function)
        try:
            return await call.result()
        except trio.Cancelled:
            with trio.move_on_after(CLEANUP_SECONDS, shield=True):
                await settled(call.future)
            raise


class TrioLoop(Loop):
    def __init__(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        self._context = contextvars.copy_context()

    def call_soon(self, callback: Callback) -> bool:
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(callback)
            return True
        return False

    def new_event(self) -> Event:
        return trio.Event()

    async def let_others_run(self) -> None:
        await trio.lowlevel.checkpoint()

    async def finish(self, wait: Callable[[], Awaitable[None]]) -> None:
        with trio.CancelScope(shield=True):
            await wait()

    def _spawn(self, function: Callable[[], Awaitable[None]], on_exit: Callback) -> Callback:
        scope = trio.CancelScope()

        async def task() -> None:
            try:
                with scope:
                    await function()
            finally:
                on_exit()

        # A nursery in the user's task would wrap the user's own exceptions in a group.
        try:
            trio.lowlevel.spawn_system_task(task, context=self._context.copy())
        except RuntimeError:  # the run is ending
            on_exit()
        return scope.cancel


class AsyncioLoop(Loop):
    def __init__(self) -> None:
        import asyncio  # already loaded wherever such a loop runs, and slow to load elsewhere

        self._asyncio = asyncio
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()

    def call_soon(self, callback: Callback) -> bool:
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback, context=self._context)
            return True
        return False

    def new_event(self) -> Event:
        return self._asyncio.Event()

    async def let_others_run(self) -> None:
        await self._asyncio.sleep(0)

    async def finish(self, wait: Callable[[], Awaitable[None]]) -> None:
        cancellation = None
        while True:  # AnyIO, and so FastAPI, cancels again at every await
            try:
                await wait()
                break
            except self._asyncio.CancelledError as error:
                cancellation = error
        if cancellation is not None:
            raise cancellation

    def _spawn(self, function: Callable[[], Awaitable[None]], on_exit: Callback) -> Callback:
        task = self._asyncio.ensure_future(function())
        task.add_done_callback(lambda _: on_exit())
        return task.cancel


def current_loop() -> Loop:
    if trio.lowlevel.in_trio_task():
        return TrioLoop()
    with contextlib.suppress(RuntimeError):
        if "asyncio" in sys.modules:
            return AsyncioLoop()
    raise UsageError("A pipeline needs trio or asyncio. In a blocking script, use headrace.stream.")


async def settled(future: Future[T]) -> None:
    """Wait on the current loop until a future is done. Cancelling the wait leaves the future alone."""
    loop = current_loop()
    done = loop.new_event()
    future.add_done_callback(lambda _: loop.call_soon(done.set))
    await done.wait()


async def result_of(future: Future[T]) -> T:
    await settled(future)
    return future.result()


def blocking_result(future: Future[T]) -> T:
    while not future.done():
        futures.wait([future], _LONGEST_BLOCK)
    return future.result()


def settle(future: Future[T], function: Callable[[], T]) -> None:
    try:
        future.set_result(function())
    except Exception as error:
        future.set_exception(error)
    except BaseException as error:  # sys.exit() in a user's code must not leave a waiter hanging
        future.set_exception(PipelineError(f"it raised {error!r}"))


class Signal:
    """Lets threads and tasks of any loop wait for a condition that another thread makes true."""

    def __init__(self) -> None:
        self._waiters: set[Callback] = set()

    def notify(self) -> None:
        while self._waiters:
            with contextlib.suppress(KeyError):  # another thread took the last one
                self._waiters.pop()()

    async def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._wait_once(condition)

    async def _wait_once(self, condition: Callable[[], object]) -> None:
        loop = current_loop()
        event = loop.new_event()

        def wake() -> None:
            loop.call_soon(event.set)

        self._waiters.add(wake)
        try:
            if not condition():
                await event.wait()
        finally:
            self._waiters.discard(wake)

    def block_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            gate = threading.Lock()
            gate.acquire()
            self._waiters.add(gate.release)
            try:
                while not condition() and not gate.acquire(timeout=_LONGEST_BLOCK):
                    pass
            finally:
                self._waiters.discard(gate.release)


class Lane:
    """One background thread that runs calls in turn."""

    def __init__(self, name: str, at_exit: Stop | None = None) -> None:
        self._name, self._at_exit = name, at_exit
        self._calls: queue.SimpleQueue[Callback | None] | None = None

    def submit(self, function: Callable[[], T]) -> Future[T]:
        if self._calls is None:
            self._calls = queue.SimpleQueue()
            start_daemon(self._name, functools.partial(self._serve, self._calls), self._at_exit)
        future: Future[T] = Future()
        self._calls.put(lambda: settle(future, function))
        return future

    async def run(self, function: Callable[[], T]) -> T:
        """Cancellation returns at once, and the call runs on."""
        return await result_of(self.submit(function))

    def close(self) -> None:
        """End the thread after the calls already submitted."""
        if self._calls is not None:
            self._calls.put(None)
            self._calls = None

    @staticmethod
    def _serve(calls: queue.SimpleQueue[Callback | None]) -> None:
        while call := calls.get():
            call()
            del call  # it may hold frames


def compiling_lane() -> Lane:
    """Compiling goes on after a cancellation, and takes too long for an exit to wait for its end."""
    return Lane("compile", at_exit=interrupt)


class Shortcut:
    """Runs calls that never block. While they are brief, it spares them the trip to a thread.

    A call on a thread needs the GIL all the same, and handing that to and fro can double its time.
    """

    def __init__(self, on_a_thread: Callable[[Callback], Awaitable[object]]) -> None:
        self._on_a_thread, self._usual_seconds = on_a_thread, _BRIEF_SECONDS

    async def run(self, function: Callback) -> None:
        if self._usual_seconds < _BRIEF_SECONDS:
            self._timed(function)
        else:
            await self._on_a_thread(lambda: self._timed(function))

    def _timed(self, function: Callback) -> None:
        started = time.thread_time()
        function()
        # An average, since some systems count a thread's time in ticks of 10 ms or more.
        self._usual_seconds += (time.thread_time() - started - self._usual_seconds) / 4
