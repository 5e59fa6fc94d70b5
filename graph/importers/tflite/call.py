"""What a converter sees of one TFLite operator."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np
from tflite import ActivationFunctionType as Fused

from headrace.graph.importers.tflite.file import FileOperator
from headrace.graph.layers import activations, rearrange
from headrace.graph.layers.quantization import dequantize, quantize
from headrace.graph.op import expect
from headrace.graph.ops.elementwise import Cast
from headrace.graph.tensor import Array, Quantization, Tensor, TensorType
from headrace.graph.writer import GraphWriter

CLIPS = {Fused.NONE: (None, None), Fused.RELU: (0, None), Fused.RELU_N1_TO_1: (-1, 1), Fused.RELU6: (0, 6)}


@attrs.frozen
class Call:
    """A converter returns real values or stored integers; `finish` gives them the file's output type."""

    writer: GraphWriter
    operator: FileOperator
    inputs: Sequence[Tensor | None]
    next_states: dict[Tensor, Tensor]  # variable inputs, with their values for the next frame

    def option(self, name: str) -> Any:
        """A builtin option. An operator without its table of options has zeros, as it does in LiteRT."""
        return self.operator.options.get(name, 0)

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def stored(self, index: int = 0) -> Tensor:
        tensor = self.inputs[index] if self.has(index) else None
        expect(tensor is not None, f"an input number {index}", "none")
        assert tensor is not None
        return tensor

    def real(self, index: int = 0) -> Tensor:
        return dequantize(self.writer, self.stored(index))

    def all_real(self) -> list[Tensor]:
        expect(len(self.inputs) > 0, "at least one input", "none")
        return [self.real(index) for index in range(len(self.inputs))]

    def channels_first(self, index: int = 0, rank: int = 4) -> Tensor:
        expect(self.stored(index).rank == rank, f"an input with {rank} axes", self.stored(index).type)
        return rearrange.channels_first(self.writer, self.real(index))

    def weights(self, index: int, x_index: int = 0) -> Tensor:
        weights = self.stored(index)
        label = weights.type.quantization
        if label and weights.dtype == np.uint8 and self.stored(x_index).dtype.kind == "f":
            # Dynamic-range models from before TFLite had int8 keep signed weights in uint8 tensors.
            weights = self.writer.apply(Cast(np.dtype(np.int8), attrs.evolve(label, zero_point=0)), weights)
        return dequantize(self.writer, weights)

    def bias(self, index: int, x_index: int = 0) -> Tensor | None:
        """The real bias for weights that are input 1. Its own scale is ignored, as it is in LiteRT."""
        if not self.has(index):
            return None
        bias = self.stored(index)
        x, weights = self.stored(x_index).type.quantization, self.stored(1).type.quantization
        if bias.dtype.kind == "f" or x is None or weights is None:
            return self.real(index)
        with np.errstate(all="ignore"):
            scale = np.float32(x.scale[0]) * np.array(weights.scale, np.float32)
        return dequantize(self.writer, bias, Quantization(scale, 0, axis=0))

    def constant(self, index: int) -> Array:
        value = self.real(index).value
        expect(value is not None, f"a constant as input number {index}", "a value that depends on the frame")
        assert value is not None
        return value

    def integers(self, index: int, count: int | None = None) -> list[int]:
        value = self.constant(index)
        expect(value.dtype.kind in "iu", f"integers as input number {index}", value.dtype)
        expect(count in (None, value.size), f"{count} integers as input number {index}", value.size)
        return [int(each) for each in value.ravel()]

    def integer(self, index: int) -> int:
        return self.integers(index, 1)[0]

    def number(self, index: int) -> float:
        value = self.constant(index)
        expect(value.size == 1, f"one number as input number {index}", value.size)
        return float(value.item())

    def output_type(self, index: int = 0) -> TensorType:
        expect(index < len(self.operator.outputs), f"an output number {index}", "none")
        return self.operator.outputs[index].type

    def activated(self, x: Tensor) -> Tensor:
        code = self.option("FusedActivationFunction")
        expect(code in CLIPS, "no fused activation, RELU, RELU_N1_TO_1 or RELU6", f"number {code}")
        return activations.clip(self.writer, x, *CLIPS[code])

    def channels_last(self, x: Tensor) -> Tensor:
        """The output for a channels-first result. Quantising it first keeps the arithmetic in one kernel."""
        x, label = self.activated(x), self.output_type().quantization
        return rearrange.channels_last(self.writer, self.finish(x) if label and label.axis is None else x)

    def finish(self, x: Tensor, index: int = 0) -> Tensor:
        declared = self.output_type(index)
        if declared.quantization and x.dtype.kind == "f":
            return quantize(self.writer, x, declared.quantization, declared.dtype)
        expect(x.dtype == declared.dtype, f"a result of the declared type {declared.dtype}", x.dtype)
        if x.dtype.kind == "f" or x.type.quantization == declared.quantization:
            return x
        return self.writer.apply(Cast(x.dtype, declared.quantization), x)


Converter = Callable[[Call], Tensor | Sequence[Tensor]]
