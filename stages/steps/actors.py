"""The actors that take flights through a model: preprocess, one for each subgraph, and collect.

A flight holds one of the model's slots until the device is done with it. As slots are few, a slow device
holds back admission, and through the leases the decoders.
"""

import functools
import weakref
from collections.abc import Callable, Sequence

import attrs

from headrace.errors import SourceError, UsageError
from headrace.pipeline.actor import Actor
from headrace.pipeline.batch import Batch, Slots
from headrace.pipeline.loops import Lane, Shortcut
from headrace.pipeline.stream import Stream
from headrace.stages.execution.recurrence import States
from headrace.stages.execution.watch import DeviceWatch, driver_errors
from headrace.stages.execution.work import Executor, Work
from headrace.stages.models.inference import Inference
from headrace.stages.sources.capture import Capture
from headrace.stages.steps.shots import Flight, Shot
from headrace.stages.steps.upload import Upload


@attrs.frozen
class Surroundings:
    """What all the models of a pipeline share."""

    watch: DeviceWatch
    upload: Upload | None
    on_collected: Callable[[Batch[Capture]], None]  # a model's device work on the batch is over


class _InUse:
    """The slots and the streams' states of each model that passes through one row of actors."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._by_model = weakref.WeakKeyDictionary[Inference, tuple[Slots, States]]()

    def of(self, model: Inference) -> tuple[Slots, States]:
        if model not in self._by_model:
            self._by_model[model] = Slots(model.execution.slots), States(model.execution.graph, self._prefix)
        return self._by_model[model]

    def forget(self, stream: Stream) -> None:
        for _, states in self._by_model.values():
            states.forget(stream)


def model_actors(model: Inference, prefix: str, shared: Surroundings) -> list[Actor[Flight]]:
    """They take flights of other models too. The last subgraph's actor runs any that are left over."""
    in_use, names = _InUse(prefix), [each.name for each in model.execution.executors] or ["model"]
    shares = [slice(place, place + 1) for place in range(len(names) - 1)] + [slice(len(names) - 1, None)]
    return [
        _Preprocess(f"{prefix}preprocess", shared, in_use),
        *(_Subgraph(prefix + name, shared.watch, share) for name, share in zip(names, shares, strict=True)),
        _Collect(f"{prefix}collect", shared, in_use),
    ]


class _Preprocess(Actor[Flight]):
    def __init__(self, name: str, shared: Surroundings, in_use: _InUse) -> None:
        self.name, self._shared, self._in_use = name, shared, in_use
        self._shortcut = Shortcut(shared.watch.enqueue)

    async def handle(self, flight: Flight) -> None:
        watch, upload = self._shared.watch, self._shared.upload
        flight.shots = shots = _possible_shots(flight)
        if not shots:
            return
        slots, states = self._in_use.of(flight.model)
        flight.work = work = Work(await slots.take(), len(shots), transfers=[flight.model])
        watch.unfinished.add(work)
        work.inputs.update(states.inputs([shot.item for shot in shots]))
        rows = [(shot.item.original.picture, shot.rectangle) for shot in shots]
        uploaded = None if upload is None else upload.by_slot.get(flight.slot)

        def enqueue() -> None:
            with driver_errors():
                flight.transforms = flight.model.preprocess(work, rows, uploaded)

        await self._shortcut.run(enqueue)
        if work.event is not None:
            work.pending.append((self.name, work.event))
            if watch.trace is not None:
                work.kernel_events["preprocess"] = [work.event]


def _possible_shots(flight: Flight) -> Sequence[Shot]:
    """A source's own rectangle may miss its picture, which would fail the whole flight."""
    for shot in flight.shots:
        if (
            shot.rectangle is not None
            and shot.rectangle is shot.item.original.source.roi
            and shot.item.is_wanted
        ):
            try:
                flight.model.transform(shot.item.original.picture, shot.rectangle)
            except UsageError as error:
                shot.item.fail(SourceError(str(error)))
    if len(flight.wanted()) == len(flight.items):
        return flight.shots
    return [shot for shot in flight.shots if shot.item.is_wanted]


class _Subgraph(Actor[Flight]):
    """On a device it only enqueues. On the host it computes, on a thread of its own."""

    def __init__(self, name: str, watch: DeviceWatch, share: slice) -> None:
        self.name, self._watch, self._share = name, watch, share
        self._lane = Lane(name)

    async def handle(self, flight: Flight) -> None:
        if flight.work is not None and flight.is_wanted:
            for executor in flight.model.execution.executors[self._share]:
                await self._submit(executor, flight.work)

    async def _submit(self, executor: Executor, work: Work) -> None:
        if executor.on_device:
            with driver_errors():
                executor.submit(work)
            assert work.event is not None
            work.pending.append((self.name, work.event))
        else:
            await self._watch.wait(work)
            await self._lane.run(functools.partial(executor.submit, work))

    def close(self) -> None:
        self._lane.close()


class _Collect(Actor[Flight]):
    def __init__(self, name: str, shared: Surroundings, in_use: _InUse) -> None:
        self.name, self._shared, self._in_use = name, shared, in_use

    async def handle(self, flight: Flight) -> None:
        try:
            if flight.work is not None:
                await self._collect(flight, flight.work)
        finally:
            flight.work = None
            flight.collected.set()
            if flight.completes is not None:
                self._shared.on_collected(flight.completes)
            for stream in flight.ended:
                self._in_use.forget(stream)

    async def _collect(self, flight: Flight, work: Work) -> None:
        """Even unwanted work may still be using its slot and its pictures."""
        watch, (slots, states) = self._shared.watch, self._in_use.of(flight.model)
        await watch.finish(work)
        try:
            with driver_errors():
                if watch.trace is not None:
                    watch.trace.device(flight.model.execution, work)
                if flight.is_wanted:  # then no subgraph has passed it over
                    flight.outputs = flight.model.outputs(work)
                    states.update([shot.item for shot in flight.shots], flight.outputs)
        finally:
            slots.give_back(work.slot)
