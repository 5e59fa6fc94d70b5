"""Imports TFLite models. The graph keeps the file's interface: its names, its types and channels last."""

import difflib
from collections.abc import Iterable, Sequence
from pathlib import Path

from headrace.errors import ModelError, UsageError
from headrace.graph.graph import Graph
from headrace.graph.importers.advice import remedy
from headrace.graph.importers.shapes import InputShapes, fix_input_shapes
from headrace.graph.importers.tflite import arithmetic, movement, recurrent, selection, spatial
from headrace.graph.importers.tflite.call import Call
from headrace.graph.importers.tflite.file import File, FileOperator, FileTensor, read_file
from headrace.graph.importers.tflite.metadata import appended_metadata
from headrace.graph.layers import rearrange
from headrace.graph.op import expect
from headrace.graph.tensor import Tensor
from headrace.graph.writer import GraphWriter

CONVERTERS = {
    kind: converter
    for module in (arithmetic, movement, recurrent, selection, spatial)
    for kind, converter in module.CONVERTERS.items()
}

# What NumPy and Python raise for sizes and values that no valid operator has.
_MALFORMED = (ArithmeticError, LookupError, ValueError, MemoryError)


def import_tflite(
    path: Path, *, input_shapes: InputShapes | None = None, outputs: Sequence[str] | None = None
) -> Graph:
    """The graph of a model. `input_shapes` fixes dynamic sizes, and `outputs` may name inner tensors."""
    file = read_file(path)
    wanted = file.outputs if outputs is None else _find(file, outputs)
    if not wanted:
        raise ModelError(f"TFLite file {str(path)!r} has no outputs. Download or convert it again.")
    operators = _needed(file.operators, wanted)
    metadata = appended_metadata(path) | {"format": "tflite"}
    _refuse_unsupported(operators, [*file.inputs, *wanted], remedy(metadata))
    importer = _Importer(file.inputs, input_shapes)
    for operator in operators:
        importer.convert(operator)
    for operator in operators:
        if operator.kind == selection.POST_PROCESS:
            metadata["class_count"] = str(selection.post_process_settings(operator).classes)
    return importer.finish(wanted, metadata)


class _Importer:
    def __init__(self, inputs: Sequence[FileTensor], input_shapes: InputShapes | None) -> None:
        self._writer = GraphWriter()
        shapes = fix_input_shapes({each.name: each.declared for each in inputs}, input_shapes)
        self._tensors = {
            each: self._writer.input(each.name, each.type.with_shape(shapes[each.name])) for each in inputs
        }
        self._variables: list[Tensor] = []
        self._next_states: dict[Tensor, Tensor] = {}

    def convert(self, operator: FileOperator) -> None:
        name = self._writer.scope = operator.outputs[0].name
        try:
            inputs = [None if each is None else self._tensor(each, operator) for each in operator.inputs]
            call = Call(self._writer, operator, inputs, self._next_states)
            results = CONVERTERS[operator.kind](call)
            results = [results] if isinstance(results, Tensor) else results
            for index, (output, result) in enumerate(zip(operator.outputs, results, strict=False)):
                self._tensors[output] = call.finish(result, index)
        except ModelError as error:
            cause = f"Node {name!r}: {error}." if str(error).startswith("expected") else str(error)
            raise ModelError(f"Cannot import TFLite's {operator.kind}. {cause}") from None
        except _MALFORMED as error:
            raise ModelError(
                f"Node {name!r} ({operator.kind}) is not valid ({type(error).__name__}: {error}). "
                "Download or convert the model again."
            ) from error

    def finish(self, wanted: Sequence[FileTensor], metadata: dict[str, str]) -> Graph:
        if missing := [each.name for each in wanted if each not in self._tensors and each.value is None]:
            raise ModelError(f"Nothing in the model computes {missing[0]!r}. Choose another output.")
        outputs = {each.name: self._tensor(each) for each in wanted}
        states = {each.name: f"{each.name}/next" for each in self._variables}
        outputs |= {states[each.name]: self._next_states.get(each, each) for each in self._variables}
        return self._writer.finish(outputs, metadata=metadata, states=states)

    def _tensor(self, tensor: FileTensor, reader: FileOperator | None = None) -> Tensor:
        if tensor in self._tensors:
            return self._tensors[tensor]
        if tensor.is_variable and reader and reader.kind == "LSTM":
            self._tensors[tensor] = self._writer.input(tensor.name, tensor.type)
            self._variables.append(self._tensors[tensor])
            return self._tensors[tensor]
        if tensor.is_variable:  # a sequence starts from zero in each frame, as the layer did in Keras
            zero = self._writer.constant(0, tensor.type.dtype)
            return rearrange.broadcast(self._writer, zero, tensor.type.shape)
        expect(tensor.value is not None, f"an earlier operator to compute {tensor.name!r}", "none")
        self._tensors[tensor] = Tensor(tensor.name, tensor.type, tensor.value)
        return self._tensors[tensor]


def _find(file: File, names: Sequence[str]) -> list[FileTensor]:
    by_name = {tensor.name: tensor for tensor in file.tensors}
    for name in names:
        if name not in by_name:
            close = difflib.get_close_matches(str(name), by_name)
            hint = f"Did you mean {' or '.join(map(repr, close))}?" if close else "Check the name."
            raise UsageError(f"The model has no tensor named {name!r}. {hint}")
    return [by_name[name] for name in names]


def _needed(operators: Sequence[FileOperator], wanted: Iterable[FileTensor]) -> list[FileOperator]:
    needed: set[FileTensor | None] = set(wanted)
    kept = []
    for operator in reversed(operators):
        if not needed.isdisjoint(operator.outputs):
            kept.append(operator)
            needed.update(operator.inputs)
    return kept[::-1]


def _refuse_unsupported(operators: Sequence[FileOperator], ends: Sequence[FileTensor], advice: str) -> None:
    refusals: dict[str, list[str]] = {}  # reason: tensor names
    tensors = dict.fromkeys(ends)
    for operator in operators:
        tensors.update(dict.fromkeys(filter(None, (*operator.inputs, *operator.outputs))))
        if operator.kind not in CONVERTERS:
            refusals.setdefault(operator.kind, []).append(operator.outputs[0].name)
    for tensor in tensors:
        if tensor.refusal:
            refusals.setdefault(f"a tensor: {tensor.refusal}", []).append(tensor.name)
    if refusals:
        lines = [
            f"  {reason} (at {names[0]!r}{f' and {len(names) - 1} more' if names[1:] else ''})"
            for reason, names in refusals.items()
        ]
        raise ModelError("\n".join(["The model has TFLite ops that Headrace cannot run:", *lines, advice]))
