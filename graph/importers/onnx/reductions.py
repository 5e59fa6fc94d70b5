"""Handlers of reductions and normalisations."""

import math
from collections.abc import Sequence

import numpy as np

from headrace.graph.importers.onnx.registry import Call, Unsupported, handles
from headrace.graph.layers import activations, indexing, normalization, pooling, rearrange
from headrace.graph.ops.reduction import ArgReduce, Reduction
from headrace.graph.tensor import Tensor
from headrace.graph.writer import GraphWriter

# What each op does before, while and after it reduces.
_REDUCTIONS: dict[str, tuple[str | None, Reduction, str | None]] = {
    "ReduceSum": (None, "sum", None),
    "ReduceMean": (None, "mean", None),
    "ReduceProd": (None, "prod", None),
    "ReduceMax": (None, "max", None),
    "ReduceMin": (None, "min", None),
    "ReduceL1": ("abs", "sum", None),
    "ReduceL2": ("square", "sum", "sqrt"),
    "ReduceSumSquare": ("square", "sum", None),
    "ReduceLogSum": (None, "sum", "log"),
}


def _reduced_axes(call: Call) -> list[int]:
    rank, listed, keep_all = call.input().rank, call.listed(1, "axes"), call.flag("noop_with_empty_axes")
    return rearrange.positive_axes(call.writer, listed or ([] if keep_all else range(rank)), rank)


@handles(*_REDUCTIONS)
def reduce(call: Call) -> Tensor:
    writer, x, axes, keep = call.writer, call.input(), _reduced_axes(call), call.flag("keepdims", True)
    before, reduction, after = _REDUCTIONS[call.op_type]
    if reduction == "mean" and x.dtype.kind != "f":
        count = math.prod(x.shape[axis] for axis in axes)
        return writer.map("div", pooling.reduce(writer, x, "sum", axes, keep_dims=keep), count)
    y = writer.cast(x, np.promote_types(x.dtype, np.float32)) if after else x
    if before:
        y = activations.square(writer, y) if before == "square" else writer.map(before, y)
    y = pooling.reduce(writer, y, reduction, axes, keep_dims=keep)
    return writer.cast(writer.map(after, y), x.dtype) if after else y


@handles("ReduceLogSumExp")
def log_sum_exp(call: Call) -> Tensor:
    writer, axes = call.writer, _reduced_axes(call)
    x = writer.cast(call.input(), np.promote_types(call.input().dtype, np.float32))
    peak = pooling.reduce(writer, x, "max", axes, keep_dims=True)
    peak = writer.map("where", writer.map("less", writer.map("abs", peak), math.inf), peak, 0)
    total = pooling.reduce(writer, writer.map("exp", writer.map("sub", x, peak)), "sum", axes, keep_dims=True)
    y = writer.cast(writer.map("add", writer.map("log", total), peak), call.input().dtype)
    return y if call.flag("keepdims", True) else rearrange.squeeze(writer, y, axes)


@handles("ArgMax", "ArgMin")
def arg_reduce(call: Call) -> Tensor:
    writer, x = call.writer, call.input()
    axis = call.axis(x.rank, 0)
    op = ArgReduce("max" if call.op_type == "ArgMax" else "min", axis)
    if call.flag("select_last_index"):
        from_end = writer.apply(op, rearrange.sliced(writer, x, {axis: slice(None, None, -1)}))
        index = writer.map("sub", x.shape[axis] - 1, from_end)
    else:
        index = writer.apply(op, x)
    return index if call.flag("keepdims", True) else rearrange.squeeze(writer, index, [axis])


@handles("Softmax", "LogSoftmax", "Hardmax")
def softmax(call: Call) -> Tensor:
    writer, x = call.writer, call.input()
    axis = call.axis(x.rank, -1 if call.opset >= 13 else 1)
    if call.opset < 13:  # these take all axes from `axis` on as one
        x = writer.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    if call.op_type == "Hardmax":
        y = _hardmax(writer, x, axis)
    else:
        y = activations.softmax(writer, x, axis, log=call.op_type == "LogSoftmax")
    return writer.reshape(y, call.input().shape)


def _hardmax(writer: GraphWriter, x: Tensor, axis: int) -> Tensor:
    places = indexing.positions(writer, x.shape[axis], x.rank - axis - 1)
    return writer.cast(writer.map("equal", writer.apply(ArgReduce("max", axis), x), places), x.dtype)


@handles("CumSum", "CumProd")
def accumulate(call: Call) -> Tensor:
    return indexing.accumulate(
        call.writer,
        call.input(),
        "sum" if call.op_type == "CumSum" else "prod",
        call.scalar(1),
        exclusive=call.flag("exclusive"),
        reverse=call.flag("reverse"),
    )


@handles("BatchNormalization")
def batch_norm(call: Call) -> Tensor:
    call.ignore("momentum")
    if call.flag("training_mode") or call.output_count > 1:
        raise Unsupported("training mode is not implemented; export the model after calling eval()")
    if not call.flag("spatial", True):
        raise Unsupported("spatial=0 is not implemented")
    x, scale, offset, mean, variance = map(call.input, range(5))
    epsilon, axis = call.real("epsilon", 1e-5), min(1, x.rank - 1)
    return normalization.batch_norm(call.writer, x, mean, variance, scale, offset, epsilon=epsilon, axis=axis)


@handles("InstanceNormalization")
def instance_norm(call: Call) -> Tensor:
    x, scale, offset = map(call.input, range(3))
    return normalization.instance_norm(call.writer, x, scale, offset, epsilon=call.real("epsilon", 1e-5))


@handles("GroupNormalization")
def group_norm(call: Call) -> Tensor:
    call.ignore("stash_type")  # statistics are always at least float32
    writer, (x, scale, offset), groups = call.writer, map(call.input, range(3)), call.integer("num_groups")
    y = normalization.group_norm(writer, x, groups, epsilon=call.real("epsilon", 1e-5))
    if call.opset < 21:  # one value per group
        of_channel = writer.map("div", indexing.positions(writer, x.shape[1]), x.shape[1] // groups)
        scale, offset = (indexing.gather(writer, each, of_channel) for each in (scale, offset))
    return normalization.scale_channels(writer, y, scale, offset)


@handles("LayerNormalization")
def layer_norm(call: Call) -> Sequence[Tensor]:
    call.ignore("stash_type")  # statistics are always at least float32
    writer, x, epsilon = call.writer, call.input(), call.real("epsilon", 1e-5)
    axes = range(call.axis(x.rank, -1), x.rank)
    y = normalization.layer_norm(writer, x, call.input(1), call.optional(2), axes=axes, epsilon=epsilon)
    if call.output_count == 1:
        return [y]
    x = writer.cast(x, np.float32)
    mean = pooling.reduce(writer, x, "mean", axes, keep_dims=True)
    squares = activations.square(writer, writer.map("sub", x, mean))
    variance = pooling.reduce(writer, squares, "mean", axes, keep_dims=True)
    return [y, mean, writer.map("rsqrt", writer.map("add", variance, epsilon))]


@handles("LpNormalization")
def lp_normalize(call: Call) -> Tensor:
    writer, x, p = call.writer, call.input(), call.integer("p", 2)
    call.require(p in (1, 2), "p of 1 or 2", p)
    wide = normalization.widened(writer, x)
    powers = writer.map("abs", wide) if p == 1 else activations.square(writer, wide)
    total = pooling.reduce(writer, powers, "sum", [call.axis(x.rank, -1)], keep_dims=True)
    y = writer.map("div", wide, total if p == 1 else writer.map("sqrt", total))
    return writer.cast(writer.map("where", writer.map("equal", total, 0), 0, y), x.dtype)


@handles("LRN")
def local_response_norm(call: Call) -> Tensor:
    alpha, beta, bias = call.real("alpha", 1e-4), call.real("beta", 0.75), call.real("bias", 1)
    size = call.integer("size")
    return normalization.local_response_norm(
        call.writer, call.input(), size, alpha=alpha, beta=beta, bias=bias
    )
