"""Each stream's recurrent state. Admission lets only one frame of such a stream be in flight."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from headrace.graph.graph import Graph
from headrace.graph.tensor import Array
from headrace.pipeline.item import Item, Offered
from headrace.pipeline.stream import Stream


class States:
    def __init__(self, graph: Graph, place: str = "") -> None:
        """`place` tells apart the models of a pipeline."""
        self._outputs, self._place = graph.states, place
        self._initial = graph.initial_states()
        self._latest: dict[tuple[Stream, str], tuple[int, Array]] = {}

    def inputs(self, items: Sequence[Item[Offered]]) -> dict[str, Array]:
        return {name: np.stack([self._value(item, name) for item in items]) for name in self._initial}

    def _value(self, item: Item[Offered], name: str) -> Array:
        if (carried := item.stream.carried.pop(self._key(name), None)) is not None:
            self._latest[item.stream, name] = carried
        generation, value = self._latest.get((item.stream, name), (None, self._initial[name]))
        return value if generation == item.generation else self._initial[name]

    def update(self, items: Sequence[Item[Offered]], outputs: Mapping[str, Array]) -> None:
        for name, output in self._outputs.items():
            for item, value in zip(items, outputs[output], strict=True):
                if item.stream.policy.is_sequence:
                    self._latest[item.stream, name] = item.generation, value.copy()

    def forget(self, stream: Stream) -> None:
        for name in self._initial:
            if (latest := self._latest.pop((stream, name), None)) is not None and stream.is_moving:
                stream.carried[self._key(name)] = latest

    def _key(self, name: str) -> Hashable:
        return self._place, name, self._initial[name].shape, self._initial[name].dtype.str
