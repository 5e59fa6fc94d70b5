"""Copies a view into a larger one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.gpu.compiler.epilogue import Epilogue, Step
from headrace.gpu.compiler.layout import allocate
from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.operands import literal
from headrace.gpu.compiler.views import Order, View
from headrace.graph.ops.elementwise import Cast
from headrace.graph.tensor import Shape


def pad(lowering: Lowering, x: View, result: Epilogue, before: Sequence[int], mode: str, fill: float) -> None:
    padded = [axis for axis in range(x.rank) if result.shape[axis] != x.shape[axis]]
    lowering.each_element(
        "pad.cl",
        result,
        {"x": x},
        vector_axes=range(x.rank),
        padded=padded,
        before=(*before, 0),  # a tensor of no axes gains one
        mode=mode,
        fill=literal(fill, x.dtype),
    )


def repacked(
    lowering: Lowering,
    x: View,
    shape: Shape,
    dtype: np.dtype[Any],
    *,
    order: Order | None = None,
    before: Sequence[int] = (),
    fill: int = 0,
) -> View:
    """A dense copy of `x` at `before`, inside `shape`. A constant is copied now, and the rest by a kernel."""
    before, whole = before or (0,) * x.rank, shape
    for axis in range(x.storage.constant is None, x.rank):
        if (
            x.strides[axis] == 0
            and x.shape[axis] == shape[axis]
            and axis not in (order or range(x.rank))[-1:]
        ):
            x, shape = x.sliced(axis, 0, 1), (*shape[:axis], 1, *shape[axis + 1 :])
    copy, value = allocate(shape, dtype, order), x.value()
    if value is None:
        result = Epilogue(copy, x.dtype, (Step(Cast(dtype), (0,), x.dtype, dtype),))
        pad(lowering, x, result, before, "constant", fill)
    else:
        copy.storage.constant = np.full(copy.size, fill, dtype)
        strides = [stride * dtype.itemsize for stride in copy.strides]
        inside = tuple(slice(start, start + size) for start, size in zip(before, x.shape, strict=True))
        np.lib.stride_tricks.as_strided(copy.storage.constant, shape, strides)[inside] = value
    return copy.broadcast(whole)
