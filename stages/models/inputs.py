"""Constants for the inputs that a model takes beside its picture."""

from collections.abc import Callable, Mapping

import attrs
import numpy as np
from numpy.typing import ArrayLike

from headrace.errors import UsageError
from headrace.graph.tensor import Array, Shape, TensorType
from headrace.stages.pictures.feed import picture_axes

# From the picture's width and height. Each says that the picture is the whole, unscaled original, so that
# boxes come in the input's pixels, like any other detector's.
_SIZE_INPUTS: dict[str, Callable[[int, int], ArrayLike]] = {
    "orig_target_sizes": lambda width, height: (width, height),
    "im_shape": lambda width, height: (height, width),
    "scale_factor": lambda width, height: 1,
    "pixel_mask": lambda width, height: 1,
}


def _arrays(given: Mapping[str, ArrayLike] | None) -> dict[str, Array]:
    if not isinstance(given, Mapping | None):
        raise UsageError(f"inputs cannot be a {type(given).__name__}. Give a dict of arrays by input name.")
    arrays = {}
    for name, value in (given or {}).items():
        try:
            arrays[name] = np.array(value)
        except ValueError:
            arrays[name] = np.array(None)
        if arrays[name].dtype.kind not in "biuf":
            raise UsageError(
                f"inputs gives {name!r} something other than numbers. Give a number or an array."
            )
    return arrays


@attrs.frozen
class SideInputs:
    """The user's constants, and those that follow from the picture's size."""

    given: Mapping[str, Array] = attrs.field(converter=_arrays, default=None)

    def shape(self, name: str, declared: tuple[int | None, ...], size: tuple[int, int]) -> Shape | None:
        """The shape of such an input where the model leaves it open. None for any other input."""
        if name in self.given:
            sides = self.given[name].shape
        elif name in _SIZE_INPUTS:
            sides = size[::-1] if name == "pixel_mask" else (2,)
        else:
            return None
        sides = ((1,) * len(declared) + sides)[-len(declared) :]
        return tuple(side if fixed is None else fixed for side, fixed in zip(sides, declared, strict=True))

    def constants(self, types: Mapping[str, TensorType], *, may_change_sizes: bool) -> dict[str, Array]:
        if unknown := [name for name in self.given if name not in types]:
            raise UsageError(
                f"inputs names {unknown[0]!r}, which is not an input. The model has {list(types)}."
            )
        constants = {name: self._checked(name, types[name]) for name in self.given}
        others = [types[name].shape for name in types.keys() - constants.keys() - _SIZE_INPUTS.keys()]
        if constants and not others:
            raise UsageError("inputs leaves no input for the picture. Give only the model's other inputs.")
        if len(others) != 1 or (axes := picture_axes(others[0])) is None:
            return constants
        for name in _SIZE_INPUTS.keys() & types.keys():
            value = np.array(_SIZE_INPUTS[name](others[0][axes[2]], others[0][axes[1]]))
            if (filled := _fitted(value, types[name])) is None:
                continue  # it only shares the name
            is_changed = not np.array_equal(constants.setdefault(name, filled), filled)
            if is_changed and not may_change_sizes and name != "pixel_mask":
                raise UsageError(
                    f"inputs gives {name!r} a value other than {value.tolist()}, which would misplace the "
                    "boxes. Leave it out: Headrace fills it in, and maps boxes to each frame itself."
                )
        return constants

    def _checked(self, name: str, type: TensorType) -> Array:
        value = self.given[name]
        if (fitted := _fitted(value, type)) is None:
            raise UsageError(
                f"The input {name!r} is {type}, and cannot take {value.dtype.name}{list(value.shape)}. "
                "Give an array of that type and shape."
            )
        return fitted


def _fitted(value: Array, type: TensorType) -> Array | None:
    """One number fills the input. Otherwise only axes of size 1 may be missing or extra."""
    with np.errstate(all="ignore"):
        converted = value.astype(type.dtype)
    is_exact = type.dtype.kind == "f" or np.array_equal(converted, value)
    if is_exact and value.ndim == 0:
        return np.full(type.shape, converted)
    if is_exact and value.squeeze().shape == tuple(side for side in type.shape if side != 1):
        return converted.reshape(type.shape)
    return None
