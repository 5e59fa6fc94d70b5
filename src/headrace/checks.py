"""Checks of the arguments that users pass. Each refusal says what the argument must be."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

from headrace.errors import UsageError


def refusal(name: str, value: object, wanted: str) -> UsageError:
    return UsageError(f"{name} must be {wanted}, not {value!r}.")


def is_number(value: Any, low: float, high: float, *, whole: bool = False) -> bool:
    """NumPy's numbers count. True, False and NaN do not."""
    is_of_kind: bool = isinstance(value, numbers.Integral if whole else numbers.Real)
    return is_of_kind and not isinstance(value, bool) and bool(low <= value <= high)


def check_number(
    name: str,
    value: object,
    *,
    whole: bool = False,
    zero: bool = False,
    most: float | None = None,
    unit: str = "",
) -> None:
    """Demand a number above 0, or with `zero` from 0 up. It must be finite unless `most` is infinity."""
    is_in_range = is_number(value, 0, math.inf if most is None else most, whole=whole) and (zero or value)
    if is_in_range and (most is not None or value != math.inf):
        return
    if most is None or most == math.inf:
        bounds = "from 0 up" if zero else "above 0"
    else:
        bounds = f"from {0 if zero else 1} to {most}" if zero or whole else f"above 0 and at most {most}"
    kind = ("a whole number" if whole else "a number") + (f" of {unit}" if unit else "")
    raise refusal(name, value, f"{kind} {bounds}")


def check_fraction(name: str, value: object) -> None:
    check_number(name, value, zero=True, most=1)


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise refusal(name, value, "one of " + ", ".join(map(repr, choices)))
