"""Reading feature maps at places that come from data."""

import itertools
from collections.abc import Sequence
from typing import Literal

import attrs
import numpy as np

from headrace.graph.op import Op, expect
from headrace.graph.tensor import Array, TensorType


@attrs.frozen
class GridSample(Op):
    """x [N, C, H, W] at the places grid [N, Q, P, 2] is [N, C, Q, P]. A place is (x, y), from -1 to 1."""

    mode: Literal["linear", "nearest"] = "linear"
    padding: Literal["zeros", "border"] = "zeros"
    align_corners: bool = False

    def to_pixels(self, size: int) -> tuple[float, float]:
        """The factor and offset that turn a place into a position along an axis of that size."""
        return (size - self.align_corners) / 2, (size - 1) / 2

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        x, grid = inputs
        expect(x.rank == 4 and x.size > 0 and x.dtype.kind == "f", "floats [N, C, H, W] to sample", x)
        fits = grid.rank == 4 and (grid.shape[0], grid.shape[3]) == (x.shape[0], 2) and grid.dtype == "f4"
        expect(fits, f"a float32 grid [N, Q, P, 2] for {x}", grid)
        return [TensorType((*x.shape[:2], *grid.shape[1:3]), x.dtype)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        x, grid = inputs
        images = np.arange(len(x)).reshape(-1, 1, 1)
        rows, columns = self._taps(grid[..., 1], x.shape[2]), self._taps(grid[..., 0], x.shape[3])
        total = sum(
            x[images, :, row, column] * (down * across)[..., np.newaxis]
            for (row, down), (column, across) in itertools.product(rows, columns)
        )
        return [np.moveaxis(np.asarray(total), -1, 1)]

    def _taps(self, places: Array, size: int) -> list[tuple[Array, Array]]:
        """The indices and weights along one axis."""
        factor, offset = self.to_pixels(size)
        at = places * factor + offset
        if self.padding == "border":
            at = np.fmin(np.fmax(at, 0), size - 1)
        low = np.floor(at)
        pair = [(low, 1 - (at - low)), (low + 1, at - low)]
        taps = []
        for tap, weight in pair if self.mode == "linear" else [(np.rint(at), np.ones_like(at))]:
            is_inside = (tap >= 0) & (tap < size)
            taps.append((np.where(is_inside, tap, 0).astype(np.intp), np.where(is_inside, weight, 0)))
        return taps

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return 8 * outputs[0].size


@attrs.frozen
class DeformableSample(Op):
    """The core of deformable attention: for each query, a weighted sum of samples from several maps.

    The inputs are weights [N, 1, Q, all the points], and then x and grid for each map. It gives [N, C, Q, 1].
    """

    sampling: GridSample

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        weights, *maps = inputs
        expect(len(maps) > 0 and len(maps) % 2 == 0, "weights, and pairs of a map and a grid", inputs)
        samples = [self.sampling.infer(maps[at : at + 2])[0] for at in range(0, len(maps), 2)]
        totals = {each.with_shape((*each.shape[:3], 1)) for each in samples}
        expect(len(totals) == 1, "samples that differ only in their number of points", samples)
        images, _, queries, _ = samples[0].shape
        expected = samples[0].with_shape((images, 1, queries, sum(each.shape[3] for each in samples)))
        expect(weights == expected, f"weights {expected}", weights)
        return list(totals)

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        samples = [self.sampling.evaluate(inputs[at : at + 2])[0] for at in range(1, len(inputs), 2)]
        return [(np.concatenate(samples, 3) * inputs[0]).sum(3, keepdims=True)]

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return 10 * outputs[0].size * inputs[0].shape[3]
