"""Presentation times that never go backwards, and sampling by them."""

import math

DEFAULT_STEP = 1 / 25  # between frames that carry no time, as in FFmpeg
ROUNDING = 0.002  # containers round times to a millisecond


class Timeline:
    """Follows a source's own times, and carries on by one step where they are missing or jump back."""

    def __init__(self) -> None:
        self._last: float | None = None
        self._offset: float | None = None

    def place(self, stamp: float | None, step: float) -> float:
        if stamp is None:
            self._last = 0.0 if self._last is None else self._last + step
            return self._last
        if self._last is None:
            self._offset = 0.0
        elif self._offset is None or stamp + self._offset <= self._last:
            self._offset = self._last + step - stamp
        self._last = max(stamp + self._offset, -math.inf if self._last is None else self._last)
        return self._last


def is_sampled(time: float, previous: float | None, fps: float | None) -> bool:
    """Whether a frame is the first of its interval of 1 / fps, given the time of the one before it."""
    if fps is None or previous is None:
        return True
    return math.floor((time + ROUNDING) * fps) > math.floor((previous + ROUNDING) * fps)
