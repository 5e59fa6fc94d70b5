"""Where a tensor's elements lie on the device. Axis 0 of every view counts frames."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import attrs
import numpy as np

from headrace.graph.tensor import Array, Shape

Order = tuple[int, ...]  # axes from the outermost in memory to the innermost


@attrs.define(eq=False)
class Storage:
    """A run of device memory: a constant, a border between subgraphs, or else part of a subgraph's arena."""

    nbytes: int
    constant: Array | None = attrs.field(default=None, repr=False)
    is_border: bool = False
    is_repeated: bool = False  # whether the next frame's copy follows it directly


@attrs.frozen
class View:
    storage: Storage
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape  # in elements, as is the offset
    offset: int = 0

    @classmethod
    def dense(cls, shape: Shape, dtype: np.dtype[Any], order: Order | None = None) -> Self:
        """A view of new storage. The default order is the logical one."""
        strides, size = [0] * len(shape), 1
        for axis in reversed(order or range(len(shape))):
            strides[axis] = size
            size *= shape[axis]
        return cls(Storage(size * dtype.itemsize), dtype, shape, tuple(strides))

    @classmethod
    def of_constant(cls, value: Array) -> Self:
        """A view with exactly the axes of `value`."""
        view = cls.dense(value.shape, value.dtype)
        view.storage.constant = value
        return view

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Order:
        """Frames are outermost, and then come the axes along which nothing changes."""
        distances = [
            abs(stride) if stride and size > 1 else math.inf
            for size, stride in zip(self.shape, self.strides, strict=True)
        ]
        return (0, *sorted(range(1, self.rank), key=lambda axis: -distances[axis]))

    def value(self) -> Array | None:
        """The elements, if they are constant."""
        if self.storage.constant is None:
            return None
        flat = np.ascontiguousarray(self.storage.constant).reshape(-1)
        strides = [stride * self.dtype.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(flat[self.offset :], self.shape, strides, writeable=False)

    def is_aligned(self, axis: int, width: int) -> bool:
        """Whether every `width` elements along `axis` form a vector at an address that suits its type."""
        others = [self.strides[each] for each in range(self.rank) if each != axis and self.shape[each] > 1]
        if self.storage.is_repeated:
            others.append(self.storage.nbytes // self.dtype.itemsize)
        is_contiguous = self.strides[axis] == 1 or self.shape[axis] == 1
        return is_contiguous and all(step % width == 0 for step in [self.offset, *others])

    def transposed(self, order: Sequence[int]) -> Self:
        return attrs.evolve(self, shape=picked(self.shape, order), strides=picked(self.strides, order))

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> Self:
        return attrs.evolve(
            self,
            shape=replaced(self.shape, axis, count),
            strides=replaced(self.strides, axis, self.strides[axis] * step),
            offset=self.offset + start * self.strides[axis],
        )

    def split(self, axis: int, outer: int) -> Self:
        """With `axis` as two axes, of which the first has size `outer`."""
        inner, stride = self.shape[axis] // outer, self.strides[axis]
        shape = replaced(self.shape, axis, outer, inner)
        return attrs.evolve(self, shape=shape, strides=replaced(self.strides, axis, inner * stride, stride))

    def broadcast(self, shape: Shape) -> Self:
        """New axes go between the frames and the others."""
        new = len(shape) - self.rank
        sizes = replaced(self.shape, 0, self.shape[0], *[1] * new)
        strides = replaced(self.strides, 0, self.strides[0], *[0] * new)
        strides = tuple(s if a == b else 0 for s, a, b in zip(strides, sizes, shape, strict=True))
        return attrs.evolve(self, shape=shape, strides=strides)

    def reshaped(self, shape: Shape) -> Self | None:
        """The same elements and frames in another shape, if strides can express that."""
        if self.size == 0:
            return attrs.evolve(self, shape=shape, strides=(0,) * len(shape))
        runs = merged(self.shape[1:], self.strides[1:])
        strides: list[int] = []
        left, stride = 1, 0
        for size in reversed(shape[1:]):
            if left == 1 and size > 1:
                left, stride = runs.pop()
            if left % size:
                return None
            strides.insert(0, stride if size > 1 else 0)
            left, stride = left // size, stride * size
        return attrs.evolve(self, shape=shape, strides=(self.strides[0], *strides))

    def order_for_reshape(self, shape: Shape) -> Order:
        """The order nearest to this view's in which a dense copy could be reshaped."""
        ends = {math.prod(shape[1:end]) for end in range(1, len(shape) + 1)}
        starts = [axis for axis in range(1, self.rank) if math.prod(self.shape[1:axis]) in ends]
        blocks = [range(start, end) for start, end in itertools.pairwise([*starts, self.rank])]
        order = self.order
        blocks.sort(key=lambda block: max(map(order.index, block)))
        return (0, *itertools.chain(*blocks))


def replaced(values: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    return (*values[:axis], *new, *values[axis + 1 :])


def picked(values: Sequence[int], axes: Iterable[int]) -> tuple[int, ...]:
    return tuple(values[axis] for axis in axes)


def merged(sizes: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """The fewest (size, stride) pairs that visit the same addresses in the same order."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(sizes, strides, strict=True):
        if size > 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size > 1:
            runs.append((size, stride))
    return runs


def ceil_div(size: int, unit: int) -> int:
    return -(-size // unit)


def even_share(count: int, most: int) -> int:
    """The size of the fewest equal parts of at most `most`."""
    return ceil_div(count, ceil_div(count, most))


def round_up(size: int, unit: int) -> int:
    return ceil_div(size, unit) * unit
