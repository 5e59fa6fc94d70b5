"""Gives each tensor of a subgraph its view, so that results land where a later node wants them."""

from collections.abc import Sequence, Set
from typing import Any

import attrs
import numpy as np

from headrace.errors import DeviceError
from headrace.gpu.compiler.views import Order, View
from headrace.graph.graph import Graph, Node
from headrace.graph.ops.movement import Concat, Reshape, Transpose
from headrace.graph.ops.products import Conv
from headrace.graph.tensor import Shape, Tensor

_MAX_ELEMENTS = 2**31 - 2**20  # kernels index with ints, and a tile may reach a little past the end
_FURTHEST_HOME = 16  # nodes to look ahead


@attrs.frozen
class Borders:
    """What the subgraphs of one model agree on."""

    batch: int
    halves: Set[Tensor]
    on_host: Set[Tensor]  # these keep their declared order and dtype
    are_repeated: bool  # once for each frame, in chains
    views: dict[Tensor, View] = attrs.field(factory=dict)

    def stored_dtype(self, tensor: Tensor) -> np.dtype[Any]:
        return np.dtype(np.float16) if tensor in self.halves and tensor not in self.on_host else tensor.dtype

    def view(self, tensor: Tensor, order: Order | None = None) -> View:
        """A border's view. Whoever asks first decides its order."""
        if tensor not in self.views:
            order = None if tensor in self.on_host else order
            self.views[tensor] = allocate((self.batch, *tensor.shape), self.stored_dtype(tensor), order)
            storage = self.views[tensor].storage
            storage.is_border, storage.is_repeated = True, self.are_repeated
        return self.views[tensor]


def allocate(shape: Shape, dtype: np.dtype[Any], order: Order | None = None) -> View:
    view = View.dense(shape, dtype, order)
    if view.size > _MAX_ELEMENTS:
        raise DeviceError(
            f"A tensor would hold {view.size} elements for one batch, and the limit is {_MAX_ELEMENTS}. "
            "Use a smaller batch or input size."
        )
    return view


class Layout:
    def __init__(self, graph: Graph, borders: Borders) -> None:
        self._graph, self._borders = graph, borders
        self._outputs = set(graph.outputs.values())
        self._views = {tensor: borders.view(tensor) for tensor in graph.inputs}

    def shape(self, tensor: Tensor) -> Shape:
        return (self._borders.batch, *tensor.shape)

    def view(self, tensor: Tensor) -> View:
        if tensor not in self._views:
            assert tensor.value is not None
            self._views[tensor] = View.of_constant(tensor.value[np.newaxis]).broadcast(self.shape(tensor))
        return self._views[tensor]

    def alias(self, tensor: Tensor, view: View) -> None:
        self._views[tensor] = view

    def readers(self, tensor: Tensor) -> Sequence[Node]:
        return self._graph.consumers.get(tensor, ())

    def order_for_readers(self, tensor: Tensor) -> Order | None:
        """Channels last, if a convolution reads it."""
        readers = self.readers(tensor)
        if any(isinstance(node.op, Conv) and node.inputs[0] is tensor for node in readers):
            return (0, 1, *range(3, tensor.rank + 1), 2)
        return None

    def place(self, tensor: Tensor, order: Order | None) -> View:
        """Where to write a tensor: inside a border or a concatenation if possible, or else new storage."""
        fresh = allocate(self.shape(tensor), self._borders.stored_dtype(tensor), order)
        home = self._home(tensor, fresh, _FURTHEST_HOME)
        self._views[tensor] = home or fresh
        return self._views[tensor]

    def _home(self, tensor: Tensor, wanted: View, reach: int) -> View | None:
        if tensor in self._views:
            return self._views[tensor]
        readers = self.readers(tensor)
        if tensor in self._outputs:
            homes = iter([self._borders.view(tensor, wanted.order)])
        else:
            homes = filter(
                None, (self._home_in(node, tensor, wanted, reach - 1) for node in readers if reach)
            )
        has_one_use = len(readers) + (tensor in self._outputs) == 1
        for home in homes:
            # Any other reader would pay for an order or a dtype that does not suit it.
            if has_one_use or (home.order[-1], home.dtype) == (wanted.order[-1], wanted.dtype):
                return home
        return None

    def _home_in(self, reader: Node, tensor: Tensor, wanted: View, reach: int) -> View | None:
        output = reader.outputs[0]
        match reader.op:
            case Concat(axis):
                if output not in self._views:
                    whole = allocate(self.shape(output), self._borders.stored_dtype(output), wanted.order)
                    self._views[output] = self._home(output, whole, reach) or whole
                start = sum(each.shape[axis] for each in reader.inputs[: reader.inputs.index(tensor)])
                return self._views[output].sliced(axis + 1, start, tensor.shape[axis])
            case Transpose(order):
                forwards = (0, *(axis + 1 for axis in order))
                home = self._home(output, wanted.transposed(forwards), reach)
                return home and home.transposed(np.argsort(forwards).tolist())
            case Reshape() if reshaped := wanted.reshaped(self.shape(output)):
                home = self._home(output, reshaped, reach)
                return home and home.reshaped(wanted.shape)
        return None
