"""A pipeline's unfinished device work, and the deadline on it. Nothing here blocks the pipeline's thread."""

import contextlib
import copy
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

import trio

from headrace.errors import DeviceError
from headrace.gpu.driver.completion import Completion
from headrace.pipeline.loops import CLEANUP_SECONDS, Lane, result_of, settled
from headrace.stages.execution.trace import Trace
from headrace.stages.execution.work import Work

T = TypeVar("T")


@contextlib.contextmanager
def driver_errors() -> Iterator[None]:
    """After an error from the driver, any later call may hang, so it is no fault of one frame."""
    try:
        yield
    except Exception as error:
        driver = sys.modules.get("pyopencl")
        if driver and isinstance(error, driver.Error):
            raise DeviceError(f"{error}. Try a smaller batch, or check the driver's log") from error
        raise


class DeviceWatch:
    def __init__(self, timeout: float, trace: Trace | None) -> None:
        self.timeout, self.trace = timeout, trace
        self.unfinished: set[Work] = set()
        self.keep_alive: list[object] = []
        self._lane = Lane("preprocess")
        self._completion = Completion(timeout)

    async def enqueue(self, function: Callable[[], T]) -> T:
        """On a thread, as gathering a batch of pictures takes milliseconds."""
        with driver_errors(), trio.move_on_after(self.timeout):
            return await self._lane.run(function)
        raise DeviceError(f"the driver took no work for {self.timeout:g} s. Check its log")

    async def wait(self, work: Work) -> None:
        if work.pending:
            if not (completion := self._completion.watch(work.pending, work)).done():
                await settled(completion)
            completion.result()
            work.pending.clear()

    async def finish(self, work: Work) -> None:
        await self.wait(work)
        self.unfinished.remove(work)

    async def close(self) -> None:
        """Wait a moment for the device. Work that takes longer is kept alive by the completion thread."""
        handed_over = self._lane.submit(self._hand_over)  # after any call that is still enqueuing
        self._lane.close()
        with trio.move_on_after(CLEANUP_SECONDS, shield=True):
            await settled(await result_of(handed_over))

    def _hand_over(self) -> Future[None]:
        works, self.unfinished = self.unfinished, set()
        pending = [("closing", work.event) for work in works if work.event is not None]
        finished = self._completion.watch(pending, (list(map(copy.copy, works)), self.keep_alive))
        for work in works:  # a closed channel may still hold it, and with it the frames' memory
            work.transfers = []
        self._completion.close()
        return finished
