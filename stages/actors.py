"""A model as a chain of actors: preprocess, one for each part of the network, collect, and head.

A batch holds its slot from admission until its outputs are collected. As slots are few, a slow device
holds back admission, and through the leases the decoders.
"""

import contextlib
import functools
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import NamedTuple

import attrs
import numpy as np
import trio

from headrace.errors import DeviceError, SourceError, UsageError
from headrace.gpu.completion import Completion, Event
from headrace.graph.graph import Graph
from headrace.graph.tensor import Array
from headrace.pipeline import Frame, Stage
from headrace.pipeline.actor import Actor
from headrace.pipeline.batcher import Batch, Batcher
from headrace.pipeline.loops import CLEANUP_SECONDS, Lane, Loop, result_of, settled
from headrace.pipeline.stage_actor import StageActor
from headrace.pipeline.stream import Item, Stream
from headrace.stages.execution import Part, Work
from headrace.stages.inference import Inference
from headrace.stages.results import Result
from headrace.stages.transform import Transform


@attrs.define(eq=False)
class _Flight:
    """One batch on its way through the network."""

    work: Work
    items: list[Item]  # one for each row
    transforms: Sequence[Transform] = ()
    steps: list[tuple[str, Event]] = attrs.field(factory=list)  # events that nobody has waited for yet

    def note_step(self, name: str) -> None:
        if self.work.event is not None:
            self.steps.append((name, self.work.event))


class _Row(NamedTuple):
    outputs: Mapping[str, Array]
    transform: Transform
    size: tuple[int, int]


class _States:
    """Each stream's recurrent state. Admission lets only one frame of a stream be in flight."""

    def __init__(self, graph: Graph) -> None:
        self._outputs = graph.states
        self._initial = {
            tensor.name: np.full(
                tensor.shape, q.zero_point[0] if (q := tensor.type.quantization) else 0, tensor.dtype
            )
            for tensor in graph.inputs
            if tensor.name in graph.states
        }
        self._latest: dict[tuple[Stream, str], tuple[int, Array]] = {}

    def inputs(self, items: Sequence[Item]) -> dict[str, Array]:
        return {name: np.stack([self._value(item, name) for item in items]) for name in self._initial}

    def _value(self, item: Item, name: str) -> Array:
        generation, value = self._latest.get((item.stream, name), (None, self._initial[name]))
        return value if generation == item.generation else self._initial[name]

    def update(self, items: Sequence[Item], outputs: Mapping[str, Array]) -> None:
        for name, output in self._outputs.items():
            for item, value in zip(items, outputs[output], strict=True):
                self._latest[item.stream, name] = item.generation, value.copy()

    def forget(self, stream: Stream) -> None:
        for name in self._initial:
            self._latest.pop((stream, name), None)


class ModelRun:
    """What the actors of one model share."""

    def __init__(self, inference: Inference, device_timeout: float) -> None:
        self.inference, self.device_timeout = inference, device_timeout
        self.states = _States(inference.model.graph)
        self.flights: set[_Flight] = set()
        self.preprocess_lane = Lane("preprocess")
        self._completion = Completion(device_timeout)

    def actors(self, batcher: Batcher, loop: Loop) -> list[Actor]:
        parts = [_Subgraph(self, part) for part in self.inference.execution.parts]
        return [_Preprocess(self), *parts, _Collect(self, batcher), StageActor(_Head(self.inference), loop)]

    async def wait_for_device(self, flight: _Flight) -> None:
        if flight.steps:
            await result_of(self._completion.watch(flight.steps, flight))
            flight.steps.clear()

    async def close(self) -> None:
        """Wait a moment for the device. Work that takes longer is kept alive by the completion thread."""
        handed_over = self.preprocess_lane.submit(self._hand_over)  # after any call that is still enqueuing
        self.preprocess_lane.close()
        with trio.move_on_after(CLEANUP_SECONDS, shield=True):
            await settled(await result_of(handed_over))

    def _hand_over(self) -> Future[None]:
        flights, self.flights = self.flights, set()
        pending = [("closing", flight.work.event) for flight in flights if flight.work.event is not None]
        finished = self._completion.watch(pending, (flights, self.inference))
        self._completion.close()
        return finished


@contextlib.contextmanager
def _driver_errors() -> Iterator[None]:
    """After an error from the driver, any later call may hang, so it is no fault of one frame."""
    try:
        yield
    except Exception as error:
        driver = sys.modules.get("pyopencl")
        if driver and isinstance(error, driver.Error):
            raise DeviceError(f"{error}. Try a smaller batch, or check the driver's log") from error
        raise


class _Preprocess(Actor):
    name = "preprocess"

    def __init__(self, run: ModelRun) -> None:
        self._run = run

    async def handle(self, batch: Batch) -> None:
        items = [item for item in batch.wanted() if self._fits(item)]
        if not items or batch.slot is None:
            return
        batch.work = flight = _Flight(Work(batch.slot, len(items)), items)
        self._run.flights.add(flight)
        flight.work.inputs.update(self._run.states.inputs(items))
        rows = [item.original for item in items]
        # On a thread even for a device: gathering a batch of pictures takes milliseconds.
        with _driver_errors(), trio.move_on_after(self._run.device_timeout) as deadline:
            preprocess = functools.partial(self._run.inference.preprocess, flight.work, rows)
            flight.transforms = await self._run.preprocess_lane.run(preprocess)
        if deadline.cancelled_caught:
            raise DeviceError(f"the driver took no work for {self._run.device_timeout:g} s. Check its log")
        flight.note_step(self.name)

    def _fits(self, item: Item) -> bool:
        picture, roi = item.original
        try:
            if roi is not None:
                self._run.inference.transform(picture, roi)
        except UsageError as error:
            item.fail(SourceError(str(error)))
        return item.error is None


class _Subgraph(Actor):
    def __init__(self, run: ModelRun, part: Part) -> None:
        self.name, self._run, self._part = part.name, run, part
        self._lane = Lane(part.name)

    async def handle(self, batch: Batch) -> None:
        flight: _Flight | None = batch.work
        if flight is None or not batch.wanted():
            return
        with _driver_errors():
            if self._part.on_device:
                self._part.submit(flight.work)
                flight.note_step(self.name)
            else:
                await self._run.wait_for_device(flight)
                await self._lane.run(functools.partial(self._part.submit, flight.work))

    def close(self) -> None:
        self._lane.close()


class _Collect(Actor):
    name = "collect"

    def __init__(self, run: ModelRun, batcher: Batcher) -> None:
        self._run, self._batcher = run, batcher

    async def handle(self, batch: Batch) -> None:
        flight: _Flight | None = batch.work
        if flight is not None:
            # Even if nobody wants the batch now, the device may still be using its slot and its pictures.
            await self._run.wait_for_device(flight)
            self._run.flights.remove(flight)
            batch.work = None
            if batch.wanted():
                self._read(flight)
        self._batcher.free_slot(batch)
        for stream in batch.ended:
            self._run.states.forget(stream)

    def _read(self, flight: _Flight) -> None:
        with _driver_errors():
            outputs = self._run.inference.execution.outputs(flight.work)
        self._run.states.update(flight.items, outputs)
        for row, (item, transform) in enumerate(zip(flight.items, flight.transforms, strict=True)):
            own = {name: frames[row, ...] for name, frames in outputs.items()}
            item.value = _Row(own, transform, item.original[0].layout.upright_size)


class _Head(Stage[_Row, Result]):
    name = "head"

    def __init__(self, inference: Inference) -> None:
        self._inference = inference

    def process(self, frame: Frame[_Row]) -> Result:
        outputs, transform, (width, height) = frame.value
        return self._inference.read(outputs, transform).to_result(
            stream=frame.stream,
            source=frame.source,
            frame=frame.index,
            time=frame.time,
            timestamp=frame.timestamp,
            width=width,
            height=height,
        )
