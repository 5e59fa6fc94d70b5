"""Wraps a node that Headrace cannot express in an opaque op, if the types of its outputs can be known."""

from collections.abc import Mapping, Sequence

import onnx
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from headrace.graph.importers.onnx import functions, structure
from headrace.graph.importers.onnx.file import declared_shape, numpy_dtype, read_tensor
from headrace.graph.importers.onnx.registry import Call, Foreign, Unsupported, Value
from headrace.graph.ops.opaque import Opaque
from headrace.graph.tensor import Tensor, TensorType

_SIZED_BY_DATA = {"NonZero", "Compress", "Unique", "NonMaxSuppression"}


def write_opaque(call: Call, node: NodeProto, seen: Mapping[str, Value], refusal: str) -> Sequence[Tensor]:
    """The node's outputs, or nothing if not even an opaque op can stand for it."""
    usable = {name: value for name, value in seen.items() if isinstance(value, Tensor | Foreign)}
    if len(usable) < len(seen) or node.op_type in _SIZED_BY_DATA or not call.walker.inputs:
        return ()
    fed = {name: value for name, value in usable.items() if isinstance(value, Tensor) and value.value is None}
    model = _one_node_model(call, node, usable, fed)
    # The file's own shapes describe only its main graph.
    declared = [*call.walker.model.graph.value_info, *call.walker.model.graph.output]
    types = _static_types([] if call.scope.depth else declared) | _static_types(_inferred(model))
    names = [name for name in node.output[: call.output_count] if name]
    if not all(name in types for name in names):
        return ()
    model.graph.output.extend(
        helper.make_value_info(name, functions.type_proto(Tensor(name, types[name]))) for name in names
    )
    reason = f"{refusal}; only the onnxruntime backend runs it"
    op = Opaque(structure.full_name(node), model.SerializeToString(), tuple(types[n] for n in names), reason)
    # With constants alone the writer would try to evaluate the node, so it then waits for an input.
    outputs = dict(
        zip(names, call.writer.apply_many(op, *(fed.values() or call.walker.inputs[:1])), strict=True)
    )
    return [outputs.get(name, outputs[names[0]]) for name in node.output[: call.output_count]]


def _one_node_model(
    call: Call, node: NodeProto, seen: Mapping[str, Tensor | Foreign], fed: Mapping[str, Tensor]
) -> ModelProto:
    inputs = [helper.make_value_info(name, functions.type_proto(tensor)) for name, tensor in fed.items()]
    constants = [numpy_helper.from_array(v.value, name) for name, v in seen.items() if v.value is not None]
    source = call.walker.model
    model = ModelProto(
        ir_version=max(source.ir_version, 4),  # before 4, constants had to be inputs too
        opset_import=[helper.make_opsetid(*each) for each in call.scope.opsets.items()],
        graph=helper.make_graph([node], "opaque", inputs, [], constants),
        functions=source.functions,
    )
    # Data is read here, where its place is checked, and never by another library.
    for inner in [*model.graph.node, *(each for function in model.functions for each in function.node)]:
        for tensor in _tensors_in(inner):
            if tensor.data_location == TensorProto.EXTERNAL:
                tensor.CopyFrom(numpy_helper.from_array(read_tensor(tensor, call.walker.path), tensor.name))
    return model


def _tensors_in(node: NodeProto) -> list[TensorProto]:
    tensors, sparse = [], []
    for attribute in node.attribute:
        tensors += [attribute.t, *attribute.tensors]
        sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
        for graph in (attribute.g, *attribute.graphs):
            tensors += [*graph.initializer, *(each for inner in graph.node for each in _tensors_in(inner))]
            sparse += graph.sparse_initializer
    return tensors + [part for each in sparse for part in (each.values, each.indices)]


def _inferred(model: ModelProto) -> Sequence[ValueInfoProto]:
    try:
        onnx.checker.check_model(model)
        return list(onnx.shape_inference.infer_shapes(model, strict_mode=True).graph.value_info)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError):
        return []


def _static_types(values: Sequence[ValueInfoProto]) -> dict[str, TensorType]:
    types = {}
    for value in values:
        shape = declared_shape(value.type)
        if shape is not None and None not in shape:
            try:
                types[value.name] = TensorType(shape, numpy_dtype(value.type.tensor_type.elem_type))
            except Unsupported:
                continue
    return types
