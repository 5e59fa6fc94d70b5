"""Between a frame and a model: a frame becomes any number of shots, and shots are batched into flights."""

from collections.abc import Iterable, Mapping, Sequence

import attrs
import trio

from headrace.graph.tensor import Array
from headrace.pipeline.batch import Batch
from headrace.pipeline.chain import Part
from headrace.pipeline.item import Item
from headrace.stages.execution.work import Work
from headrace.stages.models.inference import Inference
from headrace.stages.pictures.transform import Transform, View
from headrace.stages.results.findings import Findings
from headrace.stages.sources.capture import Capture


@attrs.define(eq=False)
class Shot:
    item: Item[Capture]
    rectangle: View  # of the item's picture


@attrs.define(eq=False)
class Flight(Part[Capture]):
    """The shots that go through one model as one batch. Its `slot` is that of their frames."""

    model: Inference
    shots: Sequence[Shot]
    work: Work | None = None  # while it holds one of the model's slots
    transforms: Sequence[Transform] = ()
    outputs: Mapping[str, Array] | None = None  # once collected, unless nobody wanted them by then
    collected: trio.Event = attrs.field(factory=trio.Event)

    def read(self) -> Findings | None:
        """With a row for each shot. A user's head may block."""
        outputs, self.outputs = self.outputs, None
        try:
            return None if outputs is None else self.model.read(outputs, self.transforms)
        except Exception as error:
            return Findings([error] * len(self.shots))


def flights_of(batch: Batch[Capture], model: Inference, shots: Sequence[Shot]) -> list[Flight]:
    size = model.execution.batch
    groups = [shots[first : first + size] for first in range(0, len(shots), size)]
    return [Flight(_frames(group), [], batch.slot, None, model, group) for group in groups]


def completing(batch: Batch[Capture], model: Inference, flights: Sequence[Flight]) -> Sequence[Flight]:
    """The flights, or else an empty one, with the batch following the last."""
    flights = flights or [Flight([], [], batch.slot, None, model, ())]
    flights[-1].completes, flights[-1].ended = batch, batch.ended
    return flights


def _frames(shots: Iterable[Shot]) -> list[Item[Capture]]:
    return list({shot.item: None for shot in shots})
