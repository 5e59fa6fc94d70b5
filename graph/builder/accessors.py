"""Where the values of a layer's constants come from."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
from numpy.typing import ArrayLike

from headrace.errors import ModelError
from headrace.graph.op import expect
from headrace.graph.tensor import Array, Shape, Tensor

Fill = Callable[[str, Shape], ArrayLike]
"""Gives the values of the constant with that name and shape."""

Weights = Mapping[str, ArrayLike] | str | os.PathLike[str] | Fill
"""A graph's constants by name: a mapping, a safetensors file, a folder of .npy files, or a function."""

Accessor = Tensor | ArrayLike | str | os.PathLike[str] | Fill | None
"""One constant: values, a .npy file, a function, or a name among the weights. None is its own name."""


class Constants:
    """Reads constants, and checks them against the shape that their layer derived."""

    def __init__(self, weights: Weights | None) -> None:
        self._look_up = _open(weights)

    def read(
        self, name: str, accessor: ArrayLike | os.PathLike[str] | Fill | None, shape: Shape | None
    ) -> Array:
        """The values. A single number fills `shape`; without a shape, any will do."""
        if callable(accessor):
            values = _call(accessor, name, shape)
        elif isinstance(accessor, os.PathLike) or (isinstance(accessor, str) and accessor.endswith(".npy")):
            values = _read_npy(Path(accessor))
        elif accessor is None or isinstance(accessor, str):
            values = self._look_up(accessor or name, shape)
        else:
            values = accessor
        try:
            array = np.array(values)  # a copy: the caller may go on to reuse its own
        except ValueError:
            raise ModelError(f"expected an array for {name!r}, found rows of unequal length") from None
        if array.dtype == ml_dtypes.bfloat16:
            array = array.astype(np.float32)
        expect(array.dtype.kind in "biuf", f"numbers for {name!r}", type(values).__name__)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        if shape is not None and array.ndim == 0:
            return np.full(shape, array)
        expect(shape in (None, array.shape), f"{name!r} of shape {list(shape or ())}", list(array.shape))
        return array


def _call(fill: Fill, name: str, shape: Shape | None) -> ArrayLike:
    if shape is None:
        raise ModelError(f"expected a shape to give the function that fills {name!r}, found none")
    return fill(name, shape)


def _open(weights: Weights | None) -> Callable[[str, Shape | None], Any]:
    if callable(weights):
        return lambda name, shape: _call(weights, name, shape)
    if isinstance(weights, str | os.PathLike):
        path = Path(weights)
        if path.is_dir():
            return lambda name, _: _read_npy(path / f"{name}.npy")
        return _open_safetensors(path)
    if not isinstance(weights, Mapping | None):
        raise ModelError(
            "GraphBuilder takes weights as a mapping, a safetensors file, a folder of .npy files "
            f"or a function, and found {type(weights).__name__}."
        )

    def look_up(name: str, _: Shape | None) -> ArrayLike:
        if weights is None or name not in weights:
            raise ModelError(
                f"expected values for {name!r}, found none. Pass them to the layer or to GraphBuilder"
            )
        return weights[name]

    return look_up


def _open_safetensors(path: Path) -> Callable[[str, Shape | None], Array]:
    try:
        file: Any = safetensors.safe_open(path, "numpy")
    except (OSError, safetensors.SafetensorError) as error:
        raise ModelError(
            f"Cannot read weights from {str(path)!r}: {error}. "
            "Give a whole safetensors file, or a folder of .npy files. Delete a damaged download."
        ) from None
    names = set(file.keys())

    def look_up(name: str, _: Shape | None) -> Array:
        expect(name in names, f"a tensor {name!r} in {str(path)!r}", "none of that name")
        dtype = file.get_slice(name).get_dtype()
        if dtype.startswith(("F8", "F6", "F4")):
            raise ModelError(
                f"expected {name!r} in a dtype that NumPy has, found {dtype}. Save it as float32"
            )
        return np.asarray(file.get_tensor(name))

    return look_up


def _read_npy(path: Path) -> Array:
    try:
        # Mapping the file checks the header's shape against the file's size before anything is allocated.
        return np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        raise ModelError(f"expected a .npy file of numbers at {str(path)!r}, found: {error}") from None
