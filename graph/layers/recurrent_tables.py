"""The 8-bit LSTM's sigmoid and tanh as tables, rounded at each step as gemmlowp's 16-bit functions are.

The true functions differ in the last bits. A cell state sums those differences from frame to frame, so only
the same rounding keeps to TFLite's results. "Qn" is an int16 with n bits before the point.
"""

import functools
import math

import numpy as np

from headrace.graph.tensor import Array

_ONE = 2**15 - 1  # the largest Q0
_EVERY_INT16 = np.arange(-(2**15), 2**15)


@functools.cache
def sigmoid_table() -> Array:
    """The Q0 sigmoid of each Q3, from the lowest up."""
    upper = _saturated(2 * _two_over_one_plus(_exp_of_negative(abs(_EVERY_INT16), 3)))
    return np.select([_EVERY_INT16 > 0, _EVERY_INT16 < 0], [upper, _ONE - upper], 2**14).astype(np.int16)


@functools.cache
def tanh_table() -> Array:
    """The Q0 tanh of each Q3, from the lowest up."""
    # Reading a Q3 as a Q4 doubles it.
    upper = _saturated(4 * (_two_over_one_plus(_exp_of_negative(abs(_EVERY_INT16), 4)) - 2**13))
    return np.asarray(np.sign(_EVERY_INT16) * upper, np.int16)


def _exp_of_negative(magnitude: Array, whole_bits: int) -> Array:
    """Q0: a series for the last quarter, times one factor for each higher bit."""
    quarter = 2 ** (13 - whole_bits)
    last = -magnitude % quarter - quarter
    x = (last << whole_bits) + 2**12  # the series is centred on -1/8
    square = _times(x, x)
    tail = _times(_shifted(_times(square, square), 2) + _times(square, x), _fixed(1 / 3))
    centre = _fixed(math.exp(-1 / 8))
    result = _saturated(centre + _times(centre, x + _shifted(tail + square, 1)))
    for bit in range(whole_bits + 2):
        factor = _fixed(math.exp(-(2**bit) / 4))
        result = np.where((last + magnitude) & (quarter << bit), _times(result, factor), result)
    return result


def _two_over_one_plus(x: Array) -> Array:
    """A Q2 from a Q0, by three steps of Newton's method."""
    half = _shifted(x + _ONE, 1)
    guess = _fixed(48 / 17 / 4) + _times(half, _fixed(-32 / 17 / 4))
    for _ in range(3):
        guess = guess + _saturated(4 * _times(guess, 2**13 - _times(half, guess)))
    return guess


def _fixed(value: float) -> Array:
    return np.array(round(value * 2**15))


def _times(a: Array, b: Array) -> Array:
    return _saturated((a * b + 2**14) >> 15)


def _shifted(x: Array, bits: int) -> Array:
    return np.asarray((x + 2 ** (bits - 1) - (x < 0)) >> bits)


def _saturated(x: Array) -> Array:
    return np.asarray(x.clip(-(2**15), _ONE))
