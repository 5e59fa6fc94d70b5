"""Handlers of arithmetic, logic, casts and activations."""

import functools
import math

import numpy as np

from headrace.graph.importers.onnx.file import numpy_dtype
from headrace.graph.importers.onnx.registry import Call, handles
from headrace.graph.layers import activations
from headrace.graph.tensor import Tensor

_SAME_NAME = (
    *("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Exp", "Expm1", "Log", "Sqrt", "Erf"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
    *("Sigmoid", "Softplus", "PRelu", "Add", "Sub", "Mul", "Div", "Equal", "Less"),
    *("Not", "And", "Or", "Xor", "Where"),
)
_FUNCTIONS = {name: name.lower() for name in _SAME_NAME} | {
    "LessOrEqual": "less_equal",
    "BitwiseNot": "bitwise_not",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
}
_PLAIN_ACTIVATIONS = {
    "Relu": activations.relu,
    "Softsign": activations.softsign,
    "HardSwish": activations.hard_swish,
    "Mish": activations.mish,
}


@handles(*_FUNCTIONS)
def function(call: Call) -> Tensor:
    return call.writer.map(_FUNCTIONS[call.op_type], *call.inputs())


@handles("Greater", "GreaterOrEqual")
def greater(call: Call) -> Tensor:
    return call.writer.map(
        "less" if call.op_type == "Greater" else "less_equal", call.input(1), call.input(0)
    )


@handles("Sum", "Mean", "Max", "Min")
def variadic(call: Call) -> Tensor:
    name, inputs = {"Max": "max", "Min": "min"}.get(call.op_type, "add"), call.inputs()
    total = functools.reduce(functools.partial(call.writer.map, name), inputs)
    return call.writer.map("div", total, len(inputs)) if call.op_type == "Mean" else total


@handles("Mod")
def modulo(call: Call) -> Tensor:
    return call.writer.map("fmod" if call.flag("fmod") else "mod", *call.inputs())


@handles("BitShift")
def shift(call: Call) -> Tensor:
    return call.writer.map(
        call.choice("direction", "", {"LEFT": "shift_left", "RIGHT": "shift_right"}), *call.inputs()
    )


@handles("Reciprocal")
def reciprocal(call: Call) -> Tensor:
    return call.writer.map("div", 1, call.input())


@handles("Log1p")
def log1p(call: Call) -> Tensor:
    return call.writer.map("log1p", call.input())


@handles("Pow")
def power(call: Call) -> Tensor:
    writer, base, exponent = call.writer, call.input(0), call.input(1)
    single = exponent.value is not None and exponent.type.size == 1 and exponent.rank <= base.rank
    if single and call.scalar(1) in (1, 2, 3, 4):
        return functools.reduce(functools.partial(writer.map, "mul"), [base] * int(call.scalar(1)))
    if base.dtype.kind == "f":
        return writer.map("pow", base, writer.cast(exponent, base.dtype))
    real = writer.map("pow", writer.cast(base, np.float64), writer.cast(exponent, np.float64))
    # A device's pow may fall just short of a whole result, which the cast would then round down.
    return writer.cast(writer.map("mul", real, 1 + 2**-48), base.dtype)


@handles("IsNaN")
def is_nan(call: Call) -> Tensor:
    return call.writer.map("not", call.writer.map("equal", call.input(), call.input()))


@handles("IsInf")
def is_infinite(call: Call) -> Tensor:
    # Nothing equals NaN, which switches a side off.
    high = math.inf if call.flag("detect_positive", True) else math.nan
    low = -math.inf if call.flag("detect_negative", True) else math.nan
    return call.writer.map("or", *(call.writer.map("equal", call.input(), each) for each in (low, high)))


@handles("Cast", "CastLike")
def cast(call: Call) -> Tensor:
    call.ignore("saturate", "round_mode")  # they apply to 8-bit floats only
    dtype = numpy_dtype(call.integer("to")) if call.op_type == "Cast" else call.input(1).dtype
    return call.writer.cast(call.input(), dtype)


@handles(*_PLAIN_ACTIVATIONS)
def activation(call: Call) -> Tensor:
    return _PLAIN_ACTIVATIONS[call.op_type](call.writer, call.input())


@handles("Clip")
def clip(call: Call) -> Tensor:
    if call.opset < 11:
        low, high = (call.real(name) if name in call.attributes else None for name in ("min", "max"))
        return activations.clip(call.writer, call.input(), low, high)
    return activations.clip(call.writer, call.input(), call.optional(1), call.optional(2))


@handles("LeakyRelu")
def leaky_relu(call: Call) -> Tensor:
    return activations.leaky_relu(call.writer, call.input(), call.real("alpha", 0.01))


@handles("ThresholdedRelu")
def thresholded_relu(call: Call) -> Tensor:
    return activations.thresholded_relu(call.writer, call.input(), call.real("alpha", 1))


@handles("Elu")
def elu(call: Call) -> Tensor:
    return activations.elu(call.writer, call.input(), call.real("alpha", 1))


@handles("Celu")
def celu(call: Call) -> Tensor:
    return activations.celu(call.writer, call.input(), call.real("alpha", 1))


@handles("Selu")
def selu(call: Call) -> Tensor:
    y = activations.elu(call.writer, call.input(), call.real("alpha", 1.6732631921768188))
    return activations.linear(call.writer, y, call.real("gamma", 1.0507010221481323))


@handles("HardSigmoid")
def hard_sigmoid(call: Call) -> Tensor:
    return activations.hard_sigmoid(
        call.writer, call.input(), call.real("alpha", 0.2), call.real("beta", 0.5)
    )


@handles("Swish")
def swish(call: Call) -> Tensor:
    return activations.swish(call.writer, call.input(), call.real("alpha", 1))


@handles("Gelu")
def gelu(call: Call) -> Tensor:
    approximate = call.choice("approximate", "none", {"none": False, "tanh": True})
    return activations.gelu(call.writer, call.input(), approximate=approximate)
