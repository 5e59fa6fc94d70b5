"""What a handler of an ONNX op receives, and how it is registered."""

import collections
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import attrs
from onnx import AttributeProto, GraphProto, ModelProto, SparseTensorProto, TensorProto, helper

from headrace.graph.layers.rearrange import positive_axis, require
from headrace.graph.tensor import Array, Tensor
from headrace.graph.writer import GraphWriter

T = TypeVar("T")
MAX_ITERATIONS = 4096
_REQUIRED: Any = object()


class Unsupported(Exception):
    """The node may be valid, but Headrace cannot express it. The message is the reason."""


@attrs.frozen
class TensorList:
    """An ONNX sequence. Its length is known at import, so it never reaches the graph."""

    items: tuple[Tensor, ...]


@attrs.frozen(eq=False)
class Foreign:
    """A constant of an element type that only opaque nodes can take."""

    value: Array


@attrs.frozen
class Padded:
    """A result whose size depends on data, filled up to a capacity. It can only be an output of the model."""

    tensor: Tensor


Value = Tensor | TensorList | Foreign | Padded


@attrs.frozen
class Scope:
    """The names that a node can see. None stands for the result of a refused node."""

    values: collections.ChainMap[str, Value | TensorProto | SparseTensorProto | None]
    opsets: Mapping[str, int]
    prefix: str = ""
    depth: int = 0


class ModelWalk(Protocol):
    """What a handler may ask of the walk through the model."""

    model: ModelProto
    path: Path | None
    writer: GraphWriter
    inputs: list[Tensor]

    def run_subgraph(self, graph: GraphProto, arguments: Sequence[Value], outer: Scope) -> list[Value]: ...

    def constant(self, value: Array, name: str | None = None) -> Tensor | Foreign: ...


@attrs.define
class Call:
    """One node, as its handler sees it.

    It records what the handler reads. A node with an attribute or input that was not read is refused.
    """

    walker: ModelWalk
    scope: Scope
    op_type: str
    values: Sequence[Value | None]
    attributes: Mapping[str, AttributeProto]
    declared_outputs: int
    output_count: int  # without the unused ones at the end
    read: set[str | int] = attrs.field(factory=set)

    @property
    def writer(self) -> GraphWriter:
        return self.walker.writer

    @property
    def opset(self) -> int:
        return self.scope.opsets.get("", 0)

    def require(self, holds: bool, expected: str, found: object) -> None:
        require(self.writer, holds, expected, found)

    def require_unrollable(self, count: int) -> None:
        if count > MAX_ITERATIONS:
            raise Unsupported(f"it takes more than {MAX_ITERATIONS} steps, which are too many to unroll")

    def ignore(self, *names: str | int) -> None:
        """Accept attributes or inputs that cannot change the result."""
        self.read.update(names)

    def delegate(self, op_type: str, inputs: Sequence[Value | None]) -> "Results":
        """What the handler of a standard op gives for these inputs and this node's attributes."""
        other = attrs.evolve(self, op_type=op_type, values=inputs, read=set())
        results = HANDLERS["", op_type](other)
        self.read.update(name for name in other.read if isinstance(name, str))
        return results

    def run(self, graph: GraphProto, arguments: Sequence[Value]) -> list[Value]:
        """Write the nodes of a subgraph in place, and give its outputs."""
        return self.walker.run_subgraph(graph, arguments, self.scope)

    def value(self, index: int) -> Value | None:
        self.read.add(index)
        return self.values[index] if index < len(self.values) else None

    def optional(self, index: int) -> Tensor | None:
        match value := self.value(index):
            case Foreign():
                raise Unsupported(f"the element type {value.value.dtype.name} is not implemented")
            case Padded():
                raise Unsupported("the size of an input depends on data")
            case TensorList():
                raise Unsupported("an input is a sequence")
        return value

    def input(self, index: int = 0) -> Tensor:
        tensor = self.optional(index)
        self.require(tensor is not None, f"at least {index + 1} inputs for {self.op_type}", "one missing")
        assert tensor is not None
        return tensor

    def inputs(self) -> list[Tensor]:
        return [self.input(index) for index in range(max(len(self.values), 1))]

    def constant(self, index: int) -> Array:
        value = self.input(index).value
        if value is None:
            raise Unsupported(f"input {index} must be a constant, but depends on the model's inputs")
        return value

    def scalar(self, index: int, default: Any = _REQUIRED) -> Any:
        """A constant input of one element, as a Python number."""
        if default is not _REQUIRED and self.optional(index) is None:
            return default
        self.require(self.input(index).type.size == 1, f"one element in input {index}", self.input(index))
        return self.constant(index).item()

    def listed(self, index: int, attribute: str | None = None) -> list[int] | None:
        """The integers of a constant input, which older opsets have as `attribute`. None if absent."""
        if attribute is not None and attribute in self.attributes:
            return self.integers(attribute)
        if (tensor := self.optional(index)) is None:
            return None
        short = tensor.dtype.kind in "iu" and tensor.type.size <= 2**16
        self.require(short, f"a short list of integers as input {index}", tensor)
        return list(self.constant(index).ravel().tolist())

    def sizes(self, index: int, attribute: str | None = None) -> list[int]:
        """As `listed`, but required."""
        values = self.listed(index, attribute)
        self.require(values is not None, f"at least {index + 1} inputs for {self.op_type}", "one missing")
        return values or []

    def attribute(self, name: str, type: int, default: Any = _REQUIRED) -> Any:
        self.read.add(name)
        found = self.attributes.get(name)
        if found is None:
            self.require(default is not _REQUIRED, f"the attribute {name!r} of {self.op_type}", "none")
            return default
        kinds = AttributeProto.AttributeType.Name
        self.require(found.type == type, f"{name!r} of type {kinds(type)}", kinds(found.type))
        return helper.get_attribute_value(found)

    def integer(self, name: str, default: int = _REQUIRED) -> int:
        return int(self.attribute(name, AttributeProto.INT, default))

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def real(self, name: str, default: float = _REQUIRED) -> float:
        return float(self.attribute(name, AttributeProto.FLOAT, default))

    def integers(self, name: str, default: Sequence[int] = _REQUIRED) -> list[int]:
        return list(self.attribute(name, AttributeProto.INTS, default))

    def reals(self, name: str, default: Sequence[float] = _REQUIRED) -> list[float]:
        return list(self.attribute(name, AttributeProto.FLOATS, default))

    def text(self, name: str, default: str = _REQUIRED) -> str:
        value = self.attribute(name, AttributeProto.STRING, default)
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    def choice(self, name: str, default: str, choices: Mapping[str, T] | Sequence[str]) -> Any:
        """One of the texts in `choices`, or what a mapping gives for it."""
        value = self.text(name, default)
        if value not in choices:
            raise Unsupported(f"{name}={value!r} is not implemented")
        return choices[value] if isinstance(choices, Mapping) else value

    def axis(self, rank: int, default: int = _REQUIRED) -> int:
        return positive_axis(self.writer, self.integer("axis", default), rank)

    def check_all_read(self) -> None:
        if unread := [name for name in self.attributes if name not in self.read]:
            raise Unsupported(f"the attribute {', '.join(map(repr, unread))} is not implemented")
        for index, value in enumerate(self.values):
            if value is not None and index not in self.read:
                raise Unsupported(f"input {index} is not implemented")


Results = Value | Sequence[Value]
Handler = Callable[[Call], Results]
H = TypeVar("H", bound=Handler)

HANDLERS: dict[tuple[str, str], Handler] = {}


def handles(*op_types: str, domain: str = "") -> Callable[[H], H]:
    """Register a function that writes the nodes for these ops, or raises Unsupported."""

    def register(handler: H) -> H:
        HANDLERS.update({(domain, op_type): handler for op_type in op_types})
        return handler

    return register
