"""Turns arrays and users' values into what strict JSON can hold."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np


def plain(value: Any) -> Any:
    """`value` as dicts, lists, text and finite numbers. NaN and infinities become "nan", "inf", "-inf"."""
    if isinstance(value, np.ndarray | np.generic):
        holds_plain_numbers = value.dtype.kind in "biuf" and np.isfinite(value).all()
        return value.tolist() if holds_plain_numbers else plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in value]
    if attrs.has(type(value)):
        return plain(attrs.asdict(value, recurse=False))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return plain(dataclasses.asdict(value))
    return str(value)
