"""Handlers of matrix products."""

import collections
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from headrace.graph.importers.onnx.registry import Call, handles
from headrace.graph.layers import activations, convolution, indexing, normalization, pooling, rearrange
from headrace.graph.tensor import Tensor
from headrace.graph.writer import GraphWriter

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_EQUATION = re.compile(rf"{_TERM}(,{_TERM})*(->{_TERM})?")
_MAX_EQUATION_LENGTH = 256
_ELLIPSIS_LABELS = "76543210"  # right-aligned, as axes broadcast


def _product(writer: GraphWriter, left: Tensor, right: Tensor) -> Tensor:
    if left.dtype.kind == "f":
        return convolution.matmul(writer, left, right)
    # The core product takes integers of at most 16 bits, and these have 32 or 64.
    rows = rearrange.unsqueeze(writer, left, [-1] if left.rank > 1 else [0, -1])
    columns = rearrange.unsqueeze(writer, right, [-3] if right.rank > 1 else [-1])
    sums = pooling.reduce(writer, writer.map("mul", rows, columns), "sum", [-2])
    return rearrange.squeeze(writer, sums, [-2] * (left.rank == 1) + [-1] * (right.rank == 1))


@handles("MatMul")
def matmul(call: Call) -> Tensor:
    return _product(call.writer, call.input(0), call.input(1))


@handles("Gemm")
def gemm(call: Call) -> Tensor:
    writer, left, right, bias = call.writer, call.input(0), call.input(1), call.optional(2)
    call.require(right.rank == 2, "a matrix on the right", right)
    if call.flag("transA") and left.rank > 1:
        left = rearrange.move_axis(writer, left, -1, -2)
    if call.flag("transB"):
        right = writer.transpose(right, (1, 0))
    alpha, beta = call.real("alpha", 1), call.real("beta", 1)
    call.require(
        left.dtype.kind == "f" or alpha % 1 == beta % 1 == 0, "whole factors for integers", [alpha, beta]
    )
    product = activations.linear(writer, _product(writer, left, right), alpha)
    if bias is None or beta == 0:
        return product
    return normalization.affine(writer, product, None, activations.linear(writer, bias, beta))


class _Operand(NamedTuple):
    tensor: Tensor
    labels: str  # one for each axis

    def size(self, labels: Sequence[str]) -> list[int]:
        return [self.tensor.shape[self.labels.index(label)] for label in labels]


@handles("Einsum")
def einsum(call: Call) -> Tensor:
    """Contracts the operands from left to right, each step by one matrix product."""
    writer = call.writer
    operands, output = _parse(call)
    result, *rest = (_diagonal(call, operand) for operand in operands)
    while rest:
        other, *rest = rest
        result = _contract(writer, result, other, output + "".join(each.labels for each in rest))
    result = _summed(writer, result, output)
    return writer.transpose(result.tensor, [result.labels.index(label) for label in output])


def _parse(call: Call) -> tuple[list[_Operand], str]:
    equation, tensors = call.text("equation").replace(" ", ""), call.inputs()
    valid = len(equation) <= _MAX_EQUATION_LENGTH and _EQUATION.fullmatch(equation) is not None
    left, arrow, right = equation.partition("->")
    terms = left.split(",")
    call.require(
        valid and len(terms) == len(tensors), f"an equation of {len(tensors)} operands", repr(equation)
    )
    operands = []
    for term, tensor in zip(terms, tensors, strict=True):
        unnamed = max(tensor.rank - len(term.replace("...", "")), 0)
        labels = term.replace("...", _ELLIPSIS_LABELS[len(_ELLIPSIS_LABELS) - unnamed :])
        call.require(len(labels) == tensor.rank, f"a label for each axis of {tensor.type}", repr(term))
        operands.append(_Operand(tensor, labels))
    counts = collections.Counter("".join(operand.labels for operand in operands))
    if not arrow:
        right = "..." + "".join(sorted(label for label in counts if counts[label] == 1 and label.isalpha()))
    output = right.replace("...", "".join(label for label in _ELLIPSIS_LABELS if label in counts))
    call.require(
        len(set(output) & set(counts)) == len(output), "distinct labels of the operands", repr(right)
    )
    return operands, output


def _diagonal(call: Call, operand: _Operand) -> _Operand:
    """The operand with each repeated label reduced to one axis."""
    writer, (tensor, labels) = call.writer, operand
    for second, label in enumerate(labels):
        if (first := labels.index(label)) != second:
            size = tensor.shape[first]
            call.require(tensor.shape[second] == size, f"equal sizes for the label {label!r}", tensor)
            line = rearrange.unsqueeze(
                writer, indexing.positions(writer, size, tensor.rank - first - 1), range(first)
            )
            shape = (*tensor.shape[:second], 1, *tensor.shape[second + 1 :])
            taken = indexing.gather_elements(writer, tensor, rearrange.broadcast(writer, line, shape), second)
            rest = labels[:second] + labels[second + 1 :]
            return _diagonal(call, _Operand(rearrange.squeeze(writer, taken, [second]), rest))
    return operand


def _summed(writer: GraphWriter, operand: _Operand, kept: str) -> _Operand:
    axes = [axis for axis, label in enumerate(operand.labels) if label not in kept]
    labels = "".join(label for label in operand.labels if label in kept)
    return _Operand(pooling.reduce(writer, operand.tensor, "sum", axes), labels)


def _contract(writer: GraphWriter, left: _Operand, right: _Operand, kept: str) -> _Operand:
    # A label of size 1 on one side only broadcasts, so the other side can be summed along it by itself.
    paired = "".join(
        each for each in left.labels if each in right.labels and left.size(each) == right.size(each)
    )
    for label in set(left.labels) & set(right.labels) - set(paired):
        sizes = left.size(label) + right.size(label)
        rearrange.require(writer, 1 in sizes, f"equal sizes for the label {label!r}", sizes)
    left, right = _summed(writer, left, kept + paired), _summed(writer, right, kept + paired)
    batch = [each for each in left.labels if each in right.labels and each in kept]
    inner = [each for each in paired if each not in kept]
    rows = [each for each in left.labels if each not in right.labels]
    columns = [each for each in right.labels if each not in left.labels]

    def matrices(operand: _Operand, first: list[str], second: list[str]) -> Tensor:
        ordered = writer.transpose(operand.tensor, list(map(operand.labels.index, batch + first + second)))
        shape = (*operand.size(batch), math.prod(operand.size(first)), math.prod(operand.size(second)))
        return writer.reshape(ordered, shape)

    product = _product(writer, matrices(left, rows, inner), matrices(right, inner, columns))
    shape = (*product.shape[:-2], *left.size(rows), *right.size(columns))
    return _Operand(writer.reshape(product, shape), "".join(batch + rows + columns))
