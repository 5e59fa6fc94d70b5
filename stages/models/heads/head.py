"""What every head provides, and what they share."""

from collections.abc import Mapping, Sequence
from typing import Protocol, Self

import attrs
import numpy as np

from headrace.errors import ModelError, UsageError
from headrace.graph.graph import Graph
from headrace.graph.layers.indexing import gather
from headrace.graph.layers.quantization import dequantize
from headrace.graph.layers.rearrange import sliced
from headrace.graph.ops.candidates import SelectRows
from headrace.graph.ops.detection import NonMaxSuppression
from headrace.graph.ops.elementwise import Cast, Elementwise
from headrace.graph.ops.movement import Movement
from headrace.graph.ops.quantization import Dequantize, Quantize
from headrace.graph.ops.reduction import Softmax
from headrace.graph.ops.resample import Resample
from headrace.graph.tensor import Array, Tensor
from headrace.graph.writer import GraphWriter
from headrace.stages.models.classes import Classes
from headrace.stages.pictures.overlap import Floats, Indices
from headrace.stages.pictures.transform import Size, Transform
from headrace.stages.results.findings import Findings

SCORE_DECIMALS = 6
_ROWS, _COUNT = "head/rows", "head/count"


class Head(Protocol):
    @property
    def graph(self) -> Graph:
        """The network, followed by the part of the head that runs on the device."""

    def read(self, outputs: Mapping[str, Array], transforms: Sequence[Transform]) -> Findings:
        """The findings in a batch's outputs of `graph`, which have a row for each transform."""


@attrs.frozen
class Reading:
    """What the user wants kept of a model's answers. None leaves the choice to the head."""

    input_size: Size
    classes: Classes
    score: float | None = None
    iou: float | None = None
    max_detections: int | None = None

    def refuse(self, reason: str, *settings: str) -> None:
        """Raise if the user gave one of these settings, which the head would have to ignore."""
        for name in settings:
            if (self.classes.kept if name == "classes" else getattr(self, name)) is not None:
                raise UsageError(f"{name} has no effect here, as {reason}. Leave it out.")


class MisfitError(ModelError):
    """A head cannot read these outputs. The message says what it expected."""


def network_outputs(graph: Graph) -> dict[str, Tensor]:
    """The outputs that are not recurrent state."""
    return {name: tensor for name, tensor in graph.outputs.items() if name not in graph.states.values()}


def ends_in_probabilities(graph: Graph, tensor: Tensor) -> bool:
    """Whether a softmax or sigmoid made the tensor, apart from any reshaping, resizing or quantising."""
    while (node := graph.producers.get(tensor)) is not None:
        if isinstance(node.op, Softmax):
            return not node.op.log
        if node.op == Elementwise("sigmoid"):
            return True
        computed = [each for each in node.inputs if each.value is None]
        if len(computed) != 1 or not isinstance(node.op, Movement | Cast | Quantize | Dequantize | Resample):
            break
        (tensor,) = computed
    return False


class HeadWriter(GraphWriter):
    """Appends the device's part of a head to a network."""

    @classmethod
    def after(cls, network: Graph) -> Self:
        writer = cls.extending(network)
        writer.scope = "head"
        return writer

    def real(self, output: Tensor, shape: Sequence[int]) -> Tensor:
        """An output's values as float32, in that shape."""
        return self.reshape(self.cast(dequantize(self, output), np.float32), shape)

    def replace_outputs(self, network: Graph, outputs: Mapping[str, Tensor]) -> Graph:
        state = {name: network.outputs[name] for name in network.states.values()}
        return self.finish({**outputs, **state}, metadata=network.metadata, states=network.states)

    def select_rows(
        self,
        network: Graph,
        tables: Sequence[Tensor],
        threshold: float,
        capacity: int,
        iou: float | None = None,
        across_classes: bool = False,
        /,
        **others: Tensor,
    ) -> Graph:
        """End with the best rows of the tables, whose first column is the score. See `selected_rows`.

        With `iou`, a class and a box follow the score, and boxes are suppressed within or across classes.
        """
        op = SelectRows(threshold, min(capacity, tables[0].shape[0]))
        rows, count = self.apply_many(op, *tables)
        if iou is not None:
            rows, count = self._survivors(rows, count, iou, across_classes)
        return self.replace_outputs(network, {_ROWS: rows, _COUNT: count, **others})

    def _survivors(
        self, rows: Tensor, count: Tensor, iou: float, across_classes: bool
    ) -> tuple[Tensor, Tensor]:
        length = rows.shape[0]
        table = self.reshape(rows, (1, 1, *rows.shape))
        scores, labels = (
            self.reshape(sliced(self, table, {3: slice(at, at + 1)}), (1, 1, length)) for at in (0, 1)
        )
        is_real = self.map("less", self.constant(np.arange(length), np.int32), count)
        kept, _, count = self.apply_many(
            NonMaxSuppression(length, iou),
            sliced(self, table, {3: slice(2, 6)}),
            self.map("where", is_real, scores, -np.inf),
            *([] if across_classes else [labels]),
        )
        return gather(self, rows, self.reshape(kept, (length,))), self.reshape(count, (1,))


def with_threshold(graph: Graph, threshold: float) -> Graph:
    """A graph from `HeadWriter.select_rows`, with another threshold."""
    nodes = [
        attrs.evolve(node, op=SelectRows(threshold, node.op.capacity))
        if isinstance(node.op, SelectRows)
        else node
        for node in graph.nodes
    ]
    return attrs.evolve(graph, nodes=tuple(nodes))


def without_spare_rows(outputs: Mapping[str, Array]) -> Mapping[str, Array]:
    """A batch's outputs, less the selected rows that no frame fills."""
    if _ROWS not in outputs:
        return outputs
    return {**outputs, _ROWS: outputs[_ROWS][:, : outputs[_COUNT].max()]}


def selected_rows(outputs: Mapping[str, Array]) -> tuple[Floats, Indices]:
    """What `HeadWriter.select_rows` kept of a batch, and the frame of each row: by frame, and best first."""
    table, counts = outputs[_ROWS], outputs[_COUNT]
    is_filled = np.arange(table.shape[1]) < counts.reshape(-1, 1)
    rows, owners = table[is_filled].astype(np.float64), is_filled.nonzero()[0]
    return rows.take(np.lexsort((-rows[:, 0], owners)), 0), owners
