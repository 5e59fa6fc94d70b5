"""Where and how a graph is to run."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from headrace.errors import UsageError

OPENCL = "opencl"
MAX_BATCH = 1024
MAX_STAGES = 64
_PRECISIONS = ("auto", "fp32", "fp16")


def _backend_names(names: str | Sequence[str]) -> tuple[str, ...]:
    listed = names.split(",") if isinstance(names, str) else names
    if not isinstance(listed, Sequence) or not listed or not all(isinstance(name, str) for name in listed):
        raise UsageError(f"backends is {names!r}. Give a list of names, such as ['opencl', 'reference'].")
    return tuple(dict.fromkeys(listed))


def _count(limit: int, *, or_none: bool = False) -> Callable[[Any, Any, Any], None]:
    def check(_: object, field: "attrs.Attribute[int]", value: object) -> None:
        if value is None and or_none:
            return
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 1 <= int(value) <= limit:
            raise UsageError(f"{field.name} is {value!r}. Give a whole number from 1 to {limit}.")

    return check


def _check_precision(_: object, __: object, value: object) -> None:
    if value not in _PRECISIONS:
        raise UsageError(f"precision is {value!r}. Choose from: {', '.join(_PRECISIONS)}.")


@attrs.frozen(kw_only=True)
class ExecutionSettings:
    backends: tuple[str, ...] = attrs.field(default=(OPENCL,), converter=_backend_names)
    device: str | int | None = None
    precision: str = attrs.field(default="auto", validator=_check_precision)
    batch: int = attrs.field(default=1, validator=_count(MAX_BATCH))
    stages: int | None = attrs.field(default=1, validator=_count(MAX_STAGES, or_none=True))
    slots: int | None = None  # batches in flight; by default enough to keep every subgraph busy
    profile: bool = False
    family: str | None = None  # of kernels; by default the device's fastest
    choices: Mapping[str, str] | None = None  # kernel variants; by default the tuned ones
