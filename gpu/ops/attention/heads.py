"""Attention as its kernels see it."""

import math
from typing import Any, Self

import attrs
import numpy as np

from headrace.gpu.compiler.epilogue import Epilogue
from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.operands import literal
from headrace.gpu.compiler.padding import repacked
from headrace.gpu.compiler.views import View, ceil_div, round_up
from headrace.graph.graph import Node
from headrace.graph.ops.attention import Attention


@attrs.frozen
class Heads:
    """The views share their leading axes, of which frames are the first. Each index of them is a head."""

    op: Attention
    queries: View
    keys: View
    values: View
    biases: tuple[View, ...]
    result: Epilogue

    @classmethod
    def of(cls, lowering: Lowering, node: Node, op: Attention) -> Self:
        *leading, rows, _ = lowering.layout.shape(node.outputs[0])
        views = list(map(lowering.view, node.inputs))
        queries, keys, values = (view.broadcast((*leading, *view.shape[-2:])) for view in views[:3])
        biases = tuple(view.broadcast((*leading, rows, keys.shape[-2])) for view in views[3:])
        # Laid out as the queries are, the heads usually lie side by side, ready for the next layer.
        return cls(op, queries, keys, values, biases, lowering.result(queries.order))

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(range(self.queries.rank - 2))

    @property
    def count(self) -> int:
        return math.prod(self.queries.shape[:-2])

    @property
    def rows(self) -> int:
        return self.queries.shape[-2]

    @property
    def length(self) -> int:
        """The number of keys."""
        return self.keys.shape[-2]

    @property
    def depth(self) -> int:
        return self.keys.shape[-1]

    @property
    def columns(self) -> int:
        return self.result.shape[-1]

    def describe(self, kernel: str) -> str:
        """All that the speed of a variant depends on."""
        sizes = f"heads={self.count} {self.rows}x{self.length}x{self.depth}x{self.columns}"
        return f"attention {kernel} {self.keys.dtype} {sizes} biases={len(self.biases)}"

    def index(self, row: str, column: str | int) -> dict[tuple[int, ...], str | int]:
        """Of an element in any of the views, for the kernel's variable `head`."""
        return {self.axes: "head", (len(self.axes),): row, (len(self.axes) + 1,): column}

    def with_vector_biases(self, lowering: Lowering, axis: int, width: int) -> Self:
        """Constant biases get `axis` innermost, and padded to whole vectors."""

        def arranged(bias: View) -> View:
            inner, shape = axis % bias.rank, list(bias.shape)
            shape[inner] = round_up(shape[inner], width)
            order = (*(each for each in range(bias.rank) if each != inner), inner)
            return repacked(lowering, bias, tuple(shape), bias.dtype, order=order)

        biases = (bias if bias.storage.constant is None else arranged(bias) for bias in self.biases)
        return attrs.evolve(self, biases=tuple(biases))

    def launch(self, lowering: Lowering, template: str, rows: int, columns: int, **values: Any) -> None:
        """A work-group computes `rows` x `columns` of one head's result."""
        tiles = self.count * ceil_div(self.rows, rows) * ceil_div(self.columns, columns)
        per_frame = tiles // lowering.target.batch
        biases = {f"bias{number}": bias for number, bias in enumerate(self.biases)}
        lowering.launch(
            template,
            inputs={"queries": self.queries, "keys": self.keys, "values": self.values, **biases},
            result=self.result,
            work_groups=lambda frames: frames * per_frame,
            heads=self,
            rows=rows,
            columns=columns,
            scale=literal(self.op.scale, np.dtype(np.float32)),
            **values,
        )
