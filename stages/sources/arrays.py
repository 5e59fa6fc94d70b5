"""The reader of a user's iterable: a thread pulls from a plain one, the user's own loop from an async one."""

import contextlib
import functools
import math
import numbers
import os
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable
from typing import Any

import numpy as np
import trio

from headrace.errors import SourceError
from headrace.pipeline.intake import Intake
from headrace.pipeline.item import Item
from headrace.pipeline.loops import CLEANUP_SECONDS, Lane, Loop, Signal, settled
from headrace.stages.pictures.layout import check_size
from headrace.stages.pictures.picture import Picture
from headrace.stages.sources.capture import Capture
from headrace.stages.sources.source import Source
from headrace.stages.sources.worker.messages import Allowance
from headrace.stages.sources.worker.timeline import DEFAULT_STEP, ROUNDING, Timeline, is_sampled

_PAUSE = 0.001  # between looks at the mail, so that a quick source does not wake the pipeline for each frame
_BYTES_WORTH_THE_GIL = 2**17


class ArrayReader:
    def __init__(self, source: Source, host: Loop, shares: Callable[[Source], tuple[Allowance, int]]) -> None:
        self._source, self._host, self._shares = source, host, shares
        self._mail: deque[Callable[[Intake[Capture]], None]] = deque()  # to be done on the pipeline's thread
        self._mail_came, self._leases_came = Signal(), Signal()
        self._lent = self._returned = 0  # each has one writer
        self._lease_limit = 1
        self._is_stopped, self._is_live = False, source.is_live
        self._timeline = Timeline()
        self._index = 0
        self._previous: float | None = None
        self._clock_zero: float | None = None

    async def read(self, stream: Intake[Capture]) -> None:
        self._allowance = self._shares(self._source)[0]
        error: Exception | None = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._forward, stream)
            try:
                await self._pull_all(stream)
            except Exception as raised:
                error = raised
            nursery.cancel_scope.cancel()
        self._deliver_mail(stream)
        if error is not None:
            raise error

    def take_back(self, leases: list[int]) -> None:
        self._returned += len(leases)
        # Waking a thread costs more than a frame does, so it is woken for several. A camera cannot wait.
        if self._is_live or 2 * (self._lent - self._returned) <= self._lease_limit:
            self._leases_came.notify()

    async def _pull_all(self, stream: Intake[Capture]) -> None:
        target: Any = self._source.target
        while True:
            before = self._index
            if isinstance(target, AsyncIterable):
                await self._host.run(functools.partial(self._pull_async, target))
            else:
                await self._pull_on_a_thread(target)
            if not self._source.loop or self._index == before or self._is_stopped:
                return
            self._deliver_mail(stream)
            stream.generation += 1

    async def _pull_on_a_thread(self, arrays: Iterable[Any]) -> None:
        lane = Lane("source")
        pulled = lane.submit(lambda: self._pull(arrays))
        lane.close()
        try:
            await settled(pulled)
        except trio.Cancelled:
            self._is_stopped = True
            self._leases_came.notify()
            with trio.move_on_after(CLEANUP_SECONDS, shield=True):
                await settled(pulled)
            raise
        pulled.result()

    def _pull(self, arrays: Iterable[Any]) -> None:
        iterator = iter(arrays)
        with contextlib.closing(iterator) if isinstance(iterator, Generator) else contextlib.nullcontext():
            for entry in iterator:
                self._accept(entry)
                self._leases_came.block_until(self._may_go_on)
                if self._is_stopped:
                    return

    async def _pull_async(self, arrays: AsyncIterable[Any]) -> None:
        iterator = aiter(arrays)
        with_cleanup = isinstance(iterator, AsyncGenerator)
        async with contextlib.aclosing(iterator) if with_cleanup else contextlib.nullcontext():  # type: ignore[type-var]
            async for entry in iterator:
                self._accept(entry)
                await self._host.let_others_run()  # the iterable may never suspend
                await self._leases_came.wait_until(self._may_go_on)
                if self._is_stopped:
                    return

    def _may_go_on(self) -> bool:
        return self._is_stopped or self._lent - self._returned < self._lease_limit

    def _accept(self, entry: Any) -> None:
        array, stamp = entry if isinstance(entry, tuple) and len(entry) == 2 else (entry, None)
        try:
            rgb = _checked(array, stamp)
        except SourceError as error:
            if not self._index:
                raise
            trouble = f"Cannot read frame {self._index} of {self._source.label}: {error}."
            return self._post(lambda stream: stream.lose(trouble))
        if stamp is None and self._is_live:
            self._clock_zero = self._clock_zero or time.monotonic()
            stamp = time.monotonic() - self._clock_zero
        now = self._timeline.place(None if stamp is None else float(stamp), DEFAULT_STEP)
        if self._source.start and now < self._source.start - ROUNDING:
            self._previous = now if self._source.absolute_frames else self._previous
            return self._post(lambda stream: stream.skip(1)) if self._source.absolute_frames else None
        if self._source.end is not None and now >= self._source.end - ROUNDING:
            self._is_stopped = True
            return None
        previous, self._previous = self._previous, now
        if not is_sampled(now, previous, self._source.fps):
            return self._post(lambda stream: stream.skip(1))
        self._lent += 1
        self._lease_limit = self._allowance.frames(rgb.size)
        capture = Capture(Picture.from_rgb(_copy_of(rgb)), self._source)
        index, arrival = self._index, time.time()
        return self._post(
            lambda stream: stream.offer(Item(stream, capture, index, now, arrival, stream.source, self, 0))
        )

    def _post(self, action: Callable[[Intake[Capture]], None]) -> None:
        self._index += 1
        self._mail.append(action)
        self._mail_came.notify()

    async def _forward(self, stream: Intake[Capture]) -> None:
        while True:
            await self._mail_came.wait_until(lambda: self._mail)
            self._deliver_mail(stream)
            await trio.sleep(_PAUSE)

    def _deliver_mail(self, stream: Intake[Capture]) -> None:
        for _ in range(len(self._mail)):
            self._mail.popleft()(stream)


def _copy_of(rgb: np.typing.NDArray[np.uint8]) -> np.typing.NDArray[np.uint8]:
    """Capture loops reuse their buffer. NumPy gives up the GIL to copy, which only a large picture repays."""
    if rgb.size > _BYTES_WORTH_THE_GIL or not rgb.flags.c_contiguous:
        return rgb.copy()
    return np.ndarray(rgb.shape, np.uint8, bytearray(rgb.data))


def _checked(array: Any, stamp: Any) -> np.typing.NDArray[np.uint8]:
    is_array = isinstance(array, np.ndarray) or hasattr(array, "__array_interface__")  # the second is slow
    rgb = np.asarray(array) if is_array else None
    if rgb is None or rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
        if isinstance(array, str | os.PathLike):
            raise SourceError("it gave a path, not a frame. To run several files, put their paths in a list")
        found = type(array).__name__ if rgb is None else f"{rgb.dtype}{list(rgb.shape)}"
        raise SourceError(
            f"it gave {found}. Yield RGB uint8 arrays of shape (height, width, 3), or (array, time) pairs"
        )
    if stamp is not None and not (isinstance(stamp, numbers.Real) and math.isfinite(stamp)):
        raise SourceError(f"it gave the time {stamp!r}. Give times as numbers of seconds")
    check_size(rgb.shape[1], rgb.shape[0])
    return rgb
