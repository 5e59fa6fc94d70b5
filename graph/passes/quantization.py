"""Turns dequantise, float op, quantise into integer ops, and leaves no Quantize or Dequantize behind.

Dequantisation is put off for as long as possible. Data movement and max-pooling work on the integers, and
a product reads them directly. Its 32-bit sums are scaled to real values, so that any activation and
quantisation that follow are plain elementwise arithmetic, which a backend fuses into the product.
"""

import attrs
import numpy as np

from headrace.graph.graph import Graph, Node
from headrace.graph.layers.quantization import from_steps, to_steps
from headrace.graph.op import Op
from headrace.graph.ops.elementwise import Cast
from headrace.graph.ops.movement import Movement, Pad
from headrace.graph.ops.pooling import Pool
from headrace.graph.ops.products import Conv, MatMul
from headrace.graph.ops.quantization import Dequantize, Quantize, parameters
from headrace.graph.ops.resample import Resample
from headrace.graph.tensor import Array, Quantization, Tensor
from headrace.graph.writer import GraphWriter

_INT16, _INT32 = np.iinfo(np.int16), np.iinfo(np.int32)


def fuse_quantization(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Quantize | Dequantize) for node in graph.nodes):
        return graph
    fuser = _Fuser(graph)
    for node in graph.nodes:
        fuser.rewrite(node)
    outputs = {name: fuser.real(tensor) for name, tensor in graph.outputs.items()}
    return fuser.writer.finish(outputs, metadata=graph.metadata, states=graph.states)


@attrs.frozen
class _Grid:
    """The values that a tensor with one positive scale can take."""

    dtype: np.dtype[np.integer]
    scale: float
    zero_point: int

    @property
    def quantization(self) -> Quantization:
        return Quantization(self.scale, self.zero_point)

    @property
    def reach(self) -> int:
        """The most steps that a value can be from zero."""
        limits = np.iinfo(self.dtype)
        return max(limits.max - self.zero_point, self.zero_point - limits.min)

    def stored(self, value: float) -> int | None:
        """The integer that stands for exactly that value, if there is one."""
        limits, steps = np.iinfo(self.dtype), np.rint(value / self.scale)
        if limits.min <= steps + self.zero_point <= limits.max:
            exact = np.float32(steps) * np.float32(self.scale) == np.float32(value)
            return int(steps) + self.zero_point if exact else None
        return None


def _grid_of(quantization: Quantization, dtype: np.dtype[np.integer]) -> _Grid | None:
    scale, zero_point = parameters(attrs.evolve(quantization, axis=0), 1)
    if scale.ndim or zero_point.ndim or scale <= 0 or dtype.itemsize > 2:
        return None
    return _Grid(dtype, float(scale), int(zero_point))


@attrs.frozen
class _Stored:
    """The integers behind a float tensor that has not been computed."""

    integers: Tensor
    grid: _Grid
    origin: Node


@attrs.frozen
class _Weights:
    steps: Tensor  # int16, counted from zero
    scale: Array  # one, or one per feature
    reach: int  # the most that one feature's steps can add up to


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.writer = GraphWriter.extending(attrs.evolve(graph, nodes=()))
        self._written: dict[Tensor, Tensor] = {}
        self._stored: dict[Tensor, _Stored] = {}

    def rewrite(self, node: Node) -> None:
        self.writer.scope, self.writer.backend = node.name, node.backend
        match node.op:
            case Dequantize(quantization):
                self._dequantize(node, quantization)
            case Quantize() as op:
                self._written[node.outputs[0]] = self._quantize(node.inputs[0], op)
            case Conv() | MatMul() as op if product := self._integer_product(node, op):
                self._written[node.outputs[0]] = product
            case _ if moved := self._moved(node):
                self._stored[node.outputs[0]] = moved
            case op:
                outputs = self.writer.apply_many(op, *map(self.real, node.inputs))
                self._written.update(zip(node.outputs, outputs, strict=True))

    def real(self, tensor: Tensor) -> Tensor:
        """The new graph's tensor for one of the old graph, dequantised now if that was put off."""
        if tensor in self._stored and tensor not in self._written:
            stored, writer = self._stored[tensor], self.writer
            reader = writer.scope, writer.backend
            writer.scope, writer.backend = stored.origin.name, stored.origin.backend
            quantization = stored.grid.quantization
            self._written[tensor] = from_steps(writer, stored.integers, *self._constants(quantization, 0))
            writer.scope, writer.backend = reader
        return self._written.get(tensor, tensor)

    def _constants(self, quantization: Quantization, rank: int) -> tuple[Tensor, Tensor]:
        scale, zero_point = parameters(quantization, rank)
        return self.writer.constant(scale), self.writer.constant(zero_point)

    def _labelled(self, integers: Tensor, quantization: Quantization | None) -> Tensor:
        if integers.type.quantization == quantization:
            return integers
        return self.writer.apply(Cast(integers.dtype, quantization), integers)

    def _dequantize(self, node: Node, quantization: Quantization) -> None:
        x, (output,) = self.real(node.inputs[0]), node.outputs
        if grid := _grid_of(quantization, x.dtype):
            self._stored[output] = _Stored(x, grid, node)
        else:
            self._written[output] = from_steps(self.writer, x, *self._constants(quantization, x.rank))

    def _quantize(self, x: Tensor, op: Quantize) -> Tensor:
        if x in self._stored and self._stored[x].grid == _grid_of(op.quantization, op.dtype):
            return self._labelled(self._stored[x].integers, op.quantization)
        steps = to_steps(self.writer, self.real(x), *self._constants(op.quantization, x.rank), op.dtype)
        return self.writer.apply(Cast(op.dtype, op.quantization), steps)

    def _moved(self, node: Node) -> _Stored | None:
        """The node's result on integers, if it only picks elements of inputs that share one grid."""
        if not all(tensor in self._stored for tensor in node.inputs):
            return None
        sources = [self._stored[tensor] for tensor in node.inputs]
        grid = sources[0].grid
        op = _on_integers(node.op, grid)
        if op is None or any(source.grid != grid for source in sources):
            return None
        label = sources[0].integers.type.quantization
        inputs = [self._labelled(source.integers, label) for source in sources]
        return _Stored(self.writer.apply(op, *inputs), grid, node)

    def _integer_product(self, node: Node, op: Conv | MatMul) -> Tensor | None:
        """The node's real result from 32-bit sums, if both operands are quantised and no sum can overflow."""
        x, is_conv = self._stored.get(node.inputs[0]), isinstance(op, Conv)
        weights = x and self._weights(node.inputs[1], is_conv)
        if not x or not weights or x.grid.reach * weights.reach > _INT32.max:
            return None
        writer, scale = self.writer, np.float32(x.grid.scale) * weights.scale
        per_feature = (-1, *[1] * (node.outputs[0].rank - 2)) if is_conv else (-1,)
        biases = [self.real(bias) for bias in node.inputs[2:]]
        headroom = _INT32.max - x.grid.reach * weights.reach
        whole = [steps for bias in biases if (steps := _bias_steps(bias, scale, headroom)) is not None]
        integer_op = attrs.evolve(op, zero_point=x.grid.zero_point)
        sums = writer.apply(integer_op, x.integers, weights.steps, *map(writer.constant, whole))
        factor = writer.constant(scale.reshape(per_feature if scale.size > 1 else ()))
        real = writer.map("mul", writer.cast(sums, np.float32), factor)
        if biases and not whole:
            return writer.map("add", real, writer.reshape(biases[0], (*biases[0].shape, *per_feature[1:])))
        return real

    def _weights(self, weights: Tensor, is_conv: bool) -> _Weights | None:
        summed = tuple(range(1, weights.rank)) if is_conv else (weights.rank - 2,)
        if stored := self._stored.get(weights):
            if stored.grid.reach > _INT16.max:
                return None
            steps = self.writer.map(
                "sub", self.writer.cast(stored.integers, np.int16), stored.grid.zero_point
            )
            depth = int(np.prod([weights.shape[axis] for axis in summed]))
            return _Weights(steps, np.array([stored.grid.scale], np.float32), stored.grid.reach * depth)
        recovered = _recover_steps(weights, 0 if is_conv else weights.rank - 1)
        if recovered is None:
            return None
        values, scale = recovered
        reach = int(np.abs(values).sum(summed, np.int64).max(initial=0))
        return _Weights(self.writer.constant(values, name=weights.name), scale, reach)


def _on_integers(op: Op, grid: _Grid) -> Op | None:
    match op:
        case Pad(mode="constant"):
            value = grid.stored(op.value)
            return None if value is None else attrs.evolve(op, value=value)
        case Movement() | Pool(reduction="max"):
            return op
        case Resample() if all(taps.weights is None for taps in op.taps):
            return op
    return None


def _recover_steps(weights: Tensor, feature_axis: int) -> tuple[Array, Array] | None:
    """The int16 steps and the scales that give exactly the values of a dequantised constant.

    Transposes and reshapes since dequantisation may have moved its axis, so the scales are only a candidate.
    """
    values, label = weights.value, weights.type.quantization
    if values is None or label is None or weights.shape[feature_axis] % len(label.scale):
        return None
    scale = np.array(label.scale, np.float32)
    if scale.size > 1:  # a transposed convolution repeats its features, once for each phase
        scale = np.resize(scale, weights.shape[feature_axis])
    scale[scale == 0] = 1  # a feature whose weights are all zero
    spread = scale.reshape(-1, *[1] * (weights.rank - feature_axis - 1))
    with np.errstate(all="ignore"):
        steps = np.rint(values / spread)
        exact = np.array_equal(steps * spread, values) and np.abs(steps).max(initial=0) <= _INT16.max
    return (steps.astype(np.int16), scale) if exact else None


def _bias_steps(bias: Tensor, scale: Array, headroom: int) -> Array | None:
    """The bias as int32 at the scale of the sums, if that loses nothing but float32's own rounding."""
    if bias.value is None:
        return None
    with np.errstate(all="ignore"):
        steps = bias.value.astype(np.float64) / scale
        whole = np.rint(steps)
        fits = np.all(np.abs(whole) <= headroom) and np.allclose(steps, whole, rtol=1e-6, atol=0)
    return whole.astype(np.int32) if fits else None
