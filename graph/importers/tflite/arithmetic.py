"""Elementwise operators, conversions, reductions and normalisations."""

import functools
from collections.abc import Callable

import numpy as np

from headrace.graph.importers.tflite.call import Call, Converter
from headrace.graph.layers import activations, normalization, pooling, rearrange
from headrace.graph.op import expect
from headrace.graph.ops.elementwise import Cast
from headrace.graph.ops.reduction import ArgReduce, Reduction
from headrace.graph.tensor import Tensor

_FUNCTIONS = {
    "ABS": "abs",
    "ADD": "add",
    "BITWISE_XOR": "bitwise_xor",
    "CEIL": "ceil",
    "COS": "cos",
    "DIV": "div",
    "EQUAL": "equal",
    "EXP": "exp",
    "FLOOR": "floor",
    "FLOOR_MOD": "mod",
    "LESS": "less",
    "LESS_EQUAL": "less_equal",
    "LOG": "log",
    "LOGICAL_AND": "and",
    "LOGICAL_NOT": "not",
    "LOGICAL_OR": "or",
    "LOGISTIC": "sigmoid",
    "MAXIMUM": "max",
    "MINIMUM": "min",
    "MUL": "mul",
    "NEG": "neg",
    "POW": "pow",
    "PRELU": "prelu",
    "RIGHT_SHIFT": "shift_right",
    "ROUND": "round",
    "RSQRT": "rsqrt",
    "SELECT_V2": "where",
    "SIGN": "sign",
    "SIN": "sin",
    "SQRT": "sqrt",
    "SUB": "sub",
    "TANH": "tanh",
}
_REDUCTIONS: dict[str, Reduction] = {
    "MEAN": "mean",
    "REDUCE_ALL": "min",
    "REDUCE_ANY": "max",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_PROD": "prod",
    "SUM": "sum",
}


def _function(name: str, call: Call) -> Tensor:
    return call.activated(call.writer.map(name, *call.all_real()))


def _unary(layer: Callable[..., Tensor], *arguments: float | None) -> Converter:
    return lambda call: layer(call.writer, call.real(), *arguments)


def _floor_div(call: Call) -> Tensor:
    writer, left, right = call.writer, call.real(0), call.real(1)
    if left.dtype.kind == "f":
        return writer.map("floor", writer.map("div", left, right))
    return writer.map("div", writer.map("sub", left, writer.map("mod", left, right)), right)


def _select(call: Call) -> Tensor:
    condition, chosen = call.stored(0), call.real(1)
    if condition.rank == 1 and chosen.rank > 1:  # it picks whole rows
        condition = rearrange.along_axis(call.writer, condition, chosen, 0)
    return call.writer.map("where", condition, chosen, call.real(2))


def _cast(call: Call) -> Tensor:
    declared = call.output_type()
    return call.writer.apply(Cast(declared.dtype, declared.quantization), call.stored())


def _dequantize(call: Call) -> Tensor:
    x = call.real()
    expect(x.dtype.kind == "f", "quantised integers or float16", x.type)
    return call.writer.cast(x, np.float32)


def _reduce(reduction: Reduction, call: Call) -> Tensor:
    x = call.real()
    axes = {rearrange.positive_axis(call.writer, axis, x.rank) for axis in call.integers(1)}
    return pooling.reduce(call.writer, x, reduction, sorted(axes), keep_dims=call.option("KeepDims"))


def _arg_reduce(op: Callable[[int], ArgReduce], call: Call) -> Tensor:
    writer, x = call.writer, call.real()
    axis = rearrange.positive_axis(writer, call.integer(1), x.rank)
    expect(call.output_type().dtype.kind == "i", "an output of int32 or int64", call.output_type())
    return writer.cast(rearrange.squeeze(writer, writer.apply(op(axis), x), [axis]), call.output_type().dtype)


def _local_response_norm(call: Call) -> Tensor:
    x = call.real()
    expect(x.rank == 4, "an input with 4 axes", x.type)
    return normalization.local_response_norm(
        call.writer,
        x,
        2 * min(call.option("Radius"), x.shape[3]) + 1,
        alpha=call.option("Alpha"),
        beta=call.option("Beta"),
        bias=call.option("Bias"),
        axes=[3],
        scaled=False,
    )


CONVERTERS: dict[str, Converter] = {
    **{kind: functools.partial(_function, name) for kind, name in _FUNCTIONS.items()},
    **{kind: functools.partial(_reduce, name) for kind, name in _REDUCTIONS.items()},
    "ADD_N": lambda call: functools.reduce(functools.partial(call.writer.map, "add"), call.all_real()),
    "ARG_MAX": functools.partial(_arg_reduce, functools.partial(ArgReduce, "max")),
    "ARG_MIN": functools.partial(_arg_reduce, functools.partial(ArgReduce, "min")),
    "CAST": _cast,
    "DEQUANTIZE": _dequantize,
    "ELU": _unary(activations.elu),
    "FLOOR_DIV": _floor_div,
    "GELU": lambda call: activations.gelu(call.writer, call.real(), approximate=call.option("Approximate")),
    "GREATER": lambda call: call.writer.map("less", call.real(1), call.real(0)),
    "GREATER_EQUAL": lambda call: call.writer.map("less_equal", call.real(1), call.real(0)),
    "HARD_SWISH": _unary(activations.hard_swish),
    "L2_NORMALIZATION": lambda call: call.activated(
        normalization.l2_normalize(call.writer, call.real(), [-1])
    ),
    "LEAKY_RELU": lambda call: activations.leaky_relu(call.writer, call.real(), call.option("Alpha")),
    "LOCAL_RESPONSE_NORMALIZATION": _local_response_norm,
    "LOG_SOFTMAX": lambda call: activations.softmax(call.writer, call.real(), log=True),
    "NOT_EQUAL": lambda call: call.writer.map("not", _function("equal", call)),
    "QUANTIZE": Call.real,
    "RELU": _unary(activations.relu),
    "RELU6": _unary(activations.clip, 0, 6),
    "RELU_0_TO_1": _unary(activations.clip, 0, 1),
    "RELU_N1_TO_1": _unary(activations.clip, -1, 1),
    "SELECT": _select,
    "SOFTMAX": lambda call: activations.softmax(call.writer, call.real(), beta=call.option("Beta")),
    "SQUARE": _unary(activations.square),
    "SQUARED_DIFFERENCE": lambda call: activations.square(call.writer, _function("sub", call)),
}
