"""Elementwise ops as OpenCL C. Operands are variables or literals of one vector width."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.gpu.compiler.operands import c_type
from headrace.graph.ops.elementwise import Cast, Elementwise

_BUILT_IN = (
    "exp expm1 log log1p sqrt rsqrt erf floor ceil "
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)

_ANY_TYPE = {
    "neg": "-{a}",
    "add": "{a} + {b}",
    "sub": "{a} - {b}",
    "mul": "{a} * {b}",
    "max": "MAXIMUM({a}, {b})",
    "min": "MINIMUM({a}, {b})",
    "prelu": "{a} < {zero} ? {a} * {b} : {a}",
}
_FLOATS = {
    **_ANY_TYPE,
    **{name: name + "({a})" for name in _BUILT_IN.split()},
    "sigmoid": "sigmoid{width}({a})",
    "gelu": "gelu{width}({a})",
    "softplus": "MAXIMUM({a}, {zero}) + log1p(exp(-fabs({a})))",
    "round": "round_to_even{width}({a})",
    "abs": "fabs({a})",
    "sign": "{a} == {a} ? sign({a}) : {a}",
    "div": "{a} / {b}",
    "fmod": "fmod({a}, {b})",
    "pow": "pow({a}, {b})",
}
_INTEGERS = {
    **_ANY_TYPE,
    "abs": "{a} < {zero} ? -{a} : {a}",
    "bitwise_not": "~{a}",
    "bitwise_and": "{a} & {b}",
    "bitwise_or": "{a} | {b}",
    "bitwise_xor": "{a} ^ {b}",
}
# These need a real branch or a boolean, which vectors lack.
_SCALAR_ANY_TYPE = {
    "equal": "{a} == {b}",
    "less": "{a} < {b}",
    "less_equal": "{a} <= {b}",
    "not": "!{a}",
    "and": "{a} && {b}",
    "or": "{a} || {b}",
    "xor": "!{a} != !{b}",
    "where": "{a} ? {b} : {c}",
}
_SCALAR_FLOATS = {**_SCALAR_ANY_TYPE, "mod": "WITH_SIGN_OF(fmod({a}, {b}), {b})"}
_SCALAR_INTEGERS = {
    **_SCALAR_ANY_TYPE,
    "sign": "({a} > 0) - ({a} < 0)",
    "div": "{b} == 0 ? 0 : IS_MINUS_ONE({b}) ? -{a} : {a} / {b}",
    "fmod": "REMAINDER({a}, {b})",
    "mod": "WITH_SIGN_OF(REMAINDER({a}, {b}), {b})",
    "shift_left": "(ulong){b} < 8 * sizeof({a}) ? {a} << {b} : 0",
    "shift_right": "(ulong){b} < 8 * sizeof({a}) ? {a} >> {b} : -({a} < 0)",
}


def has_vector_form(op: Elementwise | Cast, dtype: np.dtype[Any]) -> bool:
    """`dtype` is that of the last operand."""
    if isinstance(op, Cast):
        return op.dtype.kind != "b"
    return op.function in (_FLOATS if dtype.kind == "f" else _INTEGERS)


def expression(op: Elementwise | Cast, operands: Sequence[str], dtype: np.dtype[Any], width: int) -> str:
    if isinstance(op, Cast):
        return conversion(operands[0], dtype, op.dtype, width)
    forms = _FLOATS | _SCALAR_FLOATS if dtype.kind == "f" else _INTEGERS | _SCALAR_INTEGERS
    names = dict(zip("abc", operands, strict=False))
    return forms[op.function].format(**names, zero=f"({c_type(dtype, width)})(0)", width=width)


def conversion(value: str, source: np.dtype[Any], target: np.dtype[Any], width: int) -> str:
    if target.kind == "b":
        return f"{value} != 0"
    if c_type(source) == c_type(target):
        return value
    if (c_type(source), c_type(target)) == ("int", "long"):
        # Mesa 22 miscompiles a plainly widened int: it is never less than a constant.
        return f"upsample({value} >> 31, as_{c_type(np.dtype(np.uint32), width)}({value}))"
    if source.kind == "f" and target.itemsize < 4:  # so that values out of range wrap on every device
        value = f"convert_{c_type(np.dtype(np.int32), width)}({value})"
    return f"convert_{c_type(target, width)}({value})"
