"""The form that convolutions and matrix products share, and how its operands are readied for a kernel."""

import math
from typing import Any, Self

import attrs
import numpy as np

from headrace.gpu.compiler.epilogue import Epilogue
from headrace.gpu.compiler.lowering import Lowering
from headrace.gpu.compiler.padding import repacked
from headrace.gpu.compiler.views import View, replaced, round_up
from headrace.graph.ops.window import Window

NO_WINDOW = Window((), (), (), (), ())
_MASK_BITS = 30  # kernels keep a bit for each place of the window along each padded axis
_SHALLOW = 8  # with fewer channels, each place of the window is too little work by itself


@attrs.frozen
class Product:
    """x [*L, *spatial, depth] times weights [*L, features, *window, depth] is [*L, *positions, features].

    Frames are the first of the leading axes L, along which either operand may be broadcast.
    """

    x: View
    weights: View
    result: Epilogue
    window: Window = NO_WINDOW
    zero_point: int = 0

    @property
    def leading(self) -> int:
        return self.x.rank - self.window.rank - 1

    @property
    def depth(self) -> int:
        return self.x.shape[-1]

    @property
    def features(self) -> int:
        return self.result.shape[-1]

    @property
    def padded_axes(self) -> list[int]:
        """The axes of the window along which it reaches outside x."""
        window, sizes = self.window, self.x.shape[self.leading :]
        positions = self.result.shape[self.leading :]
        return [
            axis
            for axis in range(window.rank)
            if window.before[axis]
            or (positions[axis] - 1) * window.strides[axis] + window.extent[axis] > sizes[axis]
        ]

    def readied(self, lowering: Lowering, dtype: np.dtype[Any], chunk: int) -> Self:
        """With x as `dtype`, and every `chunk` elements of its depth an aligned vector."""
        window, x = self.window, self.x
        is_stem = self.depth < _SHALLOW and window.rank and window.size[-1] > 1 and window.dilations[-1] == 1
        if is_stem and self.weights.storage.constant is not None:
            return self._with_last_axis_as_depth(lowering, dtype, chunk)
        depth = round_up(self.depth, chunk)
        product = self
        if depth != self.depth:
            product = attrs.evolve(self, weights=_deepened(lowering, self.weights, depth))
        if sum(window.size[axis] for axis in self.padded_axes) > _MASK_BITS:
            return product._with_padding_stored(lowering, dtype, depth)
        is_usable = x.is_aligned(x.rank - 1, chunk) or (chunk == 1 and not self.padded_axes)
        if is_usable and (x.dtype, self.depth) == (dtype, depth):
            return product
        return attrs.evolve(product, x=repacked(lowering, x, (*x.shape[:-1], depth), dtype))

    def _with_padding_stored(
        self, lowering: Lowering, dtype: np.dtype[Any], depth: int, spare: int = 0
    ) -> Self:
        window, leading = self.window, self.leading
        sizes = list(map(sum, zip(self.x.shape[leading:-1], window.before, window.after, strict=True)))
        sizes[-1] = round_up(sizes[-1] + spare, _SHALLOW)
        x = repacked(
            lowering,
            self.x,
            (*self.x.shape[:leading], *sizes, depth),
            dtype,
            before=(*[0] * leading, *window.before, 0),
            fill=self.zero_point,
        )
        none = (0,) * window.rank
        return attrs.evolve(self, x=x, window=attrs.evolve(window, before=none, after=none))

    def _with_last_axis_as_depth(self, lowering: Lowering, dtype: np.dtype[Any], chunk: int) -> Self:
        """Neighbouring pixels lie side by side, so a whole line of the window can be read as one."""
        size, stride = self.window.size[-1], self.window.strides[-1]
        channels = round_up(self.depth, chunk // math.gcd(chunk, stride))
        depth = round_up(size * channels, chunk)
        stored = self._with_padding_stored(lowering, dtype, channels, spare=depth // channels + 1 - size)
        x = attrs.evolve(stored.x, shape=(*stored.x.shape[:-1], depth))
        x = attrs.evolve(x, strides=(*x.strides[:-2], channels, 1))
        weights = _deepened(lowering, self.weights, channels)
        weights = attrs.evolve(weights, shape=(*weights.shape[:-2], 1, size * channels))
        window = attrs.evolve(stored.window, size=replaced(self.window.size, self.window.rank - 1, 1))
        return attrs.evolve(stored, x=x, weights=_deepened(lowering, weights, depth), window=window)


def _deepened(lowering: Lowering, weights: View, depth: int) -> View:
    return repacked(lowering, weights, (*weights.shape[:-1], depth), weights.dtype)
