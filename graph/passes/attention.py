"""Recognises attention: a product, a softmax and a product, with scales, biases and masks between them."""

from typing import Self

import attrs
import numpy as np

from headrace.graph.layers import rearrange
from headrace.graph.ops.attention import Attention
from headrace.graph.ops.elementwise import Elementwise
from headrace.graph.ops.movement import Reshape, Transpose
from headrace.graph.ops.products import MatMul
from headrace.graph.ops.reduction import Softmax
from headrace.graph.passes.matching import as_line, behind_views, either_way, number, operands
from headrace.graph.passes.rewriter import Rewriter, Rule
from headrace.graph.tensor import Shape, Tensor

_MOST_STEPS = 10  # between the two products
_HIDES_A_KEY = -1e4  # added to a score, this leaves it no weight beside any key that is not hidden
_SWAMPS_A_SCORE = -1e9  # and this leaves nothing of the score in a float


@attrs.frozen
class _Scores:
    """scale * queries keys' + biases, or once `axis` is set, its softmax along axis -1 or -2."""

    queries: Tensor
    keys: Tensor
    scale: float = 1
    biases: tuple[Tensor, ...] = ()
    axis: int | None = None
    zero_if_blind: bool = False

    def transposed(self, writer: Rewriter) -> Self:
        biases = tuple(_swapped(writer, bias) for bias in self.biases)
        axis = self.axis and -3 - self.axis
        return attrs.evolve(self, queries=self.keys, keys=self.queries, biases=biases, axis=axis)

    def regrouped(self, writer: Rewriter, old: Shape, new: Shape) -> Self:
        """With other leading axes."""

        def change(x: Tensor) -> Tensor:
            matrix = x.shape[-2:]
            if x.type.size == matrix[0] * matrix[1]:
                return writer.reshape(x, matrix)
            return writer.reshape(rearrange.broadcast(writer, x, old + matrix), new + matrix)

        biases = tuple(map(change, self.biases))
        return attrs.evolve(self, queries=change(self.queries), keys=change(self.keys), biases=biases)

    def plus(self, writer: Rewriter, bias: Tensor) -> Self:
        biases = [*self.biases, writer.reshape(bias, (1,) * (2 - bias.rank) + bias.shape)]
        if len(biases) > 1 and all(each.value is not None for each in biases[-2:]):
            biases[-2:] = [writer.map("add", *biases[-2:])]
        return attrs.evolve(self, biases=tuple(biases))


def _swapped(writer: Rewriter, x: Tensor) -> Tensor:
    return rearrange.move_axis(writer, x, -1, -2)


def _scores(writer: Rewriter, tensor: Tensor, steps: int = _MOST_STEPS) -> _Scores | None:
    if product := writer.source(tensor, MatMul):
        return _Scores(product[1][0], _swapped(writer, product[1][1]))
    if steps == 0 or tensor.rank < 2:
        return None
    if reshape := writer.source(tensor, Reshape):
        (x,) = reshape[1]
        found = _scores(writer, x, steps - 1) if x.shape[-2:] == tensor.shape[-2:] else None
        return found and found.regrouped(writer, x.shape[:-2], tensor.shape[:-2])
    if transpose := writer.source(tensor, Transpose):
        swaps = transpose[0].order == (*range(tensor.rank - 2), tensor.rank - 1, tensor.rank - 2)
        found = _scores(writer, transpose[1][0], steps - 1) if swaps else None
        return found and found.transposed(writer)
    if softmax := writer.source(tensor, Softmax):
        axis = softmax[0].axis - tensor.rank
        found = _scores(writer, softmax[1][0], steps - 1) if axis >= -2 and not softmax[0].log else None
        return attrs.evolve(found, axis=axis) if found and found.axis is None else None
    if elementwise := writer.source(tensor, Elementwise):
        op, inputs = elementwise
        for place, x in enumerate(inputs):
            found = _scores(writer, x, steps - 1) if x.type == tensor.type else None
            if found and (found := _after(writer, found, op.function, place, inputs)):
                return found
    return None


def _after(
    writer: Rewriter, scores: _Scores, function: str, place: int, inputs: tuple[Tensor, ...]
) -> _Scores | None:
    """The result of a function whose operand at `place` is `scores`."""
    x = inputs[place]
    if function == "where":
        fill = number(inputs[3 - place], x)
        if scores.axis is None:
            return None if fill is None else _masked(writer, scores, inputs[0], place == 1, fill)
        is_number = operands(writer, inputs[0], "not") if place == 2 else ()
        drops_nan = fill == 0 and is_number and operands(writer, is_number[0], "equal") == (x, x)
        return attrs.evolve(scores, zero_if_blind=True) if drops_nan else None
    if scores.axis is not None or len(inputs) != 2:
        return None
    other = inputs[1 - place]
    if function == "add":
        return scores.plus(writer, other)
    if function == "sub" and place == 0 and other.value is not None:
        return scores.plus(writer, writer.map("neg", other))
    if function != "mul" and (function, place) != ("div", 0):
        return None
    scores = attrs.evolve(scores, biases=tuple(writer.map(function, bias, other) for bias in scores.biases))
    if value := number(other, x):
        return attrs.evolve(scores, scale=scores.scale * (value if function == "mul" else 1 / value))
    is_per_query = other.shape[-1:] in ((), (1,))
    return attrs.evolve(scores, queries=writer.map(function, scores.queries, other)) if is_per_query else None


def _masked(writer: Rewriter, scores: _Scores, mask: Tensor, shows: bool, fill: float) -> _Scores | None:
    """Adding the fill is as good as writing it, unless a whole line is hidden: its scores would show."""
    seen = None if mask.value is None else np.atleast_2d(mask.value == shows)
    hides_no_line = seen is not None and seen.any(-1).all() and seen.any(-2).all()
    if fill > (_HIDES_A_KEY if hides_no_line else _SWAMPS_A_SCORE):
        return None
    kept, hidden = writer.constant(0, np.float32), writer.constant(fill, np.float32)
    return scores.plus(writer, writer.map("where", mask, *((kept, hidden) if shows else (hidden, kept))))


def _unscaled(writer: Rewriter, tensor: Tensor) -> tuple[Tensor, float]:
    whole, viewed = behind_views(writer, tensor)
    line = as_line(writer, whole)
    return (tensor, 1) if line.offset or line.x is whole else (viewed(line.x), line.factor)


def _attend(writer: Rewriter, weights: _Scores, values: Tensor) -> Tensor | None:
    (queries, first), (keys, second) = _unscaled(writer, weights.queries), _unscaled(writer, weights.keys)
    if keys.value is not None or values.value is not None or not queries.type.size:
        return None
    op = Attention(weights.scale * first * second, weights.zero_if_blind)
    return writer.apply(op, queries, keys, values, *weights.biases)


def _find_attention(writer: Rewriter, op: MatMul, left: Tensor, right: Tensor) -> Tensor | None:
    if left.dtype != np.float32 or left.value is not None or right.value is not None:
        return None
    if (weights := _scores(writer, left)) and weights.axis == -1:
        found = _attend(writer, weights, right)
    elif (weights := _scores(writer, right)) and weights.axis == -2:
        found = _attend(writer, weights.transposed(writer), _swapped(writer, left))
        found = found and _swapped(writer, found)
    else:
        return None
    return found and writer.reshape(found, op.infer([left.type, right.type])[0].shape)


def _projection(writer: Rewriter, tensor: Tensor) -> tuple[Tensor, Tensor, Tensor] | None:
    """x, the weights and the bias of a fully connected layer."""
    features = tensor.shape[-1:]
    no_bias = writer.constant(np.zeros(features, np.float32))
    for product, bias in either_way(operands(writer, tensor, "add")) or [(tensor, no_bias)]:
        if (found := writer.source(product, MatMul)) and bias.value is not None and bias.shape == features:
            x, weights = found[1]
            if weights.value is not None and weights.shape[1:] == features:
                return x, weights, bias
    return None


def _join_projections(writer: Rewriter, op: Attention, *inputs: Tensor) -> Tensor | None:
    """Queries, keys and values that come from one tensor come from one product."""
    views = {place: behind_views(writer, inputs[place]) for place in range(3)}
    layers = {place: found for place in views if (found := _projection(writer, views[place][0]))}
    if 1 not in layers:
        return None
    x = layers[1][0]
    layers = {place: layer for place, layer in layers.items() if layer[0] is x}
    if len(layers) < 2 or len({views[place][0] for place in layers}) < len(layers):
        return None
    _, weights, biases = zip(*layers.values(), strict=True)
    joined = writer.apply(MatMul(), x, rearrange.concat(writer, weights, 1))
    joined = writer.map("add", joined, rearrange.concat(writer, biases, 0))
    parts = rearrange.split(writer, joined, [bias.shape[0] for bias in biases], -1)
    for part in parts:
        writer.share(part)
    new = {place: views[place][1](part) for place, part in zip(layers, parts, strict=True)}
    return writer.apply(op, *(new.get(place, old) for place, old in enumerate(inputs)))


RULES = (Rule(MatMul, _find_attention), Rule(Attention, _join_projections))
