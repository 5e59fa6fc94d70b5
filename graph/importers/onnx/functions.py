"""Functions: a model's own, and the definitions by which the ONNX standard gives some of its ops."""

from collections.abc import Iterable, Mapping

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs, helper

from headrace.errors import ModelError
from headrace.graph.importers.onnx import structure
from headrace.graph.importers.onnx.registry import Call, Unsupported
from headrace.graph.tensor import Tensor

LATEST_OPSET = 29  # the last whose changes the handlers know


def check_version(node: NodeProto, opsets: Mapping[str, int]) -> None:
    """A later opset is safe for the ops that it did not change."""
    opset = opsets.get("", 0)
    if opset > LATEST_OPSET and not structure.domain(node.domain):
        schema = _schema(node, opsets)
        if schema is None or schema.since_version > LATEST_OPSET or opset > defs.onnx_opset_version():
            raise Unsupported(f"opset {opset} is not implemented, only those up to {LATEST_OPSET}")


def has_definition(node: NodeProto, opsets: Mapping[str, int]) -> bool:
    schema = _schema(node, opsets)
    return schema is not None and bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def definition(node: NodeProto, call: Call) -> FunctionProto:
    """The standard's body for this node, with the op's default attributes."""
    schema = _schema(node, call.scope.opsets)
    if schema is None or not has_definition(node, call.scope.opsets):
        raise Unsupported("the op is not implemented")
    call.ignore(*schema.attributes)
    types = [type_proto(call.optional(index)) for index in range(len(node.input))]
    call.check_all_read()
    check_node(node, call.scope.opsets)
    if schema.has_function:  # type: ignore[attr-defined]
        body = schema.get_function_with_opset_version(schema.function_opset_versions[0])  # type: ignore[attr-defined]
    else:
        body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            schema.context_dependent_function_opset_versions[0],  # type: ignore[attr-defined]
            node.SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    function: FunctionProto = FunctionProto.FromString(body)
    if not function.node:
        raise Unsupported("the standard does not define the op for these inputs and attributes")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.type)
    return function


def check_node(node: NodeProto, opsets: Mapping[str, int]) -> None:
    """Check a node against its schema. onnx's own code may crash on one that does not fit."""
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict(opsets)
    try:
        onnx.checker.check_node(node, context)
    except onnx.checker.ValidationError as error:
        raise ModelError(f"expected a valid node, found: {str(error).splitlines()[0]}") from None


def type_proto(tensor: Tensor | None) -> TypeProto:
    if tensor is None:
        return TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape)


def bind(function: FunctionProto, given: Mapping[str, AttributeProto], absent: set[str]) -> list[NodeProto]:
    """A copy of the body that has the caller's attributes, and leaves out the inputs in `absent`."""
    bound = FunctionProto(node=function.node)
    _bind_nodes(bound.node, {each.name: each for each in function.attribute_proto} | dict(given), absent)
    return list(bound.node)


def _bind_nodes(nodes: Iterable[NodeProto], values: Mapping[str, AttributeProto], absent: set[str]) -> None:
    for node in nodes:
        node.input[:] = ["" if name in absent else name for name in node.input]
        for graph in structure.subgraphs(node):
            _bind_nodes(graph.node, values, absent)
        for index, attribute in reversed(list(enumerate(node.attribute))):
            if attribute.ref_attr_name in values:
                name = attribute.name
                attribute.CopyFrom(values[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                del node.attribute[index]


def _schema(node: NodeProto, opsets: Mapping[str, int]) -> defs.OpSchema | None:
    domain = structure.domain(node.domain)
    try:
        return defs.get_schema(node.op_type, opsets.get(domain, 0), domain)
    except (defs.SchemaError, TypeError):  # TypeError: a version that no integer of C holds
        return None
