"""Handlers of ops that rearrange elements."""

from collections.abc import Sequence

from headrace.graph.importers.onnx.registry import Call, Unsupported, Value, handles
from headrace.graph.layers import rearrange
from headrace.graph.ops.elementwise import broadcast_shape
from headrace.graph.tensor import Tensor


@handles("Identity")
def identity(call: Call) -> Value:
    return call.value(0) or call.input()


@handles("Dropout")
def dropout(call: Call) -> Sequence[Tensor]:
    writer, x = call.writer, call.input()
    call.ignore("seed", "ratio", 1)
    if call.scalar(2, False) and call.scalar(1, 0.5):
        raise Unsupported("training mode is not implemented")
    kept = writer.constant(True, bool if call.opset >= 10 else x.dtype)
    return [x, rearrange.broadcast(writer, kept, x.shape)] if call.output_count > 1 else [x]


@handles("Reshape")
def reshape(call: Call) -> Tensor:
    x, shape = call.input(), call.sizes(1, "shape")
    if not call.flag("allowzero"):
        call.require(0 not in shape[x.rank :], f"zeros only for the axes of {x.type}", shape)
        shape = [size or x.shape[axis] for axis, size in enumerate(shape)]
    return rearrange.reshape(call.writer, x, shape)


@handles("Flatten")
def flatten(call: Call) -> Tensor:
    return rearrange.flatten(call.writer, call.input(), call.integer("axis", 1))


@handles("Squeeze")
def squeeze(call: Call) -> Tensor:
    return rearrange.squeeze(call.writer, call.input(), call.listed(1, "axes") or None)


@handles("Unsqueeze")
def unsqueeze(call: Call) -> Tensor:
    return rearrange.unsqueeze(call.writer, call.input(), call.sizes(1, "axes"))


@handles("Transpose")
def transpose(call: Call) -> Tensor:
    x = call.input()
    return call.writer.transpose(x, call.integers("perm", range(x.rank)[::-1]))


@handles("Concat")
def concat(call: Call) -> Tensor:
    # Exporters join empty tensors of any shape, as PyTorch allows.
    filled = [each for each in call.inputs() if each.type.size]
    return rearrange.concat(call.writer, filled or call.inputs(), call.integer("axis"))


@handles("Split")
def split(call: Call) -> Sequence[Tensor]:
    x = call.input()
    axis, sizes = call.axis(x.rank, 0), call.listed(1, "split")
    call.ignore("num_outputs")  # it is the count of the node's outputs
    if not sizes:
        total, count = x.shape[axis], call.declared_outputs
        longest = -(-total // count)
        sizes = [min(longest, max(total - index * longest, 0)) for index in range(count)]
    call.require(len(sizes) == call.declared_outputs, f"{call.declared_outputs} sizes", sizes)
    return rearrange.split(call.writer, x, sizes, axis)


@handles("Slice")
def strided_slice(call: Call) -> Tensor:
    x, starts, ends = call.input(), call.sizes(1, "starts"), call.sizes(2, "ends")
    axes = rearrange.positive_axes(call.writer, call.listed(3, "axes") or range(len(starts)), x.rank)
    steps = call.listed(4) or [1] * len(starts)
    ranges = [starts, ends, axes, steps]
    call.require(len(set(map(len, ranges))) == 1, "as many starts as ends, axes and steps", ranges)
    # Unlike Python, ONNX moves a start that lies before the first element onto it, whatever the direction.
    slices = {
        axis: slice(max(start, -x.shape[axis]), end, step)
        for start, end, axis, step in zip(*ranges, strict=True)
    }
    return rearrange.sliced(call.writer, x, slices)


@handles("Expand")
def expand(call: Call) -> Tensor:
    x = call.input()
    return rearrange.broadcast(call.writer, x, broadcast_shape([x.shape, tuple(call.sizes(1))]))


@handles("Tile")
def tile(call: Call) -> Tensor:
    return rearrange.tile(call.writer, call.input(), call.sizes(1))


@handles("Pad")
def pad(call: Call) -> Tensor:
    writer, x, pads = call.writer, call.input(), call.sizes(1, "pads")
    axes = rearrange.positive_axes(writer, call.listed(3) or range(x.rank), x.rank)
    call.require(len(pads) == 2 * len(axes), f"two pads for each of {len(axes)} axes", pads)
    before, after = [0] * x.rank, [0] * x.rank
    for index, axis in enumerate(axes):
        before[axis], after[axis] = pads[index], pads[index + len(axes)]
    mode = call.choice("mode", "constant", ("constant", "reflect", "edge", "wrap"))
    fill = call.optional(2)
    if fill is None or fill.type.size == 0 or mode != "constant":
        return rearrange.pad(writer, x, before, after, mode, call.real("value", 0) or 0)
    if fill.value is not None:
        return rearrange.pad(writer, x, before, after, value=call.scalar(2))
    inside = rearrange.pad(writer, rearrange.broadcast(writer, writer.constant(True), x.shape), before, after)
    return writer.map("where", inside, rearrange.pad(writer, x, before, after), writer.reshape(fill, ()))


@handles("DepthToSpace", "SpaceToDepth")
def move_blocks(call: Call) -> Tensor:
    move = rearrange.depth_to_space if call.op_type == "DepthToSpace" else rearrange.space_to_depth
    return move(
        call.writer, call.input(), call.integer("blocksize"), call.choice("mode", "DCR", ("DCR", "CRD"))
    )
