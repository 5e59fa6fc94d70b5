"""Stores weights as halves, with as little harm as can be."""

import numpy as np

from headrace.gpu.compiler.views import View
from headrace.graph.tensor import Array

_MOST_BALANCED = 2**18  # weights in a layer; balancing sorts them, and small layers gain the most


def fits_half(weights: View) -> bool:
    """Whether rounding to halves costs no more than usual. Some weights are too large or too small."""
    constant = weights.storage.constant
    if constant is None or not constant.size:
        return True
    largest = max(float(constant.max()), -float(constant.min()))
    return largest == 0 or 2**-12 <= largest <= 2**15


def as_halves(weights: View, inner_rank: int) -> View:
    """Constant weights, whose last `inner_rank` axes belong to one feature."""
    value = weights.value()
    assert value is not None
    value = value[tuple(slice(None if stride else 1) for stride in weights.strides[:-inner_rank])]
    rows = value.reshape(-1, np.prod(value.shape[-inner_rank:]))
    halves = balanced(rows) if rows.size <= _MOST_BALANCED else rows.astype(np.float16)
    return View.of_constant(halves.reshape(value.shape)).broadcast(weights.shape)


def balanced(rows: Array) -> Array:
    """Each element as one of the two halves around it, chosen so that each row keeps its sum.

    Pixels and rectified features share a large mean, which would multiply the sum of the rounding errors.
    """
    nearest = rows.astype(np.float16)
    errors = rows - nearest
    other = np.nextafter(nearest, np.copysign(np.inf, errors).astype(np.float16))
    steps, missing = np.abs(other.astype(np.float32) - nearest), errors.sum(1, keepdims=True)
    helps = (errors * np.sign(missing) > 0) & (steps < 2 * np.abs(missing))
    closest_calls = np.argsort(-np.abs(errors) / steps, 1)
    gains = np.take_along_axis(steps * helps, closest_calls, 1)
    is_needed = np.empty_like(helps)
    np.put_along_axis(is_needed, closest_calls, gains.cumsum(1) - gains / 2 < np.abs(missing), 1)
    return np.where(helps & is_needed, other, nearest)
