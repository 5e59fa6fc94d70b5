"""Batches on their way through one model. Nothing here blocks the pipeline's thread."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, TypeVar

import attrs
import trio

from headrace.errors import DeviceError
from headrace.gpu.driver.completion import Completion, Event
from headrace.graph.tensor import Array
from headrace.pipeline.loops import CLEANUP_SECONDS, Lane, result_of, settled
from headrace.stages.execution.compiled import Part, Work
from headrace.stages.execution.trace import Trace
from headrace.stages.models.inference import Inference
from headrace.stages.pictures.picture import Picture
from headrace.stages.pictures.transform import Rectangle, Transform

if TYPE_CHECKING:
    from headrace.gpu.pictures.staging import Uploaded

T = TypeVar("T")
Shot = tuple[Picture, Rectangle | None]  # a picture, and the part of it that a model should see


@attrs.define(eq=False)
class Flight:
    """Work that the device may still be doing, and all that must live until it is done."""

    work: Work
    transforms: Sequence[Transform] = ()
    steps: list[tuple[str, Event]] = attrs.field(factory=list)  # events that nobody has waited for yet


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
    """All of a pipeline's unfinished device work, and the deadline on it."""

    def __init__(self, timeout: float, trace: Trace | None) -> None:
        self.timeout, self.trace = timeout, trace
        self.flights: set[Flight] = set()
        self.keep_alive: list[object] = []
        self._lane = Lane("preprocess")
        self._completion = Completion(timeout)

    async def enqueue(self, function: Callable[[], T]) -> T:
        """On a thread, as gathering a batch of pictures takes milliseconds."""
        with driver_errors(), trio.move_on_after(self.timeout):
            return await self._lane.run(function)
        raise DeviceError(f"the driver took no work for {self.timeout:g} s. Check its log")

    async def wait(self, flight: Flight) -> None:
        if flight.steps:
            await result_of(self._completion.watch(flight.steps, flight))
            flight.steps.clear()

    async def finish(self, flight: Flight) -> None:
        await self.wait(flight)
        self.flights.remove(flight)

    async def close(self) -> None:
        """Wait a moment for the device. Work that takes longer is kept alive by the completion thread."""
        handed_over = self._lane.submit(self._hand_over)  # after any call that is still enqueuing
        self._lane.close()
        with trio.move_on_after(CLEANUP_SECONDS, shield=True):
            await settled(await result_of(handed_over))

    def _hand_over(self) -> Future[None]:
        flights, self.flights = self.flights, set()
        pending = [("closing", flight.work.event) for flight in flights if flight.work.event is not None]
        finished = self._completion.watch(pending, (flights, self.keep_alive))
        self._completion.close()
        return finished


class ModelRun:
    """A batch holds one of the model's own slots from `begin` to `end`."""

    def __init__(self, inference: Inference, watch: DeviceWatch, prefix: str = "") -> None:
        self.inference, self._watch, self.prefix = inference, watch, prefix
        watch.keep_alive.append(inference)
        self._free_slots = list(range(inference.execution.slots))
        self._has_free_slot = trio.Semaphore(len(self._free_slots))

    async def begin(self, rows: int) -> Flight:
        await self._has_free_slot.acquire()
        flight = Flight(Work(self._free_slots.pop(), rows))
        self._watch.flights.add(flight)
        return flight

    async def preprocess(self, flight: Flight, shots: Sequence[Shot], uploaded: "Uploaded | None") -> None:
        work = flight.work
        flight.transforms = await self._watch.enqueue(
            lambda: self.inference.preprocess(work, shots, uploaded)
        )
        if work.event is not None:
            flight.steps.append((f"{self.prefix}preprocess", work.event))
            if self._watch.trace is not None:
                work.kernel_events["preprocess"] = [work.event]

    async def submit(self, flight: Flight, part: Part, lane: Lane) -> None:
        """A part on the device only enqueues. One on the host computes on `lane`."""
        if part.on_device:
            with driver_errors():
                part.submit(flight.work)
            assert flight.work.event is not None
            flight.steps.append((self.prefix + part.name, flight.work.event))
        else:
            await self._watch.wait(flight)
            await lane.run(functools.partial(part.submit, flight.work))

    async def end(self, flight: Flight, *, is_wanted: bool) -> dict[str, Array]:
        """The outputs, frames first. Even unwanted work may still be using its slot and its pictures."""
        await self._watch.finish(flight)
        try:
            with driver_errors():
                if self._watch.trace is not None:
                    self._watch.trace.device(self.inference.execution, flight.work)
                return self.inference.outputs(flight.work) if is_wanted else {}
        finally:
            self._free_slots.append(flight.work.slot)
            self._has_free_slot.release()
