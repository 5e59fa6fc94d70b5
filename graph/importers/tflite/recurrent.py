"""LSTM operators."""

from collections.abc import Sequence

from tflite import ActivationFunctionType as Fused
from tflite import LSTMKernelType

from headrace.graph.importers.tflite.call import Call, Converter
from headrace.graph.layers import rearrange, recurrent
from headrace.graph.op import expect
from headrace.graph.tensor import Tensor

# The inputs that hold each gate's input weights, recurrent weights, bias, peephole and norm weights.
_GATE_INPUTS = {
    "input": (1, 5, 12, 9, 20),
    "forget": (2, 6, 13, 10, 21),
    "cell": (3, 7, 14, None, 22),
    "output": (4, 8, 15, 11, 23),
}
_PROJECTION_WEIGHTS, _PROJECTION_BIAS, _HIDDEN, _CELL = range(16, 20)


def _cell(call: Call) -> recurrent.Lstm:
    expect(
        call.stored().dtype.kind == "f",
        "a float input (only the basic kernel can be 8-bit)",
        call.stored().type,
    )
    expect(not call.option("DiagonalRecurrentTensors"), "full recurrent weights", "diagonal ones")

    def optional(index: int | None) -> Tensor | None:
        return call.weights(index) if index is not None and call.has(index) else None

    def gate(name: str) -> recurrent.Gate:
        from_x, from_hidden, *others = _GATE_INPUTS[name]
        return recurrent.Gate(call.weights(from_x), call.weights(from_hidden), *map(optional, others))

    def activation(_: object, x: Tensor) -> Tensor:
        is_tanh = call.option("FusedActivationFunction") == Fused.TANH
        return call.writer.map("tanh", x) if is_tanh else call.activated(x)

    return recurrent.Lstm(
        input=gate("input") if call.has(1) else None,
        forget=gate("forget"),
        cell=gate("cell"),
        output=gate("output"),
        projection_weights=optional(_PROJECTION_WEIGHTS),
        projection_bias=optional(_PROJECTION_BIAS),
        cell_clip=call.option("CellClip"),
        projection_clip=call.option("ProjClip"),
        cell_activation=activation,
        output_activation=activation,
    )


def _step(call: Call) -> Tensor | Sequence[Tensor]:
    """One step a frame. The state is carried to the stream's next frame."""
    if call.option("KernelType") == LSTMKernelType.BASIC:
        return _basic_step(call)
    hidden, cell = call.stored(_HIDDEN), call.stored(_CELL)
    step = recurrent.lstm_step(call.writer, _cell(call), call.stored(), hidden, cell)
    call.next_states.update({hidden: step.hidden, cell: step.cell})
    return step.hidden


def _basic_step(call: Call) -> Sequence[Tensor]:
    """The hidden and cell states. The two scratch outputs that follow them are not made."""
    writer = call.writer
    x, hidden, weights, bias, cell = map(call.stored, range(5))
    plain = call.option("FusedActivationFunction") == Fused.TANH and not call.option("CellClip")
    expect(plain, "tanh and no clipping in the basic kernel", "other options")
    if x.dtype.kind != "f":
        hidden_out, cell_out = recurrent.quantized_lstm_step(writer, x, hidden, cell, weights, bias)
    else:
        expect(x.rank == hidden.rank == 2, "an input and a state with two axes", [x.type, hidden.type])

        def gate(rows: Tensor, offsets: Tensor) -> recurrent.Gate:
            from_x, from_hidden = rearrange.split(writer, rows, [x.shape[1], hidden.shape[1]], 1)
            return recurrent.Gate(from_x, from_hidden, offsets)

        quarters = (rearrange.split(writer, each, 4, 0) for each in (weights, bias))
        let_in, news, kept, let_out = map(gate, *quarters)
        lstm = recurrent.Lstm(input=let_in, forget=kept, cell=news, output=let_out)
        hidden_out, cell_out, _ = recurrent.lstm_step(writer, lstm, x, hidden, cell)
    call.next_states.update({hidden: hidden_out, cell: cell_out})
    return hidden_out, cell_out


def _sequence(call: Call) -> Tensor:
    writer, time_axis = call.writer, 0 if call.option("TimeMajor") else 1
    x = rearrange.move_axis(writer, call.stored(), time_axis, 0)
    steps = recurrent.lstm_sequence(writer, _cell(call), x, call.stored(_HIDDEN), call.stored(_CELL))
    return rearrange.stack(writer, [step.hidden for step in steps], time_axis)


CONVERTERS: dict[str, Converter] = {"LSTM": _step, "UNIDIRECTIONAL_SEQUENCE_LSTM": _sequence}
