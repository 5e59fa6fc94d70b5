"""What a backend provides."""

from collections.abc import Sequence
from typing import Protocol

import attrs

from headrace.graph.graph import Graph, Node
from headrace.graph.tensor import Array


@attrs.frozen
class Support:
    """A backend's answer about one node: true, or false with the reason."""

    refusal: str | None = None

    def __bool__(self) -> bool:
        return self.refusal is None


class Executable(Protocol):
    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """One frame's outputs from its inputs, both in the graph's order."""


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    def supports(self, node: Node) -> Support: ...

    def compile(self, graph: Graph) -> Executable:
        """Prepare a graph all of whose nodes this backend supports."""
