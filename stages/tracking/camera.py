"""Follows a moving camera from the boxes alone: what all of a frame's objects do at once, the camera did.

The tracks' own speeds carry a steady pan. This finds the jolts.
"""

import numpy as np

from headrace.stages.pictures.overlap import Floats
from headrace.stages.tracking.tracks import size_of, surprise

_WITNESSES, _CHOICES = 12, 4  # how many tracks are asked, and how many boxes each may have become
_SUPPORT = 5.0  # the most nats that one track gives for a shift
_JOLT = 3.0  # the nats against any shift at all
_JOLT_VARIANCE = 0.3  # of a camera that had been steady, in the size of its objects
_MEMORY = 0.8  # the share of the shake that is left after a frame


def jolt(expected: Floats, sharpness: Floats, boxes: Floats, shake: float) -> tuple[Floats | None, float]:
    """The shift in pixels that lays one stream's tracks on its boxes, or None. Also the new `shake`."""
    expected, sharpness = expected[:, :_WITNESSES], sharpness[:, :_WITNESSES, None]
    misses, area = boxes[:, None] - expected[..., None], float(np.square(size_of(expected)).mean())
    misfit = surprise(misses[2:], sharpness[2:])
    rarity = surprise(misses[:2], np.array(0.2 / ((shake + _JOLT_VARIANCE) * area)))
    rows = np.arange(len(misfit))[:, None]
    columns = (misfit + rarity).argsort(1, kind="stable")[:, :_CHOICES]
    moves = misses[:2, rows, columns]
    shifts = np.concatenate([[[0], [0]], moves.reshape(2, -1)], 1)  # each possible move is one to try
    left = surprise(moves[..., None] - shifts[:, None, None], sharpness[:2, ..., None])
    fits = np.maximum(_SUPPORT - misfit[rows, columns, None] / 2 - left, 0)
    support = fits.max(1).sum(0)
    support[1:] -= _JOLT + rarity[rows, columns].ravel()
    if not (best := support.argmax()):
        return None, _MEMORY * shake
    shift = (moves * fits[..., best]).sum((1, 2)) / fits[..., best].sum()
    return shift, _MEMORY * shake + (1 - _MEMORY) * float(shift @ shift) / area
