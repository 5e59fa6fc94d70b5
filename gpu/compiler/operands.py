"""The OpenCL C that reads and writes the elements of a view."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from headrace.gpu.compiler.views import View, merged
from headrace.graph.tensor import Shape

# A C expression for each axis, or for each group of axes one that counts through them in order.
Index = Sequence[str | int] | Mapping[tuple[int, ...], str | int]

_INTEGER_TYPES = {1: "char", 2: "short", 4: "int", 8: "long"}


def c_type(dtype: np.dtype[Any], width: int = 1) -> str:
    """The type in which kernels compute. Halves are only stored, and booleans are 0 or 1."""
    name = "float" if dtype.kind == "f" else "u" * (dtype.kind != "i") + _INTEGER_TYPES[dtype.itemsize]
    return name if width == 1 else f"{name}{width}"


def literal(value: Any, dtype: np.dtype[Any]) -> str:
    if dtype.kind != "f":
        return f"(({c_type(dtype)}){int(value) % 2**64:#x}UL)"
    number = float(np.float32(value))
    if math.isfinite(number):
        return f"({number.hex()}f)"
    return "NAN" if math.isnan(number) else f"({'-' * (number < 0)}INFINITY)"


def coordinates(flat: str, sizes: Sequence[int]) -> list[str]:
    """The position along each axis of the element that a flat count from 0 has reached."""
    total, expressions = math.prod(sizes), []
    for axis, size in enumerate(sizes):
        inner = math.prod(sizes[axis + 1 :])
        quotient = f"(uint)({flat})" + (f" / {inner}" if inner > 1 else "")
        wrapped = quotient + (f" % {size}" if size * inner < total else "")
        expressions.append(f"(int)({wrapped})" if size > 1 and total else "0")
    return expressions


def flat_offset(flat: str | int, sizes: Sequence[int], strides: Sequence[int]) -> str:
    runs = merged(sizes, strides)
    places = [f"(int)({flat})"] if len(runs) == 1 else coordinates(str(flat), [size for size, _ in runs])
    terms = [f"{place} * {stride}" for place, (_, stride) in zip(places, runs, strict=True) if stride]
    return " + ".join(terms) or "0"


def numbered(name: str, count: int) -> list[str]:
    return [f"{name}{number}" for number in range(count)]


def lane(vector: str, width: int, start: int, count: int = 1) -> str:
    """Some lanes of a vector variable."""
    return vector if count == width else f"{vector}.s" + "".join(f"{start + i:x}" for i in range(count))


@attrs.frozen
class Operand:
    """A kernel's argument. A vector runs along `axis`, from a position that is a multiple of its width."""

    name: str
    view: View

    @property
    def shape(self) -> Shape:
        return self.view.shape

    @property
    def strides(self) -> Shape:
        return self.view.strides

    @property
    def stored_type(self) -> str:
        return "half" if self.view.dtype == np.float16 else self.type()

    def type(self, width: int = 1) -> str:
        return c_type(self.view.dtype, width)

    def at(self, index: Index) -> str:
        """The element's offset from the pointer `name`."""
        groups = index if isinstance(index, Mapping) else {(axis,): at for axis, at in enumerate(index)}
        terms = [
            flat_offset(flat, [self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])
            for axes, flat in groups.items()
        ]
        return " + ".join(term for term in terms if term != "0") or "0"

    def load(self, index: Index, width: int = 1, axis: int = -1) -> str:
        return self.load_at(f"{self.name} + ({self.at(index)})", width, axis)

    def load_at(self, pointer: str, width: int = 1, axis: int = -1) -> str:
        """A C expression of type `type(width)`."""
        is_half, stride = self.stored_type == "half", self.strides[axis]
        if width == 1:
            return f"vload_half(0, {pointer})" if is_half else f"*({pointer})"
        if stride != 1:
            lanes = [self.load_at(f"{pointer} + {i * stride}") for i in range(width if stride else 1)]
            return f"({self.type(width)})({', '.join(lanes)})"
        if not self.view.is_aligned(axis % self.view.rank, width):
            return f"vload{'_half' * is_half}{width}(0, {pointer})"
        return (
            f"load_halves{width}({pointer})"
            if is_half
            else f"*(global const {self.type(width)} *)({pointer})"
        )

    def store(self, value: str, index: Index, width: int = 1, axis: int = -1) -> str:
        """A C statement. For a vector, `value` must be a variable."""
        return self._store_at(value, f"{self.name} + ({self.at(index)})", width, axis)

    def _store_at(self, value: str, pointer: str, width: int = 1, axis: int = -1) -> str:
        is_half, stride = self.stored_type == "half", self.strides[axis]
        if width == 1:
            return f"vstore_half({value}, 0, {pointer});" if is_half else f"*({pointer}) = {value};"
        if stride != 1:
            lanes = [self._store_at(lane(value, width, i), f"{pointer} + {i * stride}") for i in range(width)]
            return f"{{ {' '.join(lanes)} }}"
        if not self.view.is_aligned(axis % self.view.rank, width):
            return f"vstore{'_half' * is_half}{width}({value}, 0, {pointer});"
        if is_half:
            return f"store_halves{width}({value}, {pointer});"
        return f"*(global {self.type(width)} *)({pointer}) = {value};"
