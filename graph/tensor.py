"""Tensors and their types. A shape describes one frame, in logical axis order."""

import math
from collections.abc import Iterable
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


def int_tuple(values: Iterable[Any]) -> tuple[int, ...]:
    return tuple(int(value) for value in values)


def _as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    return np.dtype(dtype)


def _float_tuple(values: Any) -> tuple[float, ...]:
    return tuple(np.ravel(values).astype(float).tolist())


def _flat_int_tuple(values: Any) -> tuple[int, ...]:
    return int_tuple(np.ravel(values))


@attrs.frozen
class Quantization:
    """real = scale * (stored - zero_point), with one pair for the tensor or one per index of `axis`."""

    scale: tuple[float, ...] = attrs.field(converter=_float_tuple)
    zero_point: tuple[int, ...] = attrs.field(converter=_flat_int_tuple, default=(0,))
    axis: int | None = None


@attrs.frozen
class TensorType:
    shape: Shape = attrs.field(converter=int_tuple)
    dtype: np.dtype[Any] = attrs.field(converter=_as_dtype, default=np.dtype(np.float32))
    quantization: Quantization | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Iterable[int]) -> Self:
        return attrs.evolve(self, shape=shape)

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


@attrs.frozen(eq=False)
class Tensor:
    """An edge of a graph, equal only to itself. A constant has its `value`."""

    name: str
    type: TensorType
    value: Array | None = attrs.field(default=None, repr=False)

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.type.dtype
