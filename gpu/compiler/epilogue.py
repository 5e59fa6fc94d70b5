"""The end of a kernel: the elementwise ops fused into it, and the store."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import attrs
import numpy as np

from headrace.gpu.compiler.expressions import expression, has_vector_form
from headrace.gpu.compiler.operands import Index, Operand, c_type, lane, literal
from headrace.gpu.compiler.views import View
from headrace.graph.ops.elementwise import Cast, Elementwise
from headrace.graph.tensor import Shape


@attrs.frozen
class Step:
    """An argument is a view, or the number of an earlier value; value 0 is the kernel's own."""

    op: Elementwise | Cast
    arguments: tuple[View | int, ...]
    operand_dtype: np.dtype[Any]
    dtype: np.dtype[Any]


@attrs.frozen
class Epilogue:
    """All its views have the shape of `output`."""

    output: View
    dtype: np.dtype[Any]  # of the value that the kernel computes
    steps: tuple[Step, ...] = ()

    @property
    def shape(self) -> Shape:
        return self.output.shape

    @property
    def inputs(self) -> dict[View, Operand]:
        views = (each for step in self.steps for each in step.arguments if isinstance(each, View))
        unique = dict.fromkeys(view for view in views if _uniform_value(view) is None)
        return {view: Operand(f"fused{number}", view) for number, view in enumerate(unique)}

    @property
    def is_vectorised(self) -> bool:
        return all(has_vector_form(step.op, step.operand_dtype) for step in self.steps)

    def type(self, width: int = 1) -> str:
        return c_type(self.dtype, width)

    def rearranged(self, change: Callable[[View], View]) -> Self:
        """For a kernel that sees the axes differently."""
        steps = tuple(
            attrs.evolve(
                step, arguments=tuple(change(a) if isinstance(a, View) else a for a in step.arguments)
            )
            for step in self.steps
        )
        return attrs.evolve(self, output=change(self.output), steps=steps)

    def after_adding(self, bias: View) -> Self:
        later = (
            attrs.evolve(step, arguments=tuple(a if isinstance(a, View) else a + 1 for a in step.arguments))
            for step in self.steps
        )
        first = Step(Elementwise("add"), (0, bias.broadcast(self.shape)), self.dtype, self.dtype)
        return attrs.evolve(self, steps=(first, *later))

    def store(self, value: str, index: Index, width: int = 1, axis: int = -1) -> str:
        """A C block that finishes the variable `value` and stores it."""
        if width == 1 or self.is_vectorised:
            return self._block(value, index, width, axis)
        return "\n".join(
            self._block(lane(value, width, i), self._moved(index, axis, i)) for i in range(width)
        )

    @property
    def can_finish_in_place(self) -> bool:
        return self.is_vectorised and c_type(self.output.dtype) == self.type()

    def finish(self, value: str, index: Index, width: int) -> str:
        """A C block that finishes the variable `value` in place, for a kernel that stores it later."""
        lines, finished = self._statements(value, index, width, -1)
        return _braced([*lines, f"{value} = {finished};"])

    def store_clipped(self, value: str, index: Index, width: int, axis: int = -1) -> str:
        """As `store`, for a vector that may reach past the end of its axis, or start there."""
        size, start = self.shape[axis], self._groups(index)[(axis % self.output.rank,)]
        whole = f"if ({start} + {width} <= {size}) {{ {self.store(value, index, width, axis)} }}"
        pieces, done = [], 0
        for count in (8, 4, 2, 1):
            if size % width & count:
                piece = self.store("piece", self._moved(index, axis, done), count, axis)
                pieces.append(
                    f"{{ const {self.type(count)} piece = {lane(value, width, done, count)}; {piece} }}"
                )
                done += count
        branches = [whole] * (size >= width) + [f"{{ {' '.join(pieces)} }}"]
        # Side by side, the two tests can become a switch on three bits, which Oclgrind gets wrong.
        return f"if ({start} < {size}) {{ {' else '.join(branches)} }}"

    def _groups(self, index: Index) -> Mapping[tuple[int, ...], str | int]:
        return index if isinstance(index, Mapping) else {(axis,): at for axis, at in enumerate(index)}

    def _moved(self, index: Index, axis: int, distance: int) -> Index:
        groups, key = self._groups(index), (axis % self.output.rank,)
        return {**groups, key: f"{groups[key]} + {distance}"}

    def _block(self, value: str, index: Index, width: int = 1, axis: int = -1) -> str:
        lines, finished = self._statements(value, index, width, axis)
        return _braced([*lines, Operand("y", self.output).store(finished, index, width, axis)])

    def _statements(self, value: str, index: Index, width: int, axis: int) -> tuple[list[str], str]:
        """Also gives the variable that they leave the result in."""
        names: dict[View | int, str] = {0: value}
        lines = []
        for view, operand in self.inputs.items():
            names[view] = f"{operand.name}_value"
            lines.append(f"const {operand.type(width)} {names[view]} = {operand.load(index, width, axis)};")
        for number, step in enumerate(self.steps, start=1):
            operands = [_text(each, names, width) for each in step.arguments]
            result = expression(step.op, operands, step.operand_dtype, width)
            names[number] = f"step{number}"
            lines.append(f"const {c_type(step.dtype, width)} step{number} = {result};")
        return lines, names[len(self.steps)]


def _braced(lines: list[str]) -> str:
    return "{\n    " + "\n    ".join(lines) + "\n}"


def _uniform_value(view: View) -> Any:
    constant = view.storage.constant
    return constant.item() if constant is not None and constant.size == 1 else None


def _text(argument: View | int, names: Mapping[View | int, str], width: int) -> str:
    if isinstance(argument, int) or argument in names:
        return names[argument]
    return f"(({c_type(argument.dtype, width)})({literal(_uniform_value(argument), argument.dtype)}))"
