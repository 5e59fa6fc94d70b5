"""One time step of an LSTM, with its state given or carried from frame to frame."""

import functools
from collections.abc import Mapping
from typing import NamedTuple, Unpack

import numpy as np

from headrace.graph.builder.accessors import Accessor
from headrace.graph.builder.core import Structure
from headrace.graph.builder.layer import Activation, Layer, Options, activate
from headrace.graph.layers import rearrange
from headrace.graph.layers.recurrent import (
    QUANTIZED_CELL,
    QUANTIZED_HIDDEN,
    Gate,
    Lstm,
    lstm_step,
    quantized_lstm_step,
)
from headrace.graph.op import expect
from headrace.graph.ops.elementwise import Cast
from headrace.graph.tensor import Quantization, Shape, Tensor, TensorType

_GATES = ("input", "forget", "cell", "output")


class LstmState(NamedTuple):
    hidden: Tensor  # also the layer's output
    cell: Tensor


class LstmResult(NamedTuple):
    hidden: Tensor
    cell: Tensor
    scratch: Tensor  # the activated gates side by side: input (unless CIFG), forget, cell, output


class Recurrent(Structure):
    def lstm(
        self,
        x: Tensor,
        cells: int,
        *,
        state: tuple[Tensor, Tensor] | None = None,
        weights: Mapping[str, Accessor] | None = None,
        cifg: bool = False,
        peephole: bool = False,
        layer_norm: bool = False,
        projection: int | None = None,
        projection_bias: bool = False,
        cell_clip: float = 0,
        projection_clip: float = 0,
        function: Activation = "tanh",
        **options: Unpack[Options],
    ) -> LstmResult:
        """One step on x [batch, inputs]. Without `state` (hidden, cell), each stream carries its own.

        For each gate G of input, forget, cell and output, the constants are `input_to_G`, `recurrent_to_G`,
        `G_bias`, `cell_to_G` (peephole) and `G_norm`. A `projection` to that many outputs adds the constants
        `projection` and `projection_bias`. `weights` gives accessors by those names.
        """
        with self._layer("lstm", options) as layer:
            x = layer.real(x)
            outputs = cells if projection is None else projection
            shapes = _gate_shapes(x, cells, outputs, _GATES[cifg:])
            if peephole:
                shapes |= {f"cell_to_{gate}": (cells,) for gate in _GATES[cifg:] if gate != "cell"}
            if layer_norm:
                shapes |= {f"{gate}_norm": (cells,) for gate in _GATES[cifg:]}
            expect(bool(projection) or not (projection_bias or projection_clip), "a projection size", "none")
            expect(min(cell_clip, projection_clip) >= 0, "clips of 0 or more", [cell_clip, projection_clip])
            if projection:
                shapes["projection"] = (outputs, cells)
            if projection_bias:
                shapes["projection_bias"] = (outputs,)
            accessors = _checked(weights, shapes)
            constants = {key: layer.parameter(key, accessors.get(key), shapes[key], x) for key in shapes}
            activation = functools.partial(activate, activation=function)
            lstm = Lstm(
                input=None if cifg else _gate(constants, "input"),
                forget=_gate(constants, "forget"),
                cell=_gate(constants, "cell"),
                output=_gate(constants, "output"),
                projection_weights=constants.get("projection"),
                projection_bias=constants.get("projection_bias"),
                cell_clip=cell_clip,
                projection_clip=projection_clip,
                cell_activation=activation,
                output_activation=activation,
            )
            types = [TensorType((x.shape[0], size), x.dtype) for size in (outputs, cells)]
            before = self._state(layer, state, types)
            step = lstm_step(layer.writer, lstm, x, *map(layer.real, before))
            if state is None:
                self._carried.update(zip(before, (step.hidden, step.cell), strict=True))
            scratch = rearrange.concat(layer.writer, step.gates, 1)
            return LstmResult(
                layer.output(step.hidden, quantized=False), *map(layer.extra_output, (step.cell, scratch))
            )

    def quantized_lstm(
        self,
        x: Tensor,
        cells: int,
        weights_quantization: Quantization,
        *,
        state: tuple[Tensor, Tensor] | None = None,
        weights: Mapping[str, Accessor] | None = None,
        **options: Unpack[Options],
    ) -> LstmState:
        """One step of the 8-bit LSTM. The constants are named as in `lstm`: uint8 weights, int32 biases.

        x and the hidden state are uint8, with scale 1/128 and zero point 128. The cell is int16, with 2**-11.
        """
        with self._layer("quantized_lstm", options) as layer:
            writer, shapes = layer.writer, _gate_shapes(x, cells, cells, _GATES)
            accessors = _checked(weights, shapes)

            def packed(pattern: str, dtype: type[np.integer]) -> Tensor:
                keys = [pattern.format(gate) for gate in ("input", "cell", "forget", "output")]
                parts = [layer.constant(key, accessors.get(key), shapes[key]) for key in keys]
                for key, part in zip(keys, parts, strict=True):
                    expect(part.dtype == dtype, f"{key} as {np.dtype(dtype)}", part.type)
                return rearrange.concat(writer, parts, 0)

            matrix = rearrange.concat(
                writer, [packed("input_to_{}", np.uint8), packed("recurrent_to_{}", np.uint8)], 1
            )
            matrix = writer.apply(Cast(matrix.dtype, weights_quantization), matrix)
            shape = (x.shape[0], cells)
            types = [
                TensorType(shape, np.uint8, QUANTIZED_HIDDEN),
                TensorType(shape, np.int16, QUANTIZED_CELL),
            ]
            before = self._state(layer, state, types)
            after = LstmState(*quantized_lstm_step(writer, x, *before, matrix, packed("{}_bias", np.int32)))
            if state is None:
                self._carried.update(zip(before, after, strict=True))
            return LstmState(layer.output(after.hidden), layer.extra_output(after.cell))

    def _state(self, layer: Layer, given: tuple[Tensor, Tensor] | None, types: list[TensorType]) -> LstmState:
        if given is not None:
            return LstmState(*given)
        inputs = (
            self.input(f"{layer.name}.{part}", type.shape, type.dtype, quantization=type.quantization)
            for part, type in zip(LstmState._fields, types, strict=True)
        )
        return LstmState(*inputs)


def _gate_shapes(x: Tensor, cells: int, outputs: int, gates: tuple[str, ...]) -> dict[str, Shape]:
    expect(x.rank == 2, "an input [batch, inputs]", x.type)
    expect(min(cells, outputs) > 0, "at least one cell and one output", f"{cells} and {outputs}")
    patterns = {"input_to_{}": (cells, x.shape[1]), "recurrent_to_{}": (cells, outputs), "{}_bias": (cells,)}
    return {pattern.format(gate): shape for gate in gates for pattern, shape in patterns.items()}


def _checked(accessors: Mapping[str, Accessor] | None, shapes: Mapping[str, Shape]) -> Mapping[str, Accessor]:
    unused = sorted((accessors or {}).keys() - shapes.keys())
    expect(not unused, f"weights that these options use ({', '.join(shapes)})", ", ".join(unused))
    return accessors or {}


def _gate(constants: Mapping[str, Tensor], name: str) -> Gate:
    optional = (constants.get(key) for key in (f"{name}_bias", f"cell_to_{name}", f"{name}_norm"))
    return Gate(constants[f"input_to_{name}"], constants[f"recurrent_to_{name}"], *optional)
