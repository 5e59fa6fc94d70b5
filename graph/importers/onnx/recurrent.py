"""Handlers of LSTM, GRU and RNN, which are unrolled over time."""

import functools
from collections.abc import Callable, Sequence

import attrs
import numpy as np
from onnx import AttributeProto

from headrace.graph.importers.onnx.registry import Call, Unsupported, handles
from headrace.graph.layers import activations, convolution, indexing, rearrange
from headrace.graph.layers.recurrent import Activation, Gate, Lstm, lstm_sequence
from headrace.graph.tensor import Tensor
from headrace.graph.writer import GraphWriter

State = Sequence[Tensor]  # hidden, and for an LSTM also cell: each [batch, cells]


def _single(function: str) -> Activation:
    return lambda writer, x: writer.map(function, x)


# Each activation, with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "sigmoid": (_single("sigmoid"), ()),
    "tanh": (_single("tanh"), ()),
    "softplus": (_single("softplus"), ()),
    "relu": (activations.relu, ()),
    "softsign": (activations.softsign, ()),
    "leakyrelu": (activations.leaky_relu, (0.01,)),
    "thresholdedrelu": (activations.thresholded_relu, (1,)),
    "elu": (activations.elu, (1,)),
    "affine": (activations.linear, (1, 0)),
    "scaledtanh": (activations.scaled_tanh, (1, 1)),
    "hardsigmoid": (activations.hard_sigmoid, (0.2, 0.5)),
}


@attrs.frozen
class _Direction:
    """The constants of one direction. The gates are stacked along the first axis of each."""

    input_weights: Tensor
    recurrent_weights: Tensor
    input_bias: Tensor
    recurrent_bias: Tensor
    peepholes: Tensor | None
    activations: Sequence[Activation]
    clip: float

    def activate(self, writer: GraphWriter, which: int, x: Tensor) -> Tensor:
        return self.activations[which](
            writer, activations.clip(writer, x, -self.clip, self.clip) if self.clip else x
        )


def _run_lstm(call: Call, direction: _Direction, x: Tensor, state: State) -> list[State]:
    writer = call.writer
    bias = writer.map("add", direction.input_bias, direction.recurrent_bias)
    stacked = (direction.input_weights, direction.recurrent_weights, bias)
    peepholes = (
        [*rearrange.split(writer, direction.peepholes, 3, 0), None] if direction.peepholes else [None] * 4
    )
    let_in, let_out, forget, cell = map(
        Gate, *(rearrange.split(writer, each, 4, 0) for each in stacked), peepholes
    )
    lstm = Lstm(
        input=let_in,
        forget=None if call.flag("input_forget") else forget,
        cell=cell,
        output=let_out,
        gate_clip=direction.clip,
        gate_activation=direction.activations[0],
        cell_activation=direction.activations[1],
        output_activation=direction.activations[2],
    )
    return [(step.hidden, step.cell) for step in lstm_sequence(writer, lstm, x, *state)]


def _run_gru(call: Call, direction: _Direction, x: Tensor, state: State) -> list[State]:
    writer, (hidden,) = call.writer, state
    sizes = [2 * hidden.shape[1], hidden.shape[1]]
    gate_weights, new_weights = rearrange.split(writer, direction.recurrent_weights, sizes, 0)
    gate_bias, new_bias = rearrange.split(writer, direction.recurrent_bias, sizes, 0)
    states: list[State] = []
    for row in _from_inputs(writer, direction, x):
        gates, new = rearrange.split(writer, row, sizes, 1)
        gates = writer.map("add", convolution.dense(writer, hidden, gate_weights, gate_bias), gates)
        update, reset = rearrange.split(writer, direction.activate(writer, 0, gates), 2, 1)
        if call.flag("linear_before_reset"):
            recalled = writer.map("mul", convolution.dense(writer, hidden, new_weights, new_bias), reset)
        else:
            recalled = convolution.dense(writer, writer.map("mul", reset, hidden), new_weights, new_bias)
        new = direction.activate(writer, 1, writer.map("add", recalled, new))
        hidden = writer.map("add", new, writer.map("mul", update, writer.map("sub", hidden, new)))
        states.append([hidden])
    return states


def _run_rnn(call: Call, direction: _Direction, x: Tensor, state: State) -> list[State]:
    writer, states = call.writer, [state]
    for row in _from_inputs(writer, direction, x):
        recalled = convolution.dense(
            writer, states[-1][0], direction.recurrent_weights, direction.recurrent_bias
        )
        states.append([direction.activate(writer, 0, writer.map("add", recalled, row))])
    return states[1:]


def _from_inputs(writer: GraphWriter, direction: _Direction, x: Tensor) -> list[Tensor]:
    return rearrange.unstack(
        writer, convolution.dense(writer, x, direction.input_weights, direction.input_bias), 0
    )


# Each op's cell, its default activations, and the inputs that hold its first state.
_CELLS = {
    "LSTM": (_run_lstm, ("sigmoid", "tanh", "tanh"), (5, 6)),
    "GRU": (_run_gru, ("sigmoid", "tanh"), (5,)),
    "RNN": (_run_rnn, ("tanh",), (5,)),
}


@handles(*_CELLS)
def recurrent(call: Call) -> Sequence[Tensor]:
    writer, (run, defaults, state_inputs) = call.writer, _CELLS[call.op_type]
    call.require(
        call.input(0).rank == call.input(2).rank == 3, "an input and weights of three axes", call.input()
    )
    swap = (1, 0, 2) if call.flag("layout") else (0, 1, 2)
    x, cells = writer.transpose(call.input(), swap), call.input(2).shape[2]
    call.require_unrollable(x.shape[0])
    call.require(call.integer("hidden_size", cells) == cells, f"a hidden_size of {cells}", "another")
    reversals = call.choice(
        "direction", "forward", {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    )
    zeros = rearrange.broadcast(writer, writer.constant(0, x.dtype), (len(reversals), x.shape[1], cells))
    firsts = [writer.transpose(given, swap) if (given := call.optional(i)) else zeros for i in state_inputs]
    call.require(all(each.shape == zeros.shape for each in firsts), f"states {zeros.type}", firsts[-1])
    lengths, results = _lengths(call, x), []
    for index, direction in enumerate(_directions(call, len(reversals), defaults)):
        order = functools.partial(_reversed, writer, lengths) if reversals[index] else lambda x: x
        states = run(
            call, direction, order(x), [rearrange.unstack(writer, each, 0)[index] for each in firsts]
        )
        sequence, *last = _collected(writer, states, lengths)
        results.append([order(sequence), *last])
    sequence, *last = (rearrange.stack(writer, each, 0) for each in zip(*results, strict=True))
    sequence = writer.transpose(sequence, (2, 1, 0, 3) if call.flag("layout") else (1, 0, 2, 3))
    return [sequence, *(writer.transpose(each, swap) for each in last)]


def _lengths(call: Call, x: Tensor) -> Tensor | None:
    """The int64 length of each sequence, or None if all are whole."""
    lengths = call.optional(4)
    if lengths is None or (lengths.value is not None and np.all(lengths.value == x.shape[0])):
        return None
    return call.writer.reshape(call.writer.cast(lengths, np.int64), (x.shape[1], 1))


def _reversed(writer: GraphWriter, lengths: Tensor | None, x: Tensor) -> Tensor:
    if lengths is None:
        return rearrange.sliced(writer, x, {0: slice(None, None, -1)})
    return indexing.reverse_prefixes(writer, x, lengths, 0)


def _collected(writer: GraphWriter, states: Sequence[State], lengths: Tensor | None) -> list[Tensor]:
    """The hidden states over time, which are 0 after a sequence's end, then each part of the last state."""
    parts = [rearrange.stack(writer, part, 0) for part in zip(*states, strict=True)]
    if lengths is None:
        return [parts[0], *states[-1]]
    running = writer.map("less", indexing.positions(writer, len(states), 2), lengths)
    parts = [writer.map("where", running, part, 0) for part in parts]
    ends = rearrange.broadcast(writer, writer.map("sub", lengths, 1), (1, *parts[0].shape[1:]))
    last = (indexing.gather_elements(writer, part, ends) for part in parts)
    return [parts[0], *(rearrange.squeeze(writer, each, [0]) for each in last)]


def _directions(call: Call, count: int, defaults: Sequence[str]) -> list[_Direction]:
    writer, weights = call.writer, call.input(1)
    call.require(weights.rank == 3 and weights.shape[0] == count, f"weights for {count} directions", weights)
    no_bias = rearrange.broadcast(writer, writer.constant(0, weights.dtype), (count, 2 * weights.shape[1]))
    input_bias, recurrent_bias = rearrange.split(writer, call.optional(3) or no_bias, 2, 1)
    peepholes = call.optional(7)
    chosen, each = _activations(call, [*defaults] * count), len(defaults)
    return [
        _Direction(
            input_weights=rearrange.unstack(writer, weights, 0)[index],
            recurrent_weights=rearrange.unstack(writer, call.input(2), 0)[index],
            input_bias=rearrange.unstack(writer, input_bias, 0)[index],
            recurrent_bias=rearrange.unstack(writer, recurrent_bias, 0)[index],
            peepholes=rearrange.unstack(writer, peepholes, 0)[index] if peepholes else None,
            activations=chosen[index * each : (index + 1) * each],
            clip=call.real("clip", 0),
        )
        for index in range(count)
    ]


def _activations(call: Call, defaults: Sequence[str]) -> list[Activation]:
    given = call.attribute("activations", AttributeProto.STRINGS, [])
    names = [name.decode(errors="replace").lower() for name in given] or defaults
    call.require(len(names) >= len(defaults), f"{len(defaults)} activations", list(names))
    if unknown := [name for name in names if name not in _ACTIVATIONS]:
        raise Unsupported(f"the activation {unknown[0]!r} is not implemented")
    # The lists hold values only for the activations that take them.
    supplies = [iter(call.reals(f"activation_{name}", [])) for name in ("alpha", "beta")]

    def bound(name: str) -> Activation:
        function, fallbacks = _ACTIVATIONS[name]
        values = [next(supply, value) for supply, value in zip(supplies, fallbacks, strict=False)]
        return lambda writer, x: function(writer, x, *values)

    return [bound(name) for name in names]
