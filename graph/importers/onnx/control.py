"""Handlers of branches, loops and sequences. All of them are resolved at import."""

from collections.abc import Sequence

import numpy as np
from onnx import AttributeProto

from headrace.graph.importers.onnx.registry import Call, TensorList, Unsupported, Value, handles
from headrace.graph.layers import rearrange
from headrace.graph.tensor import Tensor


def _decided(condition: Value) -> bool:
    if not isinstance(condition, Tensor) or condition.value is None:
        raise Unsupported("its condition depends on data")
    return bool(condition.value.item())


@handles("If")
def branch(call: Call) -> Sequence[Value]:
    call.ignore("then_branch", "else_branch")
    name = "then_branch" if _decided(call.input()) else "else_branch"
    return call.run(call.attribute(name, AttributeProto.GRAPH), [])


@handles("Loop")
def loop(call: Call) -> Sequence[Value]:
    writer, body, trips = call.writer, call.attribute("body", AttributeProto.GRAPH), call.scalar(0, None)
    conditional = call.optional(1) is not None
    condition: Value = call.optional(1) or writer.constant(True)
    carried = [call.value(index) or call.input(index) for index in range(2, len(call.values))]
    gathered: list[list[Value]] = []
    while (trips is None or len(gathered) < trips) and (not conditional or _decided(condition)):
        call.require_unrollable(len(gathered) + 1)
        condition, *results = call.run(body, [writer.constant(len(gathered), np.int64), condition, *carried])
        gathered.append(results[len(carried) :])
        carried = results[: len(carried)]
    return [*carried, *(_stacked(call, column, 0) for column in zip(*gathered, strict=True))]


@handles("Scan")
def scan(call: Call) -> Sequence[Value]:
    if call.opset < 9:
        raise Unsupported("the form before opset 9 is not implemented")
    writer, body, count = (
        call.writer,
        call.attribute("body", AttributeProto.GRAPH),
        call.integer("num_scan_inputs"),
    )
    call.require(0 < count <= len(call.values), f"from 1 to {len(call.values)} scanned inputs", count)
    carried: list[Value] = [*call.inputs()[:-count]]
    scanned = list(zip(call.inputs()[-count:], _layouts(call, "input", count), strict=True))
    call.require_unrollable(max(x.shape[axis] for x, (axis, _) in scanned))
    gathered = []
    for row in zip(*(rearrange.unstack(writer, x, axis)[::step] for x, (axis, step) in scanned), strict=True):
        results = call.run(body, [*carried, *row])
        gathered.append(results[len(carried) :])
        carried = results[: len(carried)]
    columns = list(zip(*gathered, strict=True))
    placed = zip(columns, _layouts(call, "output", len(columns)), strict=True)
    return [*carried, *(_stacked(call, column[::step], axis) for column, (axis, step) in placed)]


def _layouts(call: Call, side: str, count: int) -> list[tuple[int, int]]:
    """The axis and the step of each scanned input or output."""
    axes, backwards = (call.integers(f"scan_{side}_{each}", [0] * count) for each in ("axes", "directions"))
    return [(axis, -1 if reverse else 1) for axis, reverse in zip(axes, backwards, strict=True)]


def _stacked(call: Call, values: Sequence[Value], axis: int) -> Tensor:
    tensors = [each for each in values if isinstance(each, Tensor)]
    if len(tensors) < len(values):
        raise Unsupported("it gathers values that are not tensors of a fixed size")
    return rearrange.stack(call.writer, tensors, axis)


def _items(call: Call) -> list[Tensor]:
    sequence = call.value(0)
    call.require(isinstance(sequence, TensorList), "a sequence as the first input", "something else")
    assert isinstance(sequence, TensorList)
    return list(sequence.items)


def _position(call: Call, index: int, limit: int, default: int) -> int:
    position, length = call.scalar(index, default), len(_items(call))
    call.require(-length <= position < limit, f"a position from {-length} to {limit - 1}", position)
    return int(position)


@handles("SequenceEmpty", "SequenceConstruct")
def new_sequence(call: Call) -> TensorList:
    call.ignore("dtype")
    return TensorList(tuple(call.inputs() if call.values else ()))


@handles("SequenceLength")
def sequence_length(call: Call) -> Tensor:
    return call.writer.constant(len(_items(call)), np.int64)


@handles("SequenceAt")
def sequence_at(call: Call) -> Tensor:
    items = _items(call)
    return items[_position(call, 1, len(items), len(items))]


@handles("SequenceInsert")
def sequence_insert(call: Call) -> TensorList:
    items = _items(call)
    items.insert(_position(call, 2, len(items) + 1, len(items)), call.input(1))
    return TensorList(tuple(items))


@handles("SequenceErase")
def sequence_erase(call: Call) -> TensorList:
    items = _items(call)
    del items[_position(call, 1, len(items), -1)]
    return TensorList(tuple(items))


@handles("ConcatFromSequence")
def concat_sequence(call: Call) -> Tensor:
    join = rearrange.stack if call.flag("new_axis") else rearrange.concat
    return join(call.writer, _items(call), call.integer("axis"))


@handles("SplitToSequence")
def split_to_sequence(call: Call) -> TensorList:
    writer, x, sizes, keep = call.writer, call.input(), call.listed(1), call.flag("keepdims", True)
    axis = call.axis(x.rank, 0)
    if sizes is None:
        parts = (
            rearrange.split(writer, x, x.shape[axis], axis) if keep else rearrange.unstack(writer, x, axis)
        )
        return TensorList(tuple(parts))
    if call.input(1).rank == 0:
        call.require(sizes[0] > 0, "a positive size", sizes[0])
        whole, rest = divmod(x.shape[axis], sizes[0])
        sizes = sizes * whole + [rest] * (rest > 0)
    return TensorList(tuple(rearrange.split(writer, x, sizes, axis)))
