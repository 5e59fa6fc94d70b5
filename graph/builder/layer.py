"""What every builder call shares: its options, and the way tensors enter and leave it."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import DTypeLike

from headrace.graph.builder.accessors import Accessor, Constants
from headrace.graph.layers import activations, rearrange
from headrace.graph.layers.quantization import dequantize, quantize
from headrace.graph.op import expect
from headrace.graph.tensor import Quantization, Shape, Tensor
from headrace.graph.writer import MAX_ELEMENTS, GraphWriter

Layout = Literal["NCHW", "NHWC"]
Activation = str | tuple[str, *tuple[float, ...]]
"""A function's name, or its name and parameters."""


class Options(TypedDict, total=False):
    """The keywords that every layer takes."""

    name: str  # of the layer and its output; its constants are "NAME.weight" and so on
    backend: str | None  # pins the layer's nodes to that backend
    layout: Layout  # instead of the builder's
    activation: Activation | None  # applied before any quantisation of the output
    quantization: Quantization | None  # of the output; by default that of the first quantised input
    dtype: DTypeLike  # the integers that hold a quantised output
    shape: Sequence[int]  # the output shape that the caller expects


def _plain(function: str) -> Callable[[GraphWriter, Tensor], Tensor]:
    return lambda writer, x: writer.map(function, x)


# Each with the defaults of its parameters, which are Arm's a and b.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "identity": (activations.linear, ()),
    "linear": (activations.linear, (1, 0)),
    "sigmoid": (_plain("sigmoid"), ()),
    "tanh": (activations.scaled_tanh, (1, 1)),
    "relu": (activations.relu, ()),
    "relu6": (lambda writer, x: activations.clip(writer, x, 0, 6), ()),
    "bounded_relu": (lambda writer, x, high, low: activations.clip(writer, x, low, high), (6, 0)),
    "leaky_relu": (activations.leaky_relu, (0.01,)),
    "softplus": (_plain("softplus"), ()),
    "elu": (activations.elu, (1,)),
    "abs": (_plain("abs"), ()),
    "square": (activations.square, ()),
    "sqrt": (_plain("sqrt"), ()),
    "hard_swish": (activations.hard_swish, ()),
    "swish": (activations.swish, (1,)),
    "gelu": (activations.gelu, ()),
}


def activate(writer: GraphWriter, x: Tensor, activation: Activation) -> Tensor:
    name, *given = activation if isinstance(activation, tuple | list) and activation else (activation,)
    expect(
        isinstance(name, str) and name in _ACTIVATIONS,
        f"one of the activations {', '.join(_ACTIVATIONS)}",
        repr(name),
    )
    function, defaults = _ACTIVATIONS[str(name)]
    expect(len(given) <= len(defaults), f"at most {len(defaults)} parameters for {name}", given)
    finite = all(isinstance(value, numbers.Real) and math.isfinite(value) for value in given)
    expect(finite, f"finite parameters for {name}", given)
    whole = all(float(value).is_integer() for value in given)
    fits = x.dtype.kind == "f" or (whole and name not in ("leaky_relu", "hard_swish"))
    expect(fits, f"floats or quantised values for {name}", x.type)
    return function(writer, x, *given, *defaults[len(given) :])


def is_quantized(tensor: Tensor) -> bool:
    return tensor.dtype.kind != "f" and tensor.type.quantization is not None


def pair(value: int | Sequence[int], what: str) -> Shape:
    """A height and a width, from either both or one number for both."""
    values = np.ravel(value)
    expect(len(values) in (1, 2), f"{what} as one integer, or as (height, width)", repr(value))
    return tuple(np.resize(values, 2).tolist())


def margins(value: int | Sequence[int], what: str) -> tuple[Shape, Shape]:
    """(top, left) and (bottom, right)."""
    values = np.ravel(value)
    valid = len(values) in (1, 2, 4)
    expect(valid, f"{what} as one integer, (vertical, horizontal) or (top, left, bottom, right)", repr(value))
    top, left, bottom, right = np.resize(values, 4).tolist()
    return (top, left), (bottom, right)


class Layer:
    """One builder call. Between `real` and `output`, tensors hold real values, and maps are NCHW."""

    def __init__(self, writer: GraphWriter, constants: Constants, name: str, options: Options) -> None:
        self.writer, self.name = writer, name
        self.channels_last = options["layout"] == "NHWC"
        self.quantized_input: Tensor | None = None
        self.outputs: list[Tensor] = []
        self._constants, self._options = constants, options
        self._is_planar = False

    @property
    def channel_axis(self) -> int:
        return -1 if self.channels_last else 1

    def channels(self, x: Tensor) -> tuple[int]:
        """The shape of a constant with one value per channel of x, which is in the layer's layout."""
        expect(x.rank >= 2, "an input with batch and channel axes", x.type)
        return (x.shape[self.channel_axis],)

    def real(self, x: Tensor) -> Tensor:
        """An input's real values."""
        if is_quantized(x):
            self.quantized_input = self.quantized_input or x
        return dequantize(self.writer, x)

    def planar(self, x: Tensor) -> Tensor:
        """An input map's real values as NCHW. The output goes back to the layer's layout."""
        self._is_planar = True
        return self.channels_first(self.real(x))

    def channels_first(self, x: Tensor) -> Tensor:
        expect(x.rank == 4, f"a map with the four axes {self._options['layout']}", x.type)
        return rearrange.channels_first(self.writer, x) if self.channels_last else x

    def constant(self, suffix: str, accessor: Accessor, shape: Shape | None) -> Tensor:
        """One of the layer's constants as it is stored, or the tensor given in its place."""
        name = f"{self.name}.{suffix}" if suffix else self.name
        if isinstance(accessor, Tensor):
            expect(shape in (None, accessor.shape), f"{name!r} of shape {list(shape or ())}", accessor.type)
            return accessor
        small = math.prod(shape or ()) <= MAX_ELEMENTS and min(shape or (), default=0) >= 0
        expect(small, f"{name!r} with from 0 to {MAX_ELEMENTS} elements", list(shape or ()))
        return self.writer.constant(self._constants.read(name, accessor, shape), name=name)

    def parameter(self, suffix: str, accessor: Accessor, shape: Shape | None, like: Tensor) -> Tensor:
        """The real values of one of the layer's constants, in the dtype of `like`."""
        expect(like.dtype.kind == "f", "floats or quantised values", like.type)
        return self.writer.cast(dequantize(self.writer, self.constant(suffix, accessor, shape)), like.dtype)

    def optional(self, suffix: str, accessor: Accessor | bool, shape: Shape, like: Tensor) -> Tensor | None:
        """The same for a constant that False leaves out, and True looks up under its own name."""
        if accessor is False or accessor is None:
            return None
        return self.parameter(suffix, None if accessor is True else accessor, shape, like)

    def output(self, y: Tensor, *, quantized: bool = True, within: tuple[int, int] | None = None) -> Tensor:
        """The layer's result, with the options applied.

        Unless `quantized` is false, a quantised input gives a quantised output. A function whose values lie
        `within` a range has the quantisation that spans that range.
        """
        if self._is_planar and self.channels_last:
            y = rearrange.channels_last(self.writer, y)
        if activation := self._options.get("activation"):
            y = activate(self.writer, y, activation)
        y = self._quantized(y, self.quantized_input if quantized else None, within)
        declared = list(self._options.get("shape", y.shape))
        expect(declared == list(y.shape), f"the declared output shape {declared}", list(y.shape))
        return self.extra_output(y)

    def extra_output(self, y: Tensor) -> Tensor:
        """A further result, which the options leave alone."""
        self.outputs.append(y)
        return y

    def _quantized(self, y: Tensor, source: Tensor | None, within: tuple[int, int] | None) -> Tensor:
        quantization, dtype = self._options.get("quantization"), self._options.get("dtype")
        if source is not None and source.dtype.itemsize <= 2:
            inherited = source.type.quantization
            if quantization is None and inherited is not None and inherited.axis is None:
                quantization = (
                    inherited if within is None else _spanning(within, np.dtype(dtype or source.dtype))
                )
            if quantization is not None and dtype is None:
                dtype = source.dtype
        if quantization is None:
            expect(dtype is None, "a quantization to go with dtype (cast() converts plain values)", "none")
            return y
        expect(dtype is not None, "a dtype, such as uint8 or int8, for the quantised output", "none")
        return quantize(self.writer, y, quantization, np.dtype(dtype))


def _spanning(bounds: tuple[int, int], dtype: np.dtype[Any]) -> Quantization:
    if dtype == np.int16:  # symmetric by convention
        return Quantization(2**-15)
    low, high = bounds
    scale = (high - low) / 2 ** (8 * dtype.itemsize)
    return Quantization(scale, np.iinfo(dtype).min - round(low / scale))
