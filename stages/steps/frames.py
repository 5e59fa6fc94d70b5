"""A model that looks at frames: the shots of each, and what they found together."""

from collections.abc import Sequence

import attrs

from headrace.pipeline.batch import Batch, Send
from headrace.pipeline.item import Item
from headrace.stages.models.heads.custom import UserHead
from headrace.stages.models.inference import Inference
from headrace.stages.pictures.transform import Size
from headrace.stages.results.findings import Findings
from headrace.stages.sources.capture import Capture
from headrace.stages.steps.shots import Flight, Shot, completing, flights_of


@attrs.frozen(eq=False)
class Seen:
    """What was found in a batch, with a row for each frame. A stream's frames are in order."""

    items: Sequence[Item[Capture]]
    sizes: Sequence[Size]
    findings: Findings
    is_still: Sequence[bool]  # the model did not look, and the row repeats what it last found


class Frames:
    """`split` stands before the model's actors. `read` is for an actor after them, once for each batch."""

    def __init__(self, model: Inference) -> None:
        self._model = model
        self._flights: dict[Batch[Capture], Flight] = {}

    def may_block(self, batch: Batch[Capture]) -> bool:
        return isinstance(self._model.head, UserHead)

    async def split(self, batch: Batch[Capture], send: Send[Flight]) -> None:
        shots = [Shot(item, item.original.source.roi) for item in batch.wanted()]
        (self._flights[batch],) = completing(batch, self._model, flights_of(batch, self._model, shots))
        await send(self._flights[batch])

    def read(self, batch: Batch[Capture]) -> Seen | None:
        flight = self._flights.pop(batch)
        if (findings := flight.read()) is None:
            return None
        sizes = [transform.frame_size for transform in flight.transforms]
        return Seen([shot.item for shot in flight.shots], sizes, findings, [False] * len(sizes))
