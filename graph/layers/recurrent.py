"""Long short-term memory, unrolled into matrix products and elementwise functions."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from headrace.graph.layers.recurrent_tables import sigmoid_table, tanh_table
from headrace.graph.op import expect
from headrace.graph.ops.elementwise import Cast
from headrace.graph.ops.indexing import GatherElements
from headrace.graph.ops.movement import Concat, Slice
from headrace.graph.ops.products import MatMul
from headrace.graph.ops.reduction import Standardize
from headrace.graph.tensor import Quantization, Tensor, TensorType
from headrace.graph.writer import GraphWriter

Activation = Callable[[GraphWriter, Tensor], Tensor]

_LAYER_NORM_EPSILON = 1e-8
QUANTIZED_HIDDEN = Quantization(2**-7, 128)  # uint8; also the input's
QUANTIZED_CELL = Quantization(2**-11)  # int16


def _sigmoid(writer: GraphWriter, x: Tensor) -> Tensor:
    return writer.map("sigmoid", x)


def _tanh(writer: GraphWriter, x: Tensor) -> Tensor:
    return writer.map("tanh", x)


@attrs.frozen
class Gate:
    input_weights: Tensor  # [cells, inputs]
    recurrent_weights: Tensor  # [cells, outputs]
    bias: Tensor | None = None  # [cells], as are the two below
    peephole: Tensor | None = None
    norm_weights: Tensor | None = None


@attrs.frozen(kw_only=True)
class Lstm:
    """One cell's constants. If the input or the forget gate is missing, it is 1 minus the other.

    A clip of 0 is off. `gate_clip` bounds what goes into the gates' activations, as ONNX's `clip` does.
    """

    input: Gate | None
    forget: Gate | None
    cell: Gate
    output: Gate
    projection_weights: Tensor | None = None  # [outputs, cells]
    projection_bias: Tensor | None = None
    gate_clip: float = 0
    cell_clip: float = 0
    projection_clip: float = 0
    gate_activation: Activation = _sigmoid
    cell_activation: Activation = _tanh
    output_activation: Activation = _tanh

    @property
    def gates(self) -> dict[str, Gate]:
        named = {"input": self.input, "forget": self.forget, "cell": self.cell, "output": self.output}
        return {name: gate for name, gate in named.items() if gate is not None}


class LstmStep(NamedTuple):
    hidden: Tensor  # [batch, outputs]
    cell: Tensor  # [batch, cells]
    gates: Sequence[Tensor]  # activated, in the order of Lstm.gates


def lstm_step(writer: GraphWriter, lstm: Lstm, x: Tensor, hidden: Tensor, cell: Tensor) -> LstmStep:
    """One time step on x [batch, inputs]."""
    expect(x.rank == 2, "an input [batch, inputs]", x.type)
    return lstm_sequence(writer, lstm, writer.reshape(x, (1, *x.shape)), hidden, cell)[0]


def lstm_sequence(
    writer: GraphWriter, lstm: Lstm, x: Tensor, hidden: Tensor, cell: Tensor, *, reverse: bool = False
) -> list[LstmStep]:
    """The state after each row of x [time, batch, inputs], in the order of x even if it runs in reverse."""
    expect(x.rank == 3 and x.shape[0] > 0, "an input [time, batch, inputs]", x.type)
    time, batch, inputs = x.shape
    _check_shapes(lstm, batch, inputs, hidden, cell)
    gates = lstm.gates.values()
    # One product serves every gate at every time, which leaves one product to each step.
    input_weights = _side_by_side(writer, [gate.input_weights for gate in gates])
    from_x = writer.apply(MatMul(), writer.reshape(x, (time * batch, inputs)), input_weights)
    recurrent_weights = _side_by_side(writer, [gate.recurrent_weights for gate in gates])
    steps = []
    for rows in _equal_parts(writer, from_x, 0, time)[:: -1 if reverse else 1]:
        sums = writer.map("add", writer.apply(MatMul(), hidden, recurrent_weights), rows)
        by_gate = dict(zip(lstm.gates, _equal_parts(writer, sums, 1, len(gates)), strict=True))
        steps.append(_advance(writer, lstm, by_gate, cell))
        hidden, cell, _ = steps[-1]
    return steps[::-1] if reverse else steps


def _check_shapes(lstm: Lstm, batch: int, inputs: int, hidden: Tensor, cell: Tensor) -> None:
    expect(lstm.input is not None or lstm.forget is not None, "an input gate or a forget gate", "neither")
    expect(cell.rank == 2 and cell.shape[0] == batch, f"a cell state [{batch}, cells]", cell.type)
    cells = cell.shape[1]
    projection = lstm.projection_weights
    outputs = projection.shape[0] if projection is not None and projection.rank else cells
    expected: list[tuple[str, Tensor | None, list[int]]] = [
        ("a hidden state", hidden, [batch, outputs]),
        ("projection weights", projection, [outputs, cells]),
        ("a projection bias", lstm.projection_bias, [outputs]),
    ]
    for name, gate in lstm.gates.items():
        expected += [
            (f"the {name} gate's input weights", gate.input_weights, [cells, inputs]),
            (f"the {name} gate's recurrent weights", gate.recurrent_weights, [cells, outputs]),
            (f"the {name} gate's bias", gate.bias, [cells]),
            (f"the {name} gate's peephole", gate.peephole, [cells]),
            (f"the {name} gate's norm weights", gate.norm_weights, [cells]),
        ]
    for what, tensor, shape in expected:
        if tensor is not None:
            expect(list(tensor.shape) == shape, f"{what} of shape {shape}", tensor.type)


def _advance(writer: GraphWriter, lstm: Lstm, sums: dict[str, Tensor], cell: Tensor) -> LstmStep:
    def activated(name: str, seen: Tensor) -> Tensor:
        gate, total = lstm.gates[name], sums[name]
        if gate.peephole is not None:
            total = writer.map("add", total, writer.map("mul", gate.peephole, seen))
        if gate.norm_weights is not None:
            standard = writer.apply(Standardize((1,), _LAYER_NORM_EPSILON), total)
            total = writer.map("mul", standard, gate.norm_weights)
        if gate.bias is not None:
            total = writer.map("add", total, gate.bias)
        activation = lstm.cell_activation if name == "cell" else lstm.gate_activation
        return activation(writer, _clipped(writer, total, lstm.gate_clip))

    gates = {name: activated(name, cell) for name in lstm.gates if name != "output"}
    let_in = gates.get("input") or writer.map("sub", 1, gates["forget"])
    kept = gates.get("forget") or writer.map("sub", 1, gates["input"])
    cell = writer.map("add", writer.map("mul", kept, cell), writer.map("mul", let_in, gates["cell"]))
    cell = _clipped(writer, cell, lstm.cell_clip)
    gates["output"] = activated("output", cell)
    hidden = writer.map("mul", gates["output"], lstm.output_activation(writer, cell))
    if lstm.projection_weights is not None:
        hidden = writer.apply(MatMul(), hidden, writer.transpose(lstm.projection_weights, (1, 0)))
        if lstm.projection_bias is not None:
            hidden = writer.map("add", hidden, lstm.projection_bias)
        hidden = _clipped(writer, hidden, lstm.projection_clip)
    return LstmStep(hidden, cell, tuple(gates.values()))


def quantized_lstm_step(
    writer: GraphWriter, x: Tensor, hidden: Tensor, cell: Tensor, weights: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """The next hidden (uint8) and cell (int16) states of the 8-bit LSTM, whose scales are fixed.

    `weights` is quantised uint8 [4 * cells, inputs + cells] and `bias` is int32 [4 * cells]. Their rows are
    the gates in TFLite's order: input, cell, forget, output.
    """
    expect(
        x.rank == cell.rank == 2, "an input [batch, inputs] and a cell [batch, cells]", [x.type, cell.type]
    )
    (batch, inputs), cells = x.shape, cell.shape[1]
    x = _with_fixed_scale(writer, "an input", x, TensorType((batch, inputs), np.uint8, QUANTIZED_HIDDEN))
    hidden_type = TensorType((batch, cells), np.uint8, QUANTIZED_HIDDEN)
    hidden = _with_fixed_scale(writer, "a hidden state", hidden, hidden_type)
    cell = _with_fixed_scale(writer, "a cell", cell, TensorType((batch, cells), np.int16, QUANTIZED_CELL))
    sums = _quantized_gate_sums(writer, writer.apply(Concat(1), x, hidden), weights, bias, cells)
    sigmoid, tanh = writer.constant(sigmoid_table()), writer.constant(tanh_table())
    let_in, news, kept, let_out = (
        _looked_up(writer, table, total)
        for table, total in zip(
            (sigmoid, tanh, sigmoid, sigmoid), _equal_parts(writer, sums, 1, 4), strict=True
        )
    )
    added = _shifted_away(writer, _high_product(writer, let_in, news, 15), 4)
    new = writer.map("add", _high_product(writer, kept, writer.cast(cell, np.int32), 15), added)
    new = _saturated(writer, new)
    squashed = _looked_up(writer, tanh, _saturated(writer, writer.map("mul", new, 2)))
    steps = _shifted_away(writer, _high_product(writer, let_out, squashed, 15), 8)
    stored_hidden = writer.map("min", writer.map("add", steps, 128), 255)
    return (
        writer.apply(Cast(hidden.dtype, QUANTIZED_HIDDEN), stored_hidden),
        writer.apply(Cast(cell.dtype, QUANTIZED_CELL), new),
    )


def _with_fixed_scale(writer: GraphWriter, what: str, tensor: Tensor, type: TensorType) -> Tensor:
    expect((tensor.shape, tensor.dtype) == (type.shape, type.dtype), f"{what} {type}", tensor.type)
    found = tensor.type.quantization
    expect(found in (None, type.quantization), f"{what} with {type.quantization}", found)
    return tensor if found else writer.apply(Cast(type.dtype, type.quantization), tensor)


def _quantized_gate_sums(writer: GraphWriter, x: Tensor, weights: Tensor, bias: Tensor, cells: int) -> Tensor:
    quantization, shape = weights.type.quantization, (4 * cells, x.shape[1])
    expect(weights.shape == shape and weights.dtype == np.uint8, f"weights uint8{list(shape)}", weights.type)
    expect(bias.shape == (4 * cells,) and bias.dtype == np.int32, f"a bias int32[{4 * cells}]", bias.type)
    single = quantization is not None and len(quantization.scale) == 1 and 0 < quantization.scale[0] < 2**10
    expect(single, "one scale for the weights, above 0 and below 1024", quantization)
    assert quantization is not None
    centred = writer.map("sub", writer.cast(weights, np.int16), quantization.zero_point[0])
    sums = writer.map("add", writer.apply(MatMul(128), x, writer.transpose(centred, (1, 0))), bias)
    # A sum's step is the weights' scale times 2**-7, and a gate's is 2**-12.
    fraction, exponent = math.frexp(np.float32(quantization.scale[0]) * 2**5)
    multiplier = writer.constant(round(fraction * 2**31), np.int64)
    sums = _high_product(writer, writer.cast(sums, np.int64), multiplier, 31 - max(exponent, 0))
    if exponent < 0:
        sums = _shifted_up(writer, sums, min(-exponent, 62))
    return writer.cast(_saturated(writer, sums), np.int32)


def _looked_up(writer: GraphWriter, table: Tensor, x: Tensor) -> Tensor:
    """The entries for x [batch, cells] of a table over every int16."""
    found = writer.apply(GatherElements(1), writer.reshape(table, (1, 2**16)), writer.map("add", x, 2**15))
    return writer.cast(found, np.int32)


def _high_product(writer: GraphWriter, a: Tensor, b: Tensor, bits: int) -> Tensor:
    return _shifted_up(writer, writer.map("mul", a, b), bits)


def _shifted_up(writer: GraphWriter, x: Tensor, bits: int) -> Tensor:
    """x / 2**bits, with ties rounded up."""
    return writer.map("shift_right", writer.map("add", x, 2 ** (bits - 1)), bits)


def _shifted_away(writer: GraphWriter, x: Tensor, bits: int) -> Tensor:
    """x / 2**bits, with ties rounded away from 0."""
    return _shifted_up(writer, writer.map("sub", x, writer.cast(writer.map("less", x, 0), x.dtype)), bits)


def _saturated(writer: GraphWriter, x: Tensor) -> Tensor:
    return writer.map("min", writer.map("max", x, -(2**15)), 2**15 - 1)


def _side_by_side(writer: GraphWriter, weights: Sequence[Tensor]) -> Tensor:
    return writer.transpose(writer.apply(Concat(0), *weights), (1, 0))


def _equal_parts(writer: GraphWriter, x: Tensor, axis: int, count: int) -> list[Tensor]:
    size = x.shape[axis] // count
    parts = (slice(index * size, (index + 1) * size) for index in range(count))
    return [writer.apply(Slice.of(x.shape, {axis: part}), x) for part in parts] if count > 1 else [x]


def _clipped(writer: GraphWriter, x: Tensor, limit: float) -> Tensor:
    return writer.map("min", writer.map("max", x, -limit), limit) if limit > 0 else x
