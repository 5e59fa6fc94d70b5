"""A product as its kernels see it: groups of matrices, whose rows are windows read in place."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import attrs
import numpy as np

from headrace.gpu.compiler.epilogue import Epilogue
from headrace.gpu.compiler.layout import allocate
from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.padding import repacked
from headrace.gpu.compiler.views import View, ceil_div, picked, replaced, round_up
from headrace.gpu.ops.products.product import Product

Axes = tuple[int, ...]
_LEAST_PART = 64
_MOST_PARTIAL_SUMS = 2**23


class Edge(NamedTuple):
    """Place t of the window at position p is inside x if 0 <= p * stride + t * dilation - before < size."""

    position_axis: int  # counted among the row axes
    tap_axis: int  # counted among the inner axes
    taps: int
    stride: int
    dilation: int
    before: int
    size: int


@attrs.frozen
class Gemm:
    """x [*groups, *rows, *inner] times weights [*groups, features, *inner] is [*groups, *rows, features]."""

    x: View
    weights: View
    result: Epilogue
    group_rank: int
    frames_are_groups: bool  # or else they are the first row axis
    edges: tuple[Edge, ...]
    zero_point: int

    @classmethod
    def of(cls, product: Product) -> Self:
        x, weights, window, leading = product.x, product.weights, product.window, product.leading
        varies = [axis for axis in range(leading) if weights.strides[axis] and weights.shape[axis] > 1]
        groups = sorted({*varies, *[0] * (weights.storage.constant is None)})
        shared = [axis for axis in range(leading) if axis not in groups]
        steps, positions = np.array(x.strides[leading:-1], int), product.result.shape[leading:-1]
        windows = attrs.evolve(
            x,
            shape=(*x.shape[:leading], *positions, *window.size, product.depth),
            strides=(
                *x.strides[:leading],
                *(steps * window.strides).tolist(),
                *(steps * window.dilations).tolist(),
                x.strides[-1],
            ),
            offset=x.offset - int(np.sum(steps * window.before)),
        )
        fields = (window.size, window.strides, window.dilations, window.before, x.shape[leading:])
        return cls(
            windows.transposed([*groups, *shared, *range(leading, windows.rank)]),
            weights.transposed([*groups, *range(leading, weights.rank)]),
            product.result.rearranged(lambda v: v.transposed([*groups, *shared, *range(leading, v.rank)])),
            len(groups),
            0 in groups,
            tuple(Edge(len(shared) + a, a, *(field[a] for field in fields)) for a in product.padded_axes),
            product.zero_point,
        )

    @property
    def group_axes(self) -> Axes:
        return tuple(range(self.group_rank))

    @property
    def row_axes(self) -> Axes:
        return tuple(range(self.group_rank, self.result.output.rank - 1))

    @property
    def inner_axes(self) -> Axes:
        return tuple(range(self.result.output.rank - 1, self.x.rank))

    @property
    def groups(self) -> int:
        return math.prod(picked(self.x.shape, self.group_axes))

    @property
    def rows(self) -> int:
        return math.prod(picked(self.x.shape, self.row_axes))

    @property
    def inner(self) -> int:
        return math.prod(picked(self.x.shape, self.inner_axes))

    @property
    def depth(self) -> int:
        return self.x.shape[-1]

    @property
    def features(self) -> int:
        return self.result.shape[-1]

    @property
    def has_one_constant_matrix(self) -> bool:
        return not self.group_rank and self.weights.storage.constant is not None

    def describe(self, kernel: str) -> str:
        """All that the speed of a variant depends on."""
        rows = "x".join(str(size) for size in picked(self.x.shape, self.row_axes) if size > 1) or "1"
        inner = "x".join(map(str, picked(self.x.shape, self.inner_axes)))
        return (
            f"{kernel} {self.x.dtype} groups={self.groups} rows={rows} inner={inner} "
            f"features={self.features} span={self.x.storage.nbytes} fused={len(self.result.inputs)}"
        )

    def tiles(self, rows: int, columns: int) -> int:
        return self.groups * ceil_div(self.rows, rows) * ceil_div(self.features, columns)

    def work_groups(self, rows: int, columns: int) -> Callable[[int], int]:
        """How many tiles of that size a number of frames needs."""
        batch = self.x.shape[0 if self.frames_are_groups else self.group_rank]
        tiles, rows_per_frame = self.tiles(rows, columns), self.rows // batch
        if self.frames_are_groups:
            return lambda frames: tiles // batch * frames
        across = tiles // ceil_div(self.rows, rows)
        return lambda frames: across * ceil_div(frames * rows_per_frame, rows)

    def panels(self, lowering: Lowering, columns: int, dtype: np.dtype[Any]) -> View:
        """The weights as [*groups, panel, column, *inner], with columns side by side and whole panels."""
        weights, axis = self.weights, self.group_rank
        shape = replaced(weights.shape, axis, round_up(self.features, columns))
        order = (*self.group_axes, *range(axis + 1, weights.rank), axis)
        is_constant = weights.storage.constant is not None
        if (shape, dtype) != (weights.shape, weights.dtype) or not (
            is_constant or weights.is_aligned(axis, 4)
        ):
            weights = repacked(lowering, weights, shape, dtype, order=None if is_constant else order)
        weights = weights.split(axis, shape[axis] // columns)
        if not is_constant:
            return weights
        order = (*range(axis + 1), *range(axis + 2, weights.rank), axis + 1)
        return repacked(lowering, weights, weights.shape, dtype, order=order)

    def part_counts(self, chunk: int) -> list[int]:
        """The ways to share a long sum among work-groups, each taking whole chunks of the depth."""
        splits = (n for n in (2, 3, 4, 8) if self.depth % (n * chunk) == 0 and self.inner // n >= _LEAST_PART)
        return [1, *(n for n in splits if n * self.result.output.size <= _MOST_PARTIAL_SUMS)]

    def in_parts(self, parts: int) -> Self:
        """Each part of the depth as a group of its own, with plain sums for a result. See `add_parts`."""
        new = self.group_rank

        def parted(view: View) -> View:
            last = view.rank - 1
            return view.split(last, parts).transposed([*range(new), last, *range(new, last), last + 1])

        shape = replaced(self.result.shape, new, parts, self.result.shape[new])
        result = Epilogue(allocate(shape, self.sum_dtype), self.sum_dtype)
        return attrs.evolve(
            self, x=parted(self.x), weights=parted(self.weights), result=result, group_rank=new + 1
        )

    def add_parts(self, lowering: Lowering, parted: Self) -> None:
        rank, frames = self.result.output.rank, 0 if self.frames_are_groups else self.group_rank
        order = [frames, *(axis for axis in range(rank) if axis != frames)]
        sums = parted.result.output.transposed(
            [*(a + (a >= self.group_rank) for a in order), self.group_rank]
        )
        result = self.result.rearranged(lambda view: view.transposed(order))
        lowering.each_element("product/add_parts.cl", result, {"x": sums}, vector_axes=[rank - 1])

    @property
    def sum_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.x.dtype.kind == "f" else np.int32)
