"""Checks the arguments of builder calls against their annotations, so that layers need check only values."""

import functools
import inspect
import math
import numbers
import reprlib
import types
import typing
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Annotated, Any, Literal, Union

import numpy as np
from numpy.typing import DTypeLike

from headrace.errors import ModelError
from headrace.graph.op import expect
from headrace.graph.tensor import Quantization, Tensor
from headrace.graph.writer import MAX_ELEMENTS

Epsilon = Annotated[float, "not negative"]
Bound = Annotated[float, "may be infinite"]

_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def _is_dtype(value: Any) -> bool:
    try:
        return value is not None and np.dtype(value).kind in "biuf"
    except (TypeError, ValueError):
        return False


_KINDS: dict[Any, tuple[str, Callable[[Any], bool]]] = {
    int: (
        "a 32-bit integer",
        lambda value: isinstance(value, int) and not isinstance(value, bool) and abs(value) <= MAX_ELEMENTS,
    ),
    float: (
        "a finite number",
        lambda value: isinstance(value, numbers.Real) and math.fabs(value) <= _LARGEST_FLOAT,
    ),
    Bound: ("a number", lambda value: isinstance(value, numbers.Real) and not math.isnan(value)),
    Epsilon: (
        "a finite number of 0 or more",
        lambda value: isinstance(value, numbers.Real) and 0 <= float(value) <= _LARGEST_FLOAT,
    ),
    bool: ("True or False", lambda value: isinstance(value, int) and value in (0, 1)),
    str: ("text", lambda value: isinstance(value, str)),
    type(None): ("None", lambda value: value is None),
    Tensor: ("a tensor from input(), constant() or a layer", lambda value: isinstance(value, Tensor)),
    Quantization: ("a Quantization", lambda value: isinstance(value, Quantization)),
    DTypeLike: ("a NumPy dtype of numbers", _is_dtype),
}


def check_arguments(function: Callable[..., Any], call: inspect.BoundArguments) -> None:
    """Raises ModelError for an argument of the wrong kind. NumPy's numbers and arrays become Python's."""
    hints = _hints(function)
    for name, value in call.arguments.items():
        kind = call.signature.parameters[name].kind if name in hints else None
        if kind is inspect.Parameter.VAR_KEYWORD:
            known = _hints(typing.get_args(hints[name])[0])
            expect(
                value.keys() <= known.keys(),
                "keywords that this layer has",
                ", ".join(sorted(value.keys() - known.keys())),
            )
            call.arguments[name] = {key: _one(key, each, known[key]) for key, each in value.items()}
        elif kind is inspect.Parameter.VAR_POSITIONAL:
            call.arguments[name] = tuple(_one(name, each, hints[name]) for each in value)
        elif kind is not None:
            call.arguments[name] = _one(name, value, hints[name])


@functools.cache
def _hints(annotated: Any) -> dict[str, Any]:
    return typing.get_type_hints(annotated, include_extras=True)


def _one(name: str, value: Any, hint: Any) -> Any:
    rule = _rule(hint)
    if rule is None:  # accessors and operands are checked when they are read
        return value
    description, accepts = rule
    plain = _plain(value)
    if not accepts(plain):
        found = value.type if isinstance(value, Tensor) else reprlib.repr(value)
        raise ModelError(f"expected {name} as {description}, found {found}")
    return plain


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    return value


def _rule(hint: Any) -> tuple[str, Callable[[Any], bool]] | None:
    """How to describe and to recognise the values of a type, if it is made of the known kinds."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if hint == DTypeLike | None:
        return _either([_KINDS[DTypeLike], _KINDS[type(None)]])
    if isinstance(hint, Hashable) and hint in _KINDS:  # a Callable's parameters are a list
        return _KINDS[hint]
    if origin is Literal:
        return f"one of {', '.join(parts)}", lambda value: isinstance(value, str) and value in parts
    if origin is Mapping:
        return (
            "a mapping by name",
            lambda value: isinstance(value, Mapping) and all(isinstance(key, str) for key in value),
        )
    rules = [rule for rule in map(_rule, parts) if rule is not None]
    if not parts or len(rules) < len(parts):
        return None
    if origin in (Union, types.UnionType):
        return _either(rules)
    description, accepts = rules[0]
    if origin is Sequence:
        return (
            f"a list of which each is {description}",
            lambda value: isinstance(value, list | tuple) and all(map(accepts, value)),
        )
    if origin is tuple and len(parts) == 2:
        return (
            f"a pair of which each is {description}",
            lambda value: isinstance(value, list | tuple) and len(value) == 2 and all(map(accepts, value)),
        )
    return None


def _either(rules: Sequence[tuple[str, Callable[[Any], bool]]]) -> tuple[str, Callable[[Any], bool]]:
    return " or ".join(text for text, _ in rules), lambda value: any(accepts(value) for _, accepts in rules)
