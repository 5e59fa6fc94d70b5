"""Imports ONNX models."""

from collections.abc import Sequence
from pathlib import Path

from onnx import GraphProto, ModelProto

from headrace.errors import ModelError
from headrace.graph.graph import Graph
from headrace.graph.importers.onnx import (  # noqa: F401  (these register their handlers)
    constants,
    control,
    elementwise,
    images,
    movement,
    products,
    quantized,
    recurrent,
    reductions,
    selection,
    windows,
)
from headrace.graph.importers.onnx.file import declared_shape, numpy_dtype, read_file
from headrace.graph.importers.onnx.registry import Unsupported
from headrace.graph.importers.onnx.structure import initializers
from headrace.graph.importers.onnx.suppression import before_suppression
from headrace.graph.importers.onnx.walker import Walker
from headrace.graph.importers.shapes import Constants, InputShapes, fix_input_shapes
from headrace.graph.passes.halves import widen_halves
from headrace.graph.tensor import TensorType


def import_onnx(
    source: Path | ModelProto,
    *,
    input_shapes: InputShapes | None = None,
    outputs: Sequence[str] | None = None,
    bind: Constants | None = None,
    suppressed: bool = True,
) -> Graph:
    """The graph of a model. The arguments are those of `read_model`.

    A node that Headrace cannot express becomes an opaque one, for the onnxruntime backend.
    """
    if isinstance(source, ModelProto):
        model, path, title = source, None, "The model"
    else:
        model, path, title = read_file(source), source, repr(str(source))
    if not (model.graph.output and model.opset_import):
        raise ModelError(
            f"{title} is not a whole ONNX model: it lacks outputs or an opset. Download or export it again."
        )
    walker = Walker(model if suppressed else before_suppression(model), path)
    types = _input_types(model.graph, input_shapes)
    results = walker.import_graph(types, bind(types) if bind else {}, outputs)
    return widen_halves(walker.writer.finish(results, metadata=walker.metadata))


def _input_types(graph: GraphProto, input_shapes: InputShapes | None) -> dict[str, TensorType]:
    # Old exporters list every weight among the inputs.
    weights = initializers(graph)
    inputs = {str(each.name): each.type for each in graph.input if each.name not in weights}
    dtypes = {}
    for name, type in inputs.items():
        try:
            if not type.HasField("tensor_type"):
                raise Unsupported("it is not a tensor")
            dtypes[name] = numpy_dtype(type.tensor_type.elem_type)
        except Unsupported as reason:
            raise ModelError(
                f"Input {name!r} cannot be fed: {reason}. "
                "Export the model with float, integer or boolean tensors as inputs."
            ) from None
    shapes = fix_input_shapes({name: declared_shape(type) for name, type in inputs.items()}, input_shapes)
    return {name: TensorType(shapes[name], dtypes[name]) for name in inputs}
