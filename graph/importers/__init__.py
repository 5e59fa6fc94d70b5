"""Reads a model of any supported kind. Each importer is loaded only when a model needs it."""

import difflib
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from headrace.errors import ModelError, UsageError
from headrace.graph.graph import Graph
from headrace.graph.importers.shapes import Constants, InputShapes
from headrace.graph.tensor import Tensor
from headrace.graph.writer import GraphWriter

if TYPE_CHECKING:
    from onnx import ModelProto

ModelSource: TypeAlias = "str | os.PathLike[str] | ModelProto | Graph"

MAX_FILE_BYTES = 2**31 - 1  # the most that a protocol buffer or a FlatBuffer can address

_LFS_POINTER = b"version https://git-lfs"
_ONNX_FIRST_FIELD = b"\x08"  # the tag of ir_version
_PYTORCH_ARCHIVE = re.compile(rb"PK\x03\x04.*/data\.pkl", re.DOTALL)  # a zip file and its first entry
_HEAD_BYTES = 512


def read_model(
    source: ModelSource,
    *,
    input_shapes: InputShapes | None = None,
    outputs: Sequence[str] | None = None,
    bind: Constants | None = None,
    suppressed: bool = True,
) -> Graph:
    """The graph of an ONNX or TFLite file, a ModelProto or a Graph.

    `input_shapes` fixes dynamic sizes. `outputs` names the tensors to compute, inner ones included.
    `bind` gets the inputs' types, and gives values for those that are to be inputs no more.
    Unless `suppressed`, a detector from a known exporter stops before its own suppression of boxes.
    """
    if isinstance(source, Graph):
        return _with_constants(_adapt(source, input_shapes, outputs), bind)
    if isinstance(source, str | os.PathLike):
        source = Path(source)
        if _is_tflite(source):
            from headrace.graph.importers.tflite import import_tflite

            return _with_constants(import_tflite(source, input_shapes=input_shapes, outputs=outputs), bind)

    from onnx import ModelProto

    from headrace.graph.importers.onnx import import_onnx

    if not isinstance(source, Path | ModelProto):
        raise UsageError(
            f"A model cannot be of type {type(source).__name__}. "
            "Pass the path of an .onnx or .tflite file, an onnx.ModelProto or a Graph."
        )
    return import_onnx(source, input_shapes=input_shapes, outputs=outputs, bind=bind, suppressed=suppressed)


def inner_tensors(source: ModelSource) -> dict[str, str]:
    """The names that `outputs` can choose, each with the op that computes it. The model need not run."""
    from headrace.graph.importers.onnx.file import read_file as read_onnx
    from headrace.graph.importers.tflite.file import read_file as read_tflite

    if isinstance(source, Graph):
        return {tensor.name: node.op.kind for tensor, node in source.producers.items()}
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if _is_tflite(path):
            return {each.name: op.kind for op in read_tflite(path).operators for each in op.outputs}
        source = read_onnx(path)
    return {str(name): str(node.op_type) for node in source.graph.node for name in node.output if name}


def _is_tflite(path: Path) -> bool:
    """True for TFLite and false for ONNX. Any other file is refused."""
    head, suffix = _read_head(path), path.suffix.lower()
    if head.startswith(_LFS_POINTER):
        raise ModelError(f"{str(path)!r} is a Git LFS pointer, not a model. Fetch it with `git lfs pull`.")
    if head[4:8] == b"TFL3":
        return True
    if _PYTORCH_ARCHIVE.match(head) or (suffix in (".pt", ".pth") and not head.startswith(_ONNX_FIRST_FIELD)):
        raise ModelError(_export_advice(path))
    if suffix == ".onnx" or head.startswith(_ONNX_FIRST_FIELD):
        return False
    raise ModelError(
        f"{str(path)!r} is neither an ONNX nor a TFLite model. "
        "If it should be one, it is damaged: download it again. Otherwise export it to ONNX."
    )


def _read_head(path: Path) -> bytes:
    name = repr(str(path))
    try:
        size = path.stat().st_size
        if not path.is_file():
            kind = "a folder" if path.is_dir() else "not a regular file"
            raise ModelError(f"Model {name} is {kind}. Give the path of an .onnx or .tflite file.")
        if size == 0:
            raise ModelError(f"Model file {name} is empty. Download or export it again.")
        if size > MAX_FILE_BYTES:
            raise ModelError(
                f"Model file {name} has {size} bytes, and the limit is {MAX_FILE_BYTES}. "
                "Save it as ONNX with its weights as external data."
            )
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except (FileNotFoundError, ValueError):  # ValueError: a null character in the path
        raise ModelError(f"Model file {name} does not exist. Check the path.") from None
    except OSError as error:
        raise ModelError(f"Cannot read model file {name}: {error.strerror}. Check the path.") from None


def _export_advice(path: Path) -> str:
    command = shlex.join(["yolo", "export", f"model={path}", "format=onnx"])
    call = f"torch.onnx.export(model.eval(), (example_input,), {str(path.with_suffix('.onnx'))!r})"
    return (
        f"{str(path)!r} is a PyTorch file, which only PyTorch can read. Export it to ONNX first.\n"
        f"  For an Ultralytics model:  {command}\n"
        f"  For any other, in Python:  {call}"
    )


def _adapt(graph: Graph, input_shapes: InputShapes | None, outputs: Sequence[str] | None) -> Graph:
    shapes = {tensor.name: tensor.shape for tensor in graph.inputs}
    for name, shape in input_shapes.items() if isinstance(input_shapes, Mapping) else ():
        if shapes.get(name) != tuple(shape):
            raise UsageError(
                f"input_shapes gives {name!r} the shape {list(shape)}, but the graph's inputs are fixed at "
                f"{shapes}. Build the graph with the shapes that you need."
            )
    if outputs is None:
        return graph
    tensors = {tensor.name: tensor for tensor in (*graph.inputs, *graph.producers)} | dict(graph.outputs)
    if unknown := [name for name in outputs if name not in tensors]:
        close = difflib.get_close_matches(str(unknown[0]), tensors, cutoff=0)
        raise UsageError(f"The graph has no tensor named {unknown[0]!r}. The closest names are {close}.")
    chosen = {name: tensors[name] for name in (*outputs, *graph.states.values())}
    return GraphWriter.extending(graph).finish(chosen, metadata=graph.metadata, states=graph.states)


def _with_constants(graph: Graph, bind: Constants | None) -> Graph:
    types = {each.name: each.type for each in graph.inputs if each.name not in graph.states}
    if not (values := bind and bind(types)):
        return graph
    writer = GraphWriter()
    copies = {
        each: Tensor(each.name, each.type, values[each.name])
        if each.name in values
        else writer.input(each.name, each.type)
        for each in graph.inputs
    }
    for node in graph.nodes:
        writer.scope, writer.backend = node.name, node.backend
        results = writer.apply_many(node.op, *(copies.get(each, each) for each in node.inputs))
        copies.update(zip(node.outputs, results, strict=True))
    outputs = {name: copies.get(tensor, tensor) for name, tensor in graph.outputs.items()}
    return writer.finish(outputs, metadata=graph.metadata, states=graph.states)
