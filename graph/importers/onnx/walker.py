"""Walks the nodes of an ONNX model, with its subgraphs and functions, and hands each to its handler."""

import collections
import contextlib
import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto
from onnx.shape_inference import InferenceError

from headrace.errors import ModelError, UsageError
from headrace.graph.importers.advice import remedy
from headrace.graph.importers.onnx import functions, structure
from headrace.graph.importers.onnx.fallback import write_opaque
from headrace.graph.importers.onnx.file import read_sparse_tensor, read_tensor
from headrace.graph.importers.onnx.registry import HANDLERS, Call, Foreign, Padded, Scope, Unsupported, Value
from headrace.graph.op import expect
from headrace.graph.tensor import Array, Tensor, TensorType
from headrace.graph.writer import MAX_NODES, GraphWriter

MAX_NESTING = 32
MAX_TOTAL_FOLDED_BYTES = 2**32

# What NumPy, Python and onnx raise for sizes, indices and types that no valid node has.
_MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError, MemoryError, InferenceError)


class Walker:
    def __init__(self, model: ModelProto, path: Path | None) -> None:
        self.model = model
        self.path = path
        self.metadata = {str(entry.key): str(entry.value) for entry in model.metadata_props}
        self.writer = GraphWriter()
        self.inputs: list[Tensor] = []
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._refusals: dict[str, list[str]] = {}  # reason: node names
        self._steps = 0
        self._folded_bytes = 0

    def import_graph(
        self, inputs: Mapping[str, TensorType], constants: Mapping[str, Array], outputs: Sequence[str] | None
    ) -> dict[str, Tensor]:
        graph = self.model.graph
        expect(len(graph.node) <= MAX_NODES, f"a model of at most {MAX_NODES} nodes", len(graph.node))
        self.inputs = [
            self.writer.input(name, type) for name, type in inputs.items() if name not in constants
        ]
        scope = Scope(collections.ChainMap(), structure.opsets(self.model.opset_import))
        scope.values.update({**structure.initializers(graph), **{each.name: each for each in self.inputs}})
        scope.values.update({name: self.constant(value, name) for name, value in constants.items()})
        if outputs is not None:
            _check_names(outputs, [*scope.values, *(name for node in graph.node for name in node.output)])
        names = [each.name for each in graph.output] if outputs is None else outputs
        results = self._walk(graph.node, names, scope)
        if None in results:
            raise ModelError(self._describe_refusals())
        return {str(name): _as_output(name, value) for name, value in zip(names, results, strict=True)}

    def run_subgraph(self, graph: GraphProto, arguments: Sequence[Value], outer: Scope) -> list[Value]:
        expect(len(graph.input) == len(arguments), f"a subgraph of {len(arguments)} inputs", len(graph.input))
        values = outer.values.new_child({**structure.initializers(graph)})
        values.update(zip((each.name for each in graph.input), arguments, strict=True))
        scope = Scope(values, outer.opsets, f"{self.writer.scope}/", outer.depth + 1)
        return self._inline(graph.node, [each.name for each in graph.output], scope)

    def constant(self, value: Array, name: str | None = None) -> Tensor | Foreign:
        native = value.dtype.kind in "biuf" and value.dtype.isbuiltin == 1
        return self.writer.constant(value, name=name) if native else Foreign(value)

    def look_up(self, name: str, scope: Scope) -> Value | None:
        if name not in scope.values:
            raise ModelError(f"The model is damaged: nothing computes {name!r}. Download or export it again.")
        value = scope.values[name]
        if isinstance(value, TensorProto):
            value = scope.values[name] = self.constant(read_tensor(value, self.path), str(name))
        elif isinstance(value, SparseTensorProto):
            value = scope.values[name] = self.constant(read_sparse_tensor(value, self.path), str(name))
        return value

    def _walk(self, nodes: Sequence[NodeProto], outputs: Sequence[str], scope: Scope) -> list[Value | None]:
        self._count_step()
        for node, reads, output_count in structure.needed_nodes(nodes, outputs):
            self._count_step()
            self.writer.scope = f"{scope.prefix}{node.name or next(filter(None, node.output))}"
            seen = {name: self.look_up(name, scope) for name in reads}
            attributes = {attribute.name: attribute for attribute in node.attribute}
            values = list(map(seen.get, node.input))
            call = Call(self, scope, node.op_type, values, attributes, len(node.output), output_count)
            with _naming(self.writer.scope, node), np.errstate(all="ignore"):
                results = self._visit(node, call, seen)
            scope.values.update(dict.fromkeys(node.output) | dict(zip(node.output, results, strict=False)))
        return [self.look_up(name, scope) for name in outputs]

    def _inline(self, nodes: Sequence[NodeProto], outputs: Sequence[str], scope: Scope) -> list[Value]:
        """Walk the body of a subgraph or function. What it cannot do is the reason to refuse its caller."""
        expect(scope.depth <= MAX_NESTING, f"functions and subgraphs at most {MAX_NESTING} deep", "more")
        name, outer_refusals, self._refusals = self.writer.scope, self._refusals, {}
        try:
            results = self._walk(nodes, outputs, scope)
        finally:
            self.writer.scope, refusals, self._refusals = name, self._refusals, outer_refusals
        if None in results:
            raise Unsupported(f"its body has {'; '.join(refusals)}")
        return [value for value in results if value is not None]

    def _visit(self, node: NodeProto, call: Call, seen: Mapping[str, Value | None]) -> Sequence[Value]:
        """The node's results, or none if it or a node before it is refused."""
        name, known = self.writer.scope, {key: value for key, value in seen.items() if value is not None}
        try:
            if len(known) == len(seen):
                return self._translate(node, call)
            if not self._is_known(node, call):
                raise Unsupported("the op is not implemented")
            return ()
        except Unsupported as reason:
            refusal = f"{structure.full_name(node)}: {reason}"
        self._refusals.setdefault(refusal, []).append(name)
        self.writer.scope = name
        return write_opaque(call, node, known, refusal) if len(known) == len(seen) else ()

    def _is_known(self, node: NodeProto, call: Call) -> bool:
        return (
            (structure.domain(node.domain), node.op_type) in HANDLERS
            or (node.domain, node.op_type, node.overload) in self._functions
            or functions.has_definition(node, call.scope.opsets)
        )

    def _translate(self, node: NodeProto, call: Call) -> Sequence[Value]:
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            call.ignore(*function.attribute, *(each.name for each in function.attribute_proto))
            call.ignore(*range(len(node.input)))
            call.check_all_read()
            return self._expand(function, node, call)
        functions.check_version(node, call.scope.opsets)
        handler = HANDLERS.get((structure.domain(node.domain), node.op_type))
        if handler is None:
            return self._expand(functions.definition(node, call), node, call)
        results = handler(call)
        results = results if isinstance(results, Sequence) else [results]
        call.check_all_read()
        if len(results) < call.output_count:
            raise Unsupported(f"output {len(results)} is not implemented")
        self._count_folded(results)
        return results

    def _expand(self, function: FunctionProto, node: NodeProto, call: Call) -> list[Value]:
        expect(len(node.input) <= len(function.input), f"{len(function.input)} inputs", len(node.input))
        expect(call.output_count <= len(function.output), f"{len(function.output)} outputs", len(node.output))
        given = {name: value for name, value in zip(function.input, call.values, strict=False) if value}
        opsets = {**call.scope.opsets, **structure.opsets(function.opset_import)}
        scope = Scope(
            collections.ChainMap(dict(given)), opsets, f"{self.writer.scope}/", call.scope.depth + 1
        )
        body = functions.bind(function, call.attributes, absent=set(function.input) - set(given))
        wanted = [index for index in range(call.output_count) if node.output[index]]
        results = dict(
            zip(wanted, self._inline(body, [function.output[i] for i in wanted], scope), strict=True)
        )
        return [results.get(index, results[wanted[0]]) for index in range(call.output_count)]

    def _count_step(self) -> None:
        self._steps += 1
        expect(self._steps <= MAX_NODES + 1, f"at most {MAX_NODES} nodes, with loops unrolled", "more")

    def _count_folded(self, results: Iterable[Value]) -> None:
        arrays = (each.value for each in results if isinstance(each, Tensor) and each.value is not None)
        self._folded_bytes += sum(array.nbytes for array in arrays if array.flags.owndata)
        within = self._folded_bytes <= MAX_TOTAL_FOLDED_BYTES
        expect(within, f"at most {MAX_TOTAL_FOLDED_BYTES} bytes of computed constants", "more")

    def _describe_refusals(self) -> str:
        lines = [
            f"  {reason} (node {names[0]!r}{f' and {len(names) - 1} more' if names[1:] else ''})"
            for reason, names in self._refusals.items()
        ]
        return "\n".join(["The model has ops that Headrace cannot run:", *lines, remedy(self.metadata)])


@contextlib.contextmanager
def _naming(name: str, node: NodeProto) -> Iterator[None]:
    """Makes every error from a node a ModelError that names it."""
    try:
        yield
    except ModelError as error:
        if not str(error).startswith("expected"):
            raise
        raise ModelError(f"Node {name!r} ({node.op_type}): {error}.") from None
    except _MALFORMED as error:
        raise ModelError(
            f"Node {name!r} ({node.op_type}) is not valid ({type(error).__name__}: {error}). "
            "Download or export the model again."
        ) from error


def _check_names(wanted: Sequence[str], names: Sequence[str]) -> None:
    for name in wanted:
        if not name or name not in names:
            close = difflib.get_close_matches(str(name), list(map(str, names)))
            hint = f"Did you mean {' or '.join(map(repr, close))}?" if close else "Check the name."
            raise UsageError(f"The model has no tensor named {name!r}. {hint}")


def _as_output(name: str, value: Value | None) -> Tensor:
    if not isinstance(value, Tensor | Padded):
        raise ModelError(
            f"Output {name!r} is not a tensor of floats, integers or booleans. "
            "Pass outputs=[...] to choose other tensors."
        )
    return value.tensor if isinstance(value, Padded) else value
