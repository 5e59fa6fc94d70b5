"""Fixes the sizes that a model file leaves open."""

import operator
from collections.abc import Callable, Mapping, Sequence

from headrace.errors import ModelError, UsageError
from headrace.graph.tensor import Array, Shape, TensorType

Declared = tuple[int | None, ...]
InputShapes = Mapping[str, Sequence[int]] | Callable[[str, Declared], Sequence[int]]
Constants = Callable[[Mapping[str, TensorType]], Mapping[str, Array]]


def fix_input_shapes(declared: Mapping[str, Declared | None], chosen: InputShapes | None) -> dict[str, Shape]:
    """Each input's shape. None stands for an open size, or in place of a shape for an open rank.

    An open leading size is 1 unless chosen. A function is asked only about inputs that have an open size.
    """
    if isinstance(chosen, Mapping) and (unknown := [name for name in chosen if name not in declared]):
        raise UsageError(
            f"input_shapes names {unknown[0]!r}, which is not an input. Use one of {list(declared)}."
        )
    return {name: _fix(name, shape, chosen) for name, shape in declared.items()}


def _fix(name: str, declared: Declared | None, chosen: InputShapes | None) -> Shape:
    if isinstance(chosen, Mapping) and name in chosen:
        return _checked(name, declared, chosen[name])
    if declared is None:
        raise ModelError(f"Input {name!r} has no declared shape. Pass input_shapes={{{name!r}: (...)}}.")
    if callable(chosen) and None in declared:
        return _checked(name, declared, chosen(name, declared))
    if None in declared[1:]:
        example = _written((1 if declared[0] is None else declared[0], *declared[1:]))
        raise ModelError(
            f"Input {name!r} has the dynamic shape {_written(declared)}. "
            f"Fix it with input_shapes={{{name!r}: {example}}}, with a size for each ?."
        )
    return tuple(1 if size is None else size for size in declared)


def _checked(name: str, declared: Declared | None, sizes: object) -> Shape:
    try:
        shape = tuple(map(operator.index, sizes))  # type: ignore[call-overload]
    except TypeError:
        raise UsageError(f"The shape of input {name!r} is {sizes!r}. Give a sequence of integers.") from None
    declared = (None,) * len(shape) if declared is None else declared
    if len(shape) != len(declared) or any(
        size < 1 if fixed is None else size != fixed for size, fixed in zip(shape, declared, strict=True)
    ):
        raise UsageError(
            f"Input {name!r} cannot have the shape {_written(shape)}: "
            f"the model declares {_written(declared)}. "
            "Choose a positive size for each ?, or export the model at the size that you need."
        )
    return shape


def _written(shape: Declared) -> str:
    return f"({', '.join('?' if size is None else str(size) for size in shape)})"
