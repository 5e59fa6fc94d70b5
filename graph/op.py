"""What every op provides."""

import abc
from collections.abc import Sequence

from headrace.errors import ModelError
from headrace.graph.tensor import Array, TensorType


class Op(abc.ABC):
    """A computation on one frame's tensors. Subclasses are frozen attrs classes."""

    @property
    def kind(self) -> str:
        """The op's name in messages and tables."""
        return type(self).__name__

    @abc.abstractmethod
    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        """The output types. Raises ModelError, saying what was expected and found, for bad inputs."""

    @abc.abstractmethod
    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """The outputs, by NumPy. The caller casts them to the inferred dtypes."""

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        """Arithmetic operations for one frame."""
        return sum(output.size for output in outputs)


def expect(holds: bool, expected: str, found: object) -> None:
    """Check one condition of a shape rule."""
    if not holds:
        if isinstance(found, list | tuple) and found and isinstance(found[0], TensorType):
            found = ", ".join(map(str, found))
        raise ModelError(f"expected {expected}, found {found}")


def expect_axes(axes: Sequence[int], tensor: TensorType) -> None:
    valid = len(set(axes)) == len(axes) and all(0 <= axis < tensor.rank for axis in axes)
    expect(valid, f"distinct axes of {tensor}", list(axes))
