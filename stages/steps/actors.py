"""A model as a chain of actors: preprocess, one for each part of the network, collect, and head.

A batch holds a slot from admission until the device is done with it. As slots are few, a slow device
holds back admission, and through the leases the decoders.
"""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from headrace.errors import SourceError, UsageError
from headrace.graph.tensor import Array
from headrace.pipeline.actor import Actor
from headrace.pipeline.batcher import Batch
from headrace.pipeline.loops import Lane
from headrace.pipeline.stream import Item, Stream
from headrace.stages.execution.compiled import Part, Work
from headrace.stages.execution.recurrence import States
from headrace.stages.pictures.transform import Transform
from headrace.stages.results.result import Result
from headrace.stages.steps.runs import DeviceWatch, Flight, ModelRun
from headrace.stages.tracking import StreamTracker, Tracker

if TYPE_CHECKING:
    from headrace.gpu.pictures.staging import Uploader


class _Boarded(NamedTuple):
    flight: Flight
    items: list[Item]  # one for each row


class _Row(NamedTuple):
    item: Item
    outputs: Mapping[str, Array]  # of its whole batch
    row: int
    transform: Transform


def model_actors(
    run: ModelRun, tracker: Tracker | None, images: bool, on_collected: Callable[[Batch], None]
) -> list[Actor]:
    states = States(run.inference.model.graph)
    parts = [_Subgraph(run, part) for part in run.inference.execution.parts]
    return [
        _Preprocess(run, states),
        *parts,
        _Collect(run, states, on_collected),
        _Head(run, tracker, images),
    ]


class Upload(Actor):
    """Brings a batch's pictures to the device once, for all the models that will read them."""

    name = "upload"

    def __init__(self, uploader: "Uploader", watch: DeviceWatch) -> None:
        self._uploader, self._watch = uploader, watch
        watch.keep_alive.append(uploader)
        self._latest: dict[int, Flight] = {}

    async def handle(self, batch: Batch) -> None:
        pictures, slot = [item.original[0].data for item in batch.wanted()], batch.slot
        if not pictures or slot is None:
            return
        if slot in self._latest:  # if its frames were dropped, nobody has waited for it
            await self._watch.finish(self._latest.pop(slot))
        self._latest[slot] = flight = Flight(Work(slot, len(pictures)))
        self._watch.flights.add(flight)

        def enqueue() -> None:
            batch.shared = self._uploader.upload(slot, pictures)
            flight.work.event = batch.shared.event
            flight.steps.append((self.name, batch.shared.event))

        await self._watch.enqueue(enqueue)


class _Preprocess(Actor):
    def __init__(self, run: ModelRun, states: States) -> None:
        self.name, self._run, self._states = f"{run.prefix}preprocess", run, states

    async def handle(self, batch: Batch) -> None:
        items = [item for item in batch.wanted() if self._fits(item)]
        if items:
            flight = await self._run.begin(len(items))
            batch.work = _Boarded(flight, items)
            flight.work.inputs.update(self._states.inputs(items))
            await self._run.preprocess(flight, [item.original for item in items], batch.shared)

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
        self.name, self._run, self._part = run.prefix + part.name, run, part
        self._lane = Lane(self.name)

    async def handle(self, batch: Batch) -> None:
        if batch.work is not None and batch.is_wanted:
            await self._run.submit(batch.work.flight, self._part, self._lane)

    def close(self) -> None:
        self._lane.close()


class _Collect(Actor):
    def __init__(self, run: ModelRun, states: States, on_collected: Callable[[Batch], None]) -> None:
        self.name, self._run, self._states = f"{run.prefix}collect", run, states
        self._on_collected = on_collected

    async def handle(self, batch: Batch) -> None:
        if batch.work is not None:
            (flight, items), batch.work = batch.work, None
            is_wanted = batch.is_wanted  # then no part has passed it over
            outputs = await self._run.end(flight, is_wanted=is_wanted)
            if is_wanted:
                self._states.update(items, outputs)
                rows = enumerate(zip(items, flight.transforms, strict=True))
                batch.work = [_Row(item, outputs, row, transform) for row, (item, transform) in rows]
        self._on_collected(batch)
        for stream in batch.ended:
            self._states.forget(stream)


class _Head(Actor):
    """Reads the outputs and follows the tracks, on a thread: a user's head may block."""

    def __init__(self, run: ModelRun, tracker: Tracker | None, images: bool) -> None:
        self.name, self._inference = f"{run.prefix}head", run.inference
        self._tracker, self._images = tracker, images
        self._tracks: dict[Stream, tuple[int, StreamTracker]] = {}
        self._lane = Lane(self.name)
        self._is_closed = False

    async def handle(self, batch: Batch) -> None:
        rows, batch.work = batch.work, None
        if rows:
            await self._lane.run(functools.partial(self._read_all, rows))
        for stream in batch.ended:
            self._tracks.pop(stream, None)

    def close(self) -> None:
        self._is_closed = True
        self._lane.close()

    def _read_all(self, rows: list[_Row]) -> None:
        for item, outputs, row, transform in rows:
            if item.is_wanted and not self._is_closed:
                try:
                    own = {name: frames[row, ...] for name, frames in outputs.items()}
                    item.value = self._read(item, own, transform)
                except Exception as error:
                    item.fail(error)

    def _read(self, item: Item, outputs: Mapping[str, Array], transform: Transform) -> Result:
        findings = self._inference.read(outputs, transform)
        width, height = transform.frame_size
        result = findings.to_result(
            stream=item.stream.name,
            source=item.source,
            frame=item.index,
            time=item.time,
            timestamp=item.timestamp,
            width=width,
            height=height,
            image=item.original[0] if self._images else None,
        )
        if self._tracker is None:
            return result
        generation, tracks = self._tracks.get(item.stream) or (item.generation, StreamTracker(self._tracker))
        if generation != item.generation:
            tracks.end_tracks()
        self._tracks[item.stream] = item.generation, tracks
        return tracks.update(result, findings.weak_detections)
