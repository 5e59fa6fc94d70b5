"""The builder's inputs, constants, state and outputs."""

import collections
import contextlib
import functools
import inspect
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, Unpack

import attrs
import numpy as np
from numpy.typing import DTypeLike

from headrace.errors import ModelError
from headrace.graph.builder.accessors import Accessor, Constants, Weights
from headrace.graph.builder.arguments import check_arguments
from headrace.graph.builder.layer import Layer, Layout, Options
from headrace.graph.graph import Graph
from headrace.graph.layers import rearrange
from headrace.graph.op import expect
from headrace.graph.ops.debug import Print, Transform, Writable
from headrace.graph.ops.elementwise import Cast
from headrace.graph.ops.quantization import check_quantization
from headrace.graph.tensor import Quantization, Tensor, TensorType
from headrace.graph.writer import GraphWriter

_Builder = TypeVar("_Builder", bound="Structure")


class Structure:
    def __init__(self, weights: Weights | None = None, *, layout: Layout = "NCHW") -> None:
        if layout not in typing.get_args(Layout):
            raise ModelError(f"There is no layout {layout!r}. Choose NCHW or NHWC.")
        self._writer = GraphWriter()
        self._constants = Constants(weights)
        self._layout = layout
        self._unnamed: collections.Counter[str] = collections.Counter()
        self._uses: collections.Counter[str] = collections.Counter()
        self._inputs: list[Tensor] = []
        self._outputs: dict[str, Tensor] = {}
        self._carried: dict[Tensor, Tensor] = {}
        self._result_names: dict[Tensor, str] = {}

    def input(
        self,
        name: str,
        shape: Sequence[int],
        dtype: DTypeLike = np.float32,
        *,
        quantization: Quantization | None = None,
    ) -> Tensor:
        """A tensor that is fed for every frame. Its shape describes one frame."""
        with _naming_errors(f"Input {name!r}"):
            expect(min(shape, default=1) > 0, "positive sizes", list(shape))
            type = TensorType(shape, dtype, quantization)
            if quantization is not None:
                check_quantization(quantization, type)
        self._inputs.append(self._writer.input(name, type))
        return self._inputs[-1]

    def constant(
        self,
        values: Accessor,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        *,
        name: str | None = None,
        quantization: Quantization | None = None,
    ) -> Tensor:
        """A tensor whose values are read now. `quantization` says what stored integers stand for."""
        with self._layer("constant", {"name": name} if name else {}) as layer:
            tensor = layer.constant("", values, None if shape is None else tuple(shape))
            if dtype is not None or tensor.dtype == np.float64:
                tensor = layer.writer.cast(tensor, np.float32 if dtype is None else dtype)
            if quantization is None:
                return tensor
            check_quantization(quantization, tensor.type)
            return layer.writer.apply(Cast(tensor.dtype, quantization), tensor)

    def output(self, name: str, tensor: Tensor, *, shape: Sequence[int] | None = None) -> None:
        """Make `tensor` a result of the graph, and check it against any declared shape."""
        with _naming_errors(f"Output {name!r}"):
            expect(name not in self._outputs, "a name that no other output has", "it twice")
            declared = list(tensor.shape if shape is None else shape)
            expect(declared == list(tensor.shape), f"the declared shape {declared}", list(tensor.shape))
        self._outputs[name] = tensor

    def carry(self, state: Tensor, value: Tensor) -> None:
        """In a pipeline, feed the input `state` with the `value` that the stream's previous frame gave."""
        with _naming_errors(f"State {state.name!r}"):
            expect(state in self._inputs, "an input of this graph", "another tensor")
            expect(state not in self._carried, "one value to carry", "a second")
            expect(value.type == state.type, f"a value of the same type, {state.type!r}", repr(value.type))
        self._carried[state] = value

    def print(
        self,
        x: Tensor,
        *,
        stream: Writable | None = None,
        format: str = "{name}: {values}\n",
        transform: Transform | None = None,
        **options: Unpack[Options],
    ) -> Tensor:
        """Pass x on, and write it to `stream` (standard error by default) whenever the result is computed."""
        with self._layer("print", options) as layer:
            return layer.output(layer.writer.apply(Print(layer.name, format, stream, transform), x))

    def dummy(self, x: Tensor, sizes: Sequence[int], **options: Unpack[Options]) -> Tensor:
        """A placeholder of that shape, with the type of x. Nothing is computed, and it holds zeros."""
        with self._layer("dummy", options) as layer:
            zero = layer.writer.constant(0, x.dtype, quantization=x.type.quantization)
            return layer.output(rearrange.broadcast(layer.writer, zero, sizes))

    def build(self, *, metadata: Mapping[str, str] | None = None) -> Graph:
        """The graph that computes the outputs. Layers that no output needs are left out."""
        if not self._outputs:
            raise ModelError("The graph has no outputs. Call output(name, tensor) before build().")
        outputs, states = dict(self._outputs), {}
        for state, value in self._carried.items():
            name = next((name for name, tensor in outputs.items() if tensor is value), f"{state.name}.next")
            if outputs.setdefault(name, value) is not value:
                raise ModelError(f"The output name {name!r} is needed for a state. Rename that output.")
            states[state.name] = name
        return _with_names(self._writer.finish(outputs, metadata=metadata, states=states), self._result_names)

    def _check(self, method: Callable[..., Any], call: inspect.BoundArguments) -> None:
        kind, given = method.__name__, {**call.arguments, **call.kwargs}
        name = given.get("name") or f"{kind}_{self._unnamed[kind] + 1}"
        subjects = {
            "input": f"Input {name!r}",
            "output": f"Output {name!r}",
            "carry": "State",
            "build": "Graph",
        }
        with _naming_errors(subjects.get(kind, f"Node {name!r} ({kind})")):
            check_arguments(method, call)
            for value in given.values():
                for each in value if isinstance(value, list | tuple) else [value]:
                    if isinstance(each, Tensor) and each.value is None:
                        known = each in self._result_names or each in self._inputs
                        expect(known, "tensors of this builder", f"{each.name!r} of another")

    @contextlib.contextmanager
    def _layer(self, kind: str, options: Options) -> Iterator[Layer]:
        if not (name := options.get("name")):
            self._unnamed[kind] += 1
            name = f"{kind}_{self._unnamed[kind]}"
        self._writer.scope, self._writer.backend = name, options.get("backend")
        with _naming_errors(f"Node {name!r} ({kind})"):
            layer = Layer(self._writer, self._constants, name, {"layout": self._layout, **options})
            yield layer
        self._uses[name] += 1  # layers of one name share their constants, but not their results
        unique = name if self._uses[name] == 1 else f"{name}#{self._uses[name]}"
        for index, tensor in enumerate(layer.outputs):
            self._result_names.setdefault(tensor, f"{unique}:{index}" if index else unique)


def checking_arguments(builder: type[_Builder]) -> type[_Builder]:
    """Makes each public method check its arguments first."""

    def checking(method: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(method)

        @functools.wraps(method)
        def checked(self: _Builder, /, *arguments: Any, **keywords: Any) -> Any:
            call = signature.bind(self, *arguments, **keywords)
            self._check(method, call)
            return method(*call.args, **call.kwargs)

        return checked

    for name, method in inspect.getmembers(builder, inspect.isfunction):
        if not name.startswith("_"):
            setattr(builder, name, checking(method))
    return builder


@contextlib.contextmanager
def _naming_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        if not str(error).startswith("expected"):  # the writer has named the node already
            raise
        raise ModelError(f"{subject}: {error}.") from None


def _with_names(graph: Graph, names: Mapping[Tensor, str]) -> Graph:
    """The graph with each layer's name on its result, rather than on the result of its first node."""
    renamed: dict[Tensor, Tensor] = {}
    nodes = []
    for node in graph.nodes:
        for tensor in node.outputs:
            renamed[tensor] = attrs.evolve(tensor, name=names.get(tensor, f"{tensor.name}/inner"))
        inputs, outputs = (tuple(renamed.get(t, t) for t in each) for each in (node.inputs, node.outputs))
        nodes.append(attrs.evolve(node, inputs=inputs, outputs=outputs))
    results = {name: renamed.get(tensor, tensor) for name, tensor in graph.outputs.items()}
    return attrs.evolve(graph, nodes=tuple(nodes), outputs=results)
