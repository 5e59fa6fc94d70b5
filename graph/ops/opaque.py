"""An ONNX node that the core ops cannot express."""

from collections.abc import Sequence

import attrs

from headrace.errors import ModelError
from headrace.graph.op import Op
from headrace.graph.tensor import Array, TensorType


@attrs.frozen(eq=False)
class Opaque(Op):
    """`model` is a serialised ONNX model of that one node. Its inputs are the first of this op's."""

    op_type: str
    model: bytes = attrs.field(repr=False)
    output_types: tuple[TensorType, ...]
    refusal: str  # why the backends that do not read ONNX refuse it

    @property
    def kind(self) -> str:
        return self.op_type

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return self.output_types

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        raise ModelError(f"{self.refusal}. Add 'onnxruntime' to the backends.")
