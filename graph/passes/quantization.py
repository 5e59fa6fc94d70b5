"""Turns dequantise, float op, quantise into integer ops, and leaves no Quantize or Dequantize behind.

Real values are put off for as long as possible. Data movement and max-pooling work on the integers, and a
product reads them directly. Its 32-bit sums take a bias and clamps, and one multiplication brings them to
the output's scale. That is elementwise arithmetic, which a backend fuses into the product.
"""

import math

import attrs
import numpy as np

from headrace.graph.graph import Graph, Node
from headrace.graph.layers import activations
from headrace.graph.layers.quantization import from_steps, to_steps
from headrace.graph.op import Op
from headrace.graph.ops.elementwise import Cast, Elementwise
from headrace.graph.ops.movement import Movement, Pad
from headrace.graph.ops.pooling import Pool
from headrace.graph.ops.products import Conv, MatMul
from headrace.graph.ops.quantization import Dequantize, Quantize, parameters
from headrace.graph.ops.reduction import Reduce
from headrace.graph.ops.resample import Resample
from headrace.graph.passes.quantized_values import MAX_WEIGHT_STEPS, Grid, bias_steps, weight_steps
from headrace.graph.tensor import Array, Quantization, Tensor
from headrace.graph.writer import GraphWriter

_MAX_SUM = np.iinfo(np.int32).max


def fuse_quantization(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Quantize | Dequantize) for node in graph.nodes):
        return graph
    fuser = _Fuser(graph)
    for node in graph.nodes:
        fuser.rewrite(node)
    outputs = {name: fuser.real(tensor) for name, tensor in graph.outputs.items()}
    return fuser.writer.finish(outputs, metadata=graph.metadata, states=graph.states)


@attrs.frozen
class _Stored:
    """The 8- or 16-bit integers behind a float tensor that has not been computed."""

    integers: Tensor
    grid: Grid
    origin: Node


@attrs.frozen(eq=False)
class _Sums:
    """The 32-bit sums behind a float tensor that has not been computed: clip(integers * scale, low, high)."""

    integers: Tensor
    scale: Array  # broadcasts against the integers
    headroom: int  # how much more the integers can take without overflow
    origin: Node
    low: float = -math.inf
    high: float = math.inf


@attrs.frozen(eq=False)
class _Weights:
    steps: Tensor  # int16, counted from zero
    scale: Array  # one, or one per feature
    reach: int  # the most that one feature's steps can add up to


class _Fuser:
    def __init__(self, graph: Graph) -> None:
        self.writer = GraphWriter.extending(attrs.evolve(graph, nodes=()))
        self._written: dict[Tensor, Tensor] = {}
        self._stored: dict[Tensor, _Stored] = {}
        self._sums: dict[Tensor, _Sums] = {}

    def rewrite(self, node: Node) -> None:
        self.writer.scope, self.writer.backend = node.name, node.backend
        match node.op:
            case Dequantize(quantization):
                self._dequantize(node, quantization)
            case Quantize() as op:
                self._written[node.outputs[0]] = self._quantize(node, op)
            case Conv() | MatMul() as op if operands := self._integer_operands(node):
                self._multiply(node, op, *operands)
            case Reduce("sum" | "mean") | Pool("sum") as op if sums := self._summed(node, op):
                self._sums[node.outputs[0]] = sums
            case Elementwise(function) if sums := self._adjusted(node, function):
                self._sums[node.outputs[0]] = sums
            case _ if moved := self._moved(node):
                self._stored[node.outputs[0]] = moved
            case op:
                outputs = self.writer.apply_many(op, *map(self.real, node.inputs))
                self._written.update(zip(node.outputs, outputs, strict=True))

    def real(self, tensor: Tensor) -> Tensor:
        """The new graph's tensor for one of the old graph, dequantised now if that was put off."""
        pending = self._stored.get(tensor) or self._sums.get(tensor)
        if pending and tensor not in self._written:
            writer = self.writer
            reader = writer.scope, writer.backend
            writer.scope, writer.backend = pending.origin.name, pending.origin.backend
            self._written[tensor] = self._computed(pending)
            writer.scope, writer.backend = reader
        return self._written.get(tensor, tensor)

    def _computed(self, pending: _Stored | _Sums) -> Tensor:
        if isinstance(pending, _Stored):
            return from_steps(self.writer, pending.integers, *self._constants(pending.grid.quantization, 0))
        low = None if pending.low == -math.inf else pending.low
        high = None if pending.high == math.inf else pending.high
        return activations.clip(self.writer, self._scaled(pending.integers, pending.scale), low, high)

    def _scaled(self, integers: Tensor, scale: Array) -> Tensor:
        return self.writer.map("mul", self.writer.cast(integers, np.float32), self.writer.constant(scale))

    def _constants(self, quantization: Quantization, rank: int) -> tuple[Tensor, Tensor]:
        scale, zero_point = parameters(quantization, rank)
        return self.writer.constant(scale), self.writer.constant(zero_point)

    def _labelled(self, integers: Tensor, quantization: Quantization | None) -> Tensor:
        if integers.type.quantization == quantization:
            return integers
        return self.writer.apply(Cast(integers.dtype, quantization), integers)

    def _dequantize(self, node: Node, quantization: Quantization) -> None:
        x, (output,) = self.real(node.inputs[0]), node.outputs
        if grid := Grid.of(quantization, x.dtype):
            self._stored[output] = _Stored(x, grid, node)
        else:
            self._written[output] = from_steps(self.writer, x, *self._constants(quantization, x.rank))

    def _quantize(self, node: Node, op: Quantize) -> Tensor:
        (x,), grid = node.inputs, Grid.of(op.quantization, op.dtype)
        if x in self._stored and self._stored[x].grid == grid:
            return self._labelled(self._stored[x].integers, op.quantization)
        sums = self._sums_for(node, x)
        steps = self._requantized(sums, grid) if sums and grid else None
        if steps is None:
            steps = to_steps(self.writer, self.real(x), *self._constants(op.quantization, x.rank), op.dtype)
        return self.writer.apply(Cast(op.dtype, op.quantization), steps)

    def _requantized(self, sums: _Sums, grid: Grid) -> Tensor | None:
        """Rounds as XNNPACK and ONNX Runtime do: once, after one float32 multiplication."""
        with np.errstate(over="ignore"):
            multiplier = sums.scale / np.float32(grid.scale)
        if not np.isfinite(multiplier).all():
            return None
        steps = self.writer.map("round", self._scaled(sums.integers, multiplier))
        steps = activations.linear(self.writer, steps, offset=grid.zero_point)
        return activations.clip(self.writer, steps, grid.nearest(sums.low), grid.nearest(sums.high))

    def _sums_for(self, node: Node, tensor: Tensor) -> _Sums | None:
        """The sums behind a tensor, unless merging the node into them would lose a pin."""
        sums = self._sums.get(tensor)
        return sums if sums and sums.origin.backend == node.backend else None

    def _adjusted(self, node: Node, function: str) -> _Sums | None:
        """The node's result as sums, if it adds a bias to sums or clamps them."""
        if function not in ("add", "max", "min"):
            return None
        x, constant = node.inputs if node.inputs[0].value is None else node.inputs[::-1]
        sums = self._sums_for(node, x)
        if sums is None or constant.value is None or node.outputs[0].shape != x.shape:
            return None
        if function != "add":
            if constant.type.size != 1 or np.isnan(bound := constant.value.item()):
                return None
            pick = max if function == "max" else min
            return attrs.evolve(sums, low=pick(sums.low, bound), high=pick(sums.high, bound), origin=node)
        steps = bias_steps(constant, sums.scale, sums.headroom)
        if steps is None or (sums.low, sums.high) != (-math.inf, math.inf):
            return None
        integers = self.writer.map("add", sums.integers, self.writer.constant(steps))
        return _Sums(integers, sums.scale, sums.headroom - int(np.abs(steps).max(initial=0)), node)

    def _summed(self, node: Node, op: Reduce | Pool) -> _Sums | None:
        """The node's result as exact sums. In floats, terms that cancel would leave many steps of noise."""
        x = self._stored.get(node.inputs[0])
        if x is None:
            return None
        count = math.prod(op.window.size if isinstance(op, Pool) else (x.integers.shape[i] for i in op.axes))
        if not 0 < count * x.grid.reach <= _MAX_SUM:
            return None
        wide = self.writer.cast(x.integers, np.int32)
        steps = activations.linear(self.writer, wide, offset=-x.grid.zero_point)
        integers = self.writer.apply(attrs.evolve(op, reduction="sum"), steps)
        scale = np.array(x.grid.scale / (count if op.reduction == "mean" else 1), np.float32)
        return _Sums(integers, scale, _MAX_SUM - count * x.grid.reach, node)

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

    def _integer_operands(self, node: Node) -> tuple[_Stored, _Weights] | None:
        """A product's operands, if both are quantised and no sum can overflow."""
        x = self._stored.get(node.inputs[0])
        weights = x and self._weights(node.inputs[1], isinstance(node.op, Conv))
        return (x, weights) if x and weights and x.grid.reach * weights.reach <= _MAX_SUM else None

    def _multiply(self, node: Node, op: Conv | MatMul, x: _Stored, weights: _Weights) -> None:
        writer, (output,), biases = self.writer, node.outputs, node.inputs[2:]
        with np.errstate(over="ignore"):
            scale = np.float32(x.grid.scale) * weights.scale
        headroom = _MAX_SUM - x.grid.reach * weights.reach
        whole = [steps for bias in biases if (steps := bias_steps(bias, scale, headroom)) is not None]
        headroom -= sum(int(np.abs(steps).max(initial=0)) for steps in whole)
        integer_op = attrs.evolve(op, zero_point=x.grid.zero_point)
        integers = writer.apply(integer_op, x.integers, weights.steps, *map(writer.constant, whole))
        per_feature = (output.shape[1], *[1] * (output.rank - 2)) if isinstance(op, Conv) else scale.shape
        scale = scale.reshape(per_feature if scale.size > 1 else ())
        if biases and not whole:
            bias = writer.reshape(self.real(biases[0]), per_feature)
            self._written[output] = writer.map("add", self._scaled(integers, scale), bias)
        else:
            self._sums[output] = _Sums(integers, scale, headroom, node)

    def _weights(self, weights: Tensor, is_conv: bool) -> _Weights | None:
        summed = tuple(range(1, weights.rank)) if is_conv else (weights.rank - 2,)
        if stored := self._stored.get(weights):
            if stored.grid.reach > MAX_WEIGHT_STEPS:
                return None
            wide = self.writer.cast(stored.integers, np.int16)
            steps = activations.linear(self.writer, wide, offset=-stored.grid.zero_point)
            depth = math.prod(weights.shape[axis] for axis in summed)
            return _Weights(steps, np.array([stored.grid.scale], np.float32), stored.grid.reach * depth)
        recovered = weight_steps(weights, 0 if is_conv else weights.rank - 1)
        if recovered is None:
            return None
        values, scale = recovered
        reach = int(np.abs(values).sum(summed, np.int64).max(initial=0))
        return _Weights(self.writer.constant(values, name=weights.name), scale, reach)


def _on_integers(op: Op, grid: Grid) -> Op | None:
    match op:
        case Pad(mode="constant"):
            value = grid.exact(op.value)
            return None if value is None else attrs.evolve(op, value=value)
        case Movement() | Pool(reduction="max"):
            return op
        case Resample() if all(taps.weights is None for taps in op.taps):
            return op
    return None
