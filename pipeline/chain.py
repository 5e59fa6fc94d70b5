"""How actors are joined: in a row, side by side on the same batches, or on parts of each batch.

Every actor sees what passes it in order, so a join never has to search.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import attrs
import trio

from headrace.pipeline.actor import Actor, SupervisedActor
from headrace.pipeline.batch import AnyBatch, Batch, Send, sender
from headrace.pipeline.item import Offered


@attrs.frozen
class Branches(Generic[Offered]):
    """Chains that work side by side on the same frames. They give a tuple, with a value from each."""

    chains: Sequence[Sequence["Step[Offered]"]]


@attrs.define(eq=False)
class Part(Batch[Offered]):
    """A share of the work on a batch. Its items are the frames that fail if it does."""

    completes: Batch[Offered] | None  # the whole, on its last part


AnyPart = TypeVar("AnyPart", bound=Part[Any])


@attrs.frozen
class Split(Generic[Offered, AnyPart]):
    """`split` sends each batch through the actors as one part or more. The batch goes on behind its last."""

    split: Callable[[Batch[Offered], Send[AnyPart]], Awaitable[None]]
    actors: Sequence[Actor[AnyPart]]


Step: TypeAlias = Actor[Batch[Offered]] | Branches[Offered] | Split[Offered, Any]


class Link(Protocol[AnyBatch]):
    """One link of a chain."""

    @property
    def capacity(self) -> int:
        """How many batches it can hold."""

    def spawn(self, nursery: trio.Nursery, downstream: Send[AnyBatch]) -> Send[AnyBatch]:
        """Returns how to send it a batch."""


class Supervise(Protocol):
    def __call__(self, actor: Actor[AnyBatch]) -> SupervisedActor[AnyBatch]: ...


def linked(steps: Sequence[Step[Offered]], supervise: Supervise) -> Link[Batch[Offered]]:
    def link(step: Step[Offered]) -> Link[Batch[Offered]]:
        if isinstance(step, Branches):
            return _ForkAndJoin([linked(chain, supervise) for chain in step.chains])
        if isinstance(step, Split):
            return _InParts(step.split, _Row([supervise(actor) for actor in step.actors]))
        return supervise(step)

    return _Row([link(step) for step in steps])


class _Row(Generic[AnyBatch]):
    def __init__(self, links: Sequence[Link[AnyBatch]]) -> None:
        self._links, self.capacity = links, sum(link.capacity for link in links)

    def spawn(self, nursery: trio.Nursery, downstream: Send[AnyBatch]) -> Send[AnyBatch]:
        for link in reversed(self._links):
            downstream = link.spawn(nursery, downstream)
        return downstream


class _InParts(Generic[Offered, AnyPart]):
    def __init__(
        self, split: Callable[[Batch[Offered], Send[AnyPart]], Awaitable[None]], row: Link[AnyPart]
    ) -> None:
        self._split, self._row, self.capacity = split, row, row.capacity + 1

    def spawn(self, nursery: trio.Nursery, downstream: Send[Batch[Offered]]) -> Send[Batch[Offered]]:
        async def arrive(part: AnyPart) -> None:
            if (whole := part.completes) is not None:
                part.completes = None
                await downstream(whole)

        inbox, incoming = trio.open_memory_channel[Batch[Offered]](0)
        nursery.start_soon(self._run, incoming, self._row.spawn(nursery, arrive))
        return sender(inbox)

    async def _run(self, incoming: trio.MemoryReceiveChannel[Batch[Offered]], send: Send[AnyPart]) -> None:
        async for batch in incoming:
            await self._split(batch, send)
            del batch  # an idle pipeline holds no frames


class _ForkAndJoin(Generic[Offered]):
    def __init__(self, branches: Sequence[Link[Batch[Offered]]]) -> None:
        self._branches = branches
        self.capacity = max(branch.capacity for branch in branches)  # so that the longest can fill up

    def spawn(self, nursery: trio.Nursery, downstream: Send[Batch[Offered]]) -> Send[Batch[Offered]]:
        to_join, originals = trio.open_memory_channel[Batch[Offered]](self.capacity)
        starts, ends = [], []
        for branch in self._branches:
            to_end, end = trio.open_memory_channel[Batch[Offered]](self.capacity)
            starts.append(branch.spawn(nursery, sender(to_end)))
            ends.append(end)
        nursery.start_soon(_join, originals, ends, downstream)

        async def fork(batch: Batch[Offered]) -> None:
            await to_join.send(batch)
            for start in starts:
                await start(attrs.evolve(batch, items=[item.twin() for item in batch.items]))

        return fork


async def _join(
    originals: trio.MemoryReceiveChannel[Batch[Offered]],
    ends: Sequence[trio.MemoryReceiveChannel[Batch[Offered]]],
    downstream: Send[Batch[Offered]],
) -> None:
    async for batch in originals:
        _gather(batch, [await end.receive() for end in ends])
        await downstream(batch)
        del batch


def _gather(batch: Batch[Offered], copies: Sequence[Batch[Offered]]) -> None:
    for item, *twins in zip(batch.items, *(copy.items for copy in copies), strict=True):
        item.value = tuple(twin.value for twin in twins)
        item.error = next((twin.error for twin in twins if twin.error is not None), None)
