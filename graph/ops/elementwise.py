"""Functions of single elements, with NumPy's broadcasting.

Activations are compositions of these; backends fuse a composition into one kernel.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from headrace.errors import ModelError
from headrace.graph.op import Op, expect
from headrace.graph.tensor import Array, Quantization, Shape, TensorType

_FLOATS, _INTEGERS, _NUMBERS, _BOOLEANS, _ANY = "f", "iu", "fiu", "b", "fiub"
_KIND_NAMES = {_FLOATS: "float", _INTEGERS: "integer", _NUMBERS: "numeric", _BOOLEANS: "boolean", _ANY: "any"}


@attrs.frozen
class Function:
    arity: int
    kinds: str  # the NumPy dtype kinds that it accepts
    evaluate: Callable[..., Any]
    gives_boolean: bool = False


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _erf(x: Array) -> Any:
    return np.frompyfunc(math.erf, 1, 1)(x)


_FLOAT_UNARY: dict[str, Callable[..., Any]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "erf": _erf,
    "gelu": lambda x: x * (1 + _erf(x * math.sqrt(0.5))) / 2,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,  # ties go to the even neighbour
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}

FUNCTIONS: dict[str, Function] = {
    **{name: Function(1, _FLOATS, evaluate) for name, evaluate in _FLOAT_UNARY.items()},
    "neg": Function(1, _NUMBERS, np.negative),
    "abs": Function(1, _NUMBERS, np.abs),
    "sign": Function(1, _NUMBERS, np.sign),
    "add": Function(2, _NUMBERS, np.add),
    "sub": Function(2, _NUMBERS, np.subtract),
    "mul": Function(2, _NUMBERS, np.multiply),
    "div": Function(2, _NUMBERS, _divide),  # integers round towards zero, and x / 0 is 0
    "mod": Function(2, _NUMBERS, np.mod),  # takes the divisor's sign
    "fmod": Function(2, _NUMBERS, np.fmod),  # takes the dividend's sign
    "max": Function(2, _NUMBERS, np.maximum),
    "min": Function(2, _NUMBERS, np.minimum),
    "pow": Function(2, _FLOATS, np.power),
    "prelu": Function(2, _NUMBERS, lambda x, slope: np.where(x < 0, x * slope, x)),
    "bitwise_not": Function(1, _INTEGERS, np.invert),
    "bitwise_and": Function(2, _INTEGERS, np.bitwise_and),
    "bitwise_or": Function(2, _INTEGERS, np.bitwise_or),
    "bitwise_xor": Function(2, _INTEGERS, np.bitwise_xor),
    "shift_left": Function(2, _INTEGERS, np.left_shift),
    "shift_right": Function(2, _INTEGERS, np.right_shift),
    "equal": Function(2, _ANY, np.equal, gives_boolean=True),
    "less": Function(2, _NUMBERS, np.less, gives_boolean=True),
    "less_equal": Function(2, _NUMBERS, np.less_equal, gives_boolean=True),
    "not": Function(1, _BOOLEANS, np.logical_not),
    "and": Function(2, _BOOLEANS, np.logical_and),
    "or": Function(2, _BOOLEANS, np.logical_or),
    "xor": Function(2, _BOOLEANS, np.logical_xor),
    "where": Function(3, _ANY, np.where),
}


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        found = " and ".join(str(list(shape)) for shape in shapes)
        raise ModelError(f"expected shapes that broadcast together, found {found}") from None


@attrs.frozen
class Elementwise(Op):
    """One of FUNCTIONS. Operands share a dtype, except for the condition of `where`."""

    function: str

    @property
    def kind(self) -> str:
        return self.function.title().replace("_", "")

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        expect(self.function in FUNCTIONS, "a known function", repr(self.function))
        function = FUNCTIONS[self.function]
        expect(len(inputs) == function.arity, f"{function.arity} inputs", len(inputs))
        operands = inputs
        if self.function == "where":
            expect(inputs[0].dtype.kind == "b", "a boolean condition", inputs[0])
            operands = inputs[1:]
        dtype = operands[0].dtype
        expect(all(operand.dtype == dtype for operand in operands), "inputs of one dtype", operands)
        expect(dtype.kind in function.kinds, f"{_KIND_NAMES[function.kinds]} inputs", operands)
        shape = broadcast_shape([each.shape for each in inputs])
        return [TensorType(shape, np.bool_ if function.gives_boolean else dtype)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return [FUNCTIONS[self.function].evaluate(*inputs)]


@attrs.frozen
class Cast(Op):
    """Converts values as C does. `quantization` only labels the result; it scales nothing."""

    dtype: np.dtype[Any]
    quantization: Quantization | None = None

    def infer(self, inputs: Sequence[TensorType]) -> Sequence[TensorType]:
        return [TensorType(inputs[0].shape, self.dtype, self.quantization)]

    def evaluate(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return [inputs[0].astype(self.dtype)]
