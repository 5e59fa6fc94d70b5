"""Scaled dot-product attention."""

from collections.abc import Sequence

import attrs
import numpy as np

from headrace.graph.op import Op, expect
from headrace.graph.ops.elementwise import broadcast_shape
from headrace.graph.ops.reduction import Softmax
from headrace.graph.tensor import Array, TensorType


@attrs.frozen
class Attention(Op):
    """softmax(scale * queries keys' + biases) values.

    The inputs are queries [..., L, D], keys [..., S, D], values [..., S, E], and any number of biases that
    broadcast to [..., L, S]. A mask is a bias of minus infinity, and heads and windows are leading axes.
    A query that may see no key gives NaN, or 0 with `zero_if_blind`.
    """

    scale: float = 1
    zero_if_blind: bool = False

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        queries, keys, values, *biases = inputs
        expect(all(each.dtype == np.float32 for each in inputs), "float32 inputs", inputs)
        expect(min(queries.rank, keys.rank, values.rank) >= 2, "operands with at least two axes", inputs)
        expect(queries.shape[-1] == keys.shape[-1] > 0, "queries and keys of one length", inputs)
        expect(keys.shape[-2] == values.shape[-2] > 0, "a value for each key", inputs)
        leading = broadcast_shape([each.shape[:-2] for each in inputs])
        scores = (*leading, queries.shape[-2], keys.shape[-2])
        fit = broadcast_shape([scores, *(bias.shape for bias in biases)]) == scores
        expect(fit, f"biases that broadcast to {list(scores)}", biases)
        return [TensorType((*leading, queries.shape[-2], values.shape[-1]))]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        queries, keys, values, *biases = inputs
        scores = sum(biases, queries @ keys.swapaxes(-1, -2) * np.float32(self.scale))
        (weights,) = Softmax(scores.ndim - 1).evaluate([scores])
        return [(np.nan_to_num(weights) if self.zero_if_blind else weights).astype(np.float32) @ values]

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        (keys, depth), width = inputs[1].shape[-2:], outputs[0].shape[-1]
        return 2 * outputs[0].size // max(width, 1) * keys * (depth + width)
