"""Print: the one op that only the host can run."""

import re
import string
import sys
from collections.abc import Callable, Sequence
from typing import Protocol

import attrs

from headrace.graph.op import Op, expect
from headrace.graph.tensor import Array, TensorType

Transform = Callable[[Array], object]


class Writable(Protocol):
    def write(self, text: str, /) -> object: ...


@attrs.frozen(eq=False)
class Print(Op):
    """Passes its input on, and writes `format` with the fields `name` and `values` to a stream."""

    name: str
    format: str
    stream: Writable | None = None
    transform: Transform | None = None

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        try:
            fields = {
                re.split(r"[.\[]", field)[0]
                for _, field, _, _ in string.Formatter().parse(self.format)
                if field is not None
            }
        except ValueError:
            fields = {""}
        expect(
            fields <= {"name", "values"}, "a format with the fields {name} and {values}", repr(self.format)
        )
        return inputs

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        values = inputs[0] if self.transform is None else self.transform(inputs[0].copy())
        (self.stream or sys.stderr).write(self.format.format(name=self.name, values=values))
        return inputs

    def flops(self, inputs: Sequence[TensorType], outputs: Sequence[TensorType]) -> int:
        return 0
