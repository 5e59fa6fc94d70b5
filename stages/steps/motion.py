"""Whether a view has changed since the model last looked at it, judged from the mean colours of its cells."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import NDArray

from headrace.stages.pictures.overlap import Flags
from headrace.stages.sources.views import Motion

Cells = NDArray[np.float32]  # [views, channels, rows, columns], in levels from 0 to 255

_PLANE = (-2, -1)
# Between two looks, light may change so much. More than that, the model should see.
_LEAST_GAIN, _MOST_GAIN, _MOST_SHIFT = 0.8, 1.25, 20.0
_FLAT = 25.0  # a variance below which a picture says little about the gain
_QUARTILES_OF_NOISE = 5.2  # six standard deviations, in upper quartiles of the absolute difference
_MOST_NOISE = 24.0  # or a camera's pan would pass for noise
# A small place that keeps changing, as a clock does, is passed over once it has done so for a while.
_RESTLESS_SECONDS, _LONGEST_PAUSE, _MOST_RESTLESS = 2.0, 2.0, 0.05
_ROUNDING = 1e-6  # of presentation times


class MotionJudge:
    """For one stream. It goes by the pictures and their times alone, so batching changes nothing."""

    def __init__(self, settings: Motion) -> None:
        self._settings, self._time = settings, 0.0
        self._scene: Hashable = None

    def forget(self) -> None:
        """The next frame counts as new."""
        self._scene = None

    def changed(self, cells: Cells, time: float, scene: Hashable) -> Flags:
        """For each view, whether the model must look. With another `scene`, nothing is compared."""
        means = cells.mean(_PLANE, keepdims=True)
        contrasts = cells - means
        if scene != self._scene or time < self._time:
            self._scene, self._means, self._contrasts = scene, means, contrasts
            self._restless_since, self._last_change = np.full((2, *cells[:, 0].shape), -np.inf)
            self._time = self._last_full_look = time
            return np.ones(len(cells), bool)
        moved = self._differing(means, contrasts)
        if moved.any():
            moved &= ~self._restless(moved, time)
        is_due = time - self._last_full_look >= self._settings.refresh - _ROUNDING
        looks = np.asarray(moved.any(_PLANE) | is_due)
        self._means[looks], self._contrasts[looks], self._time = means[looks], contrasts[looks], time
        if looks.all():
            self._last_full_look = time
        return looks

    def _differing(self, means: Cells, contrasts: Cells) -> Flags:
        """The cells that differ from the last look by more than light and noise explain."""
        before, area = self._contrasts, contrasts[0, 0].size
        products = [np.einsum("vcyx,vcyx->vc", each, before) / area + _FLAT for each in (contrasts, before)]
        gain = (products[0] / products[1]).clip(_LEAST_GAIN, _MOST_GAIN)[..., None, None]
        shift = means - self._means
        differences = np.abs(contrasts - gain * before + (shift - shift.clip(-_MOST_SHIFT, _MOST_SHIFT)))
        samples = differences[..., ::3, ::3].reshape(*gain.shape[:-1], -1)
        rank = samples.shape[-1] * 3 // 4
        noise = _QUARTILES_OF_NOISE * np.partition(samples, rank)[..., rank, None]
        differing: Flags = (differences > noise.clip(max=_MOST_NOISE).clip(self._settings.threshold)).any(1)
        return differing

    def _restless(self, moved: Flags, time: float) -> Flags:
        near = _widened(moved)
        is_astir = time - self._last_change <= _LONGEST_PAUSE
        self._restless_since[near & ~is_astir] = self._last_change[near] = time
        restless: Flags = (is_astir | near) & (time - self._restless_since >= _RESTLESS_SECONDS)
        restless &= restless.mean(_PLANE, keepdims=True) <= _MOST_RESTLESS
        return restless


def _widened(flags: Flags) -> Flags:
    """By one cell on every side."""
    wide = flags.copy()
    wide[..., 1:] |= flags[..., :-1]
    wide[..., :-1] |= flags[..., 1:]
    tall = wide.copy()
    tall[:, 1:] |= wide[:, :-1]
    tall[:, :-1] |= wide[:, 1:]
    return tall
