"""Fan-out, and the join by frame. Every branch sees every batch in order, so a join never has to search."""

from collections.abc import Callable, Sequence
from typing import Protocol

import attrs
import trio

from headrace.pipeline.actor import Actor
from headrace.pipeline.batcher import Batch


@attrs.frozen
class Branches:
    """Chains that work side by side on the same frames. They give a tuple, with a value from each."""

    chains: Sequence[Sequence["Actor | Branches"]]


class Link(Protocol):
    """One link of a chain."""

    @property
    def inbox(self) -> trio.MemorySendChannel[Batch]: ...

    async def run(self, downstream: trio.MemorySendChannel[Batch]) -> None: ...


def links_of(chain: Sequence[Actor | Branches], supervise: Callable[[Actor], Link]) -> list[Link]:
    return [
        supervise(step)
        if isinstance(step, Actor)
        else _ForkAndJoin([links_of(branch, supervise) for branch in step.chains])
        for step in chain
    ]


def start_chain(
    nursery: trio.Nursery, links: Sequence[Link], end: trio.MemorySendChannel[Batch]
) -> trio.MemorySendChannel[Batch]:
    """Returns where the chain takes its batches."""
    for link in reversed(links):
        nursery.start_soon(link.run, end)
        end = link.inbox
    return end


class _ForkAndJoin:
    def __init__(self, branches: Sequence[Sequence[Link]]) -> None:
        self._branches = branches
        self.inbox, self._incoming = trio.open_memory_channel[Batch](0)
        # A link holds one batch and queues another, and the longest branch should be able to fill up.
        self._depth = 2 * max(map(len, branches))

    async def run(self, downstream: trio.MemorySendChannel[Batch]) -> None:
        to_join, originals = trio.open_memory_channel[Batch](self._depth)
        starts, ends = [], []
        async with trio.open_nursery() as nursery:
            for links in self._branches:
                to_end, end = trio.open_memory_channel[Batch](self._depth)
                starts.append(start_chain(nursery, links, to_end))
                ends.append(end)
            nursery.start_soon(_join, originals, ends, downstream)
            async for batch in self._incoming:
                await to_join.send(batch)
                for start in starts:
                    await start.send(attrs.evolve(batch, items=[item.twin() for item in batch.items]))
                del batch


async def _join(
    originals: trio.MemoryReceiveChannel[Batch],
    ends: Sequence[trio.MemoryReceiveChannel[Batch]],
    downstream: trio.MemorySendChannel[Batch],
) -> None:
    async for batch in originals:
        _gather(batch, [await end.receive() for end in ends])
        await downstream.send(batch)
        del batch


def _gather(batch: Batch, copies: Sequence[Batch]) -> None:
    for item, *twins in zip(batch.items, *(copy.items for copy in copies), strict=True):
        item.value = tuple(twin.value for twin in twins)
        item.error = next((twin.error for twin in twins if twin.error is not None), None)
