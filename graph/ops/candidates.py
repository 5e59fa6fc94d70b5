"""The ops that end a head on the device, so that only a few rows travel back to the host."""

from collections.abc import Sequence

import attrs
import numpy as np

from headrace.graph.op import Op, expect
from headrace.graph.tensor import Array, TensorType


@attrs.frozen
class BestClass(Op):
    """From scores [N, C] and kept [C], the best score of each row and its first class, as [N, 2].

    NaN never wins. The score is -inf if its class is not kept. A third input [N, 1] multiplies it.
    """

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        scores, kept, *factor = inputs
        expect(scores.rank == 2 and scores.dtype == np.float32, "float32 scores [N, C]", scores)
        rows, classes = scores.shape
        expect(0 < classes <= 2**24, "a count of classes that float32 holds exactly", classes)
        expect(kept == TensorType((classes,), np.bool_), f"{classes} booleans", kept)
        expect(factor in ([], [TensorType((rows, 1))]), f"one float32 factor [{rows}, 1]", factor)
        return [TensorType((rows, 2))]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        scores, kept, *factors = inputs
        scores = np.where(np.isnan(scores), -np.inf, scores)
        class_ids = scores.argmax(1)
        best = scores.max(1)
        for factor in factors:
            best = best * factor[:, 0]
        return [np.stack([np.where(kept[class_ids], best, -np.inf), class_ids], 1)]

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return inputs[0].size


@attrs.frozen
class SelectRows(Op):
    """Joins tables [N, any] side by side, and keeps the rows whose first column is at least `threshold`.

    The outputs are those rows, in their order and followed by zeros up to `capacity`, and their count.
    On overflow the best scores stay, and of equal scores the earliest.
    """

    threshold: float
    capacity: int

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        tables = all(each.rank == 2 and each.size > 0 and each.dtype == np.float32 for each in inputs)
        expect(
            tables and len({each.shape[0] for each in inputs}) == 1, "float32 tables of one length", inputs
        )
        expect(self.capacity > 0, "a capacity of at least 1", self.capacity)
        expect(0 <= self.threshold < np.inf, "a threshold that is not negative", self.threshold)
        return [
            TensorType((self.capacity, sum(each.shape[1] for each in inputs))),
            TensorType((1,), np.int32),
        ]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        scores = inputs[0][:, 0]
        passing = np.flatnonzero(scores >= np.float32(self.threshold))
        kept = np.sort(passing[np.argsort(-scores[passing], kind="stable")[: self.capacity]])
        rows = np.concatenate([table[kept] for table in inputs], 1)
        return [np.pad(rows, [(0, self.capacity - len(kept)), (0, 0)]), np.array([len(kept)])]
