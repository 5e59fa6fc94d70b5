"""One frame on its way through a pipeline, and the loan of its memory."""

import operator
from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, Protocol, TypeVar

import attrs

from headrace.errors import SourceError
from headrace.pipeline.stream import Stream

Offered = TypeVar("Offered")  # what a source offers for each frame


class Lender(Protocol):
    """Lends a source's frames their memory. A source with all its leases out must wait."""

    def take_back(self, leases: list[int]) -> None: ...


@attrs.define(eq=False)
class Item(Generic[Offered]):
    """Once admitted it reaches the end, with a value or with an error."""

    stream: Stream
    original: Offered  # until its lease is given back
    index: int
    time: float
    timestamp: float | None
    source: str
    lender: Lender
    lease: int
    generation: int = 0
    arrived: float = 0.0
    value: object = None  # what the last stage made of it
    error: Exception | None = None
    is_delivered: bool = False

    @property
    def is_wanted(self) -> bool:
        return self.error is None and self.index <= self.stream.last_wanted

    def twin(self) -> "Item[Offered]":
        """The same frame for one branch of a fork. The lease stays with this one."""
        return Item(*_FIELDS_OF(self))

    def fail(self, error: Exception) -> None:
        self.error = error
        if isinstance(error, SourceError) and self.stream.policy.is_sequence:
            self.stream.last_wanted = min(self.stream.last_wanted, self.index)


_FIELDS_OF = operator.attrgetter(*attrs.fields_dict(Item))


def release(items: Iterable[Item[Offered]]) -> None:
    """Give back the items' leases, with one call for each lender."""
    leases: defaultdict[Lender, list[int]] = defaultdict(list)
    for item in items:
        leases[item.lender].append(item.lease)
        del item.original, item.value  # a closed pipeline's channels may still hold the item
    for lender, returned in leases.items():
        lender.take_back(returned)
