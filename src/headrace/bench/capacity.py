"""How many cameras a machine serves."""

from collections.abc import Callable

from headrace.bench.runs import Window

MOST_CAMERAS = 1024
_KEEPING_PACE = 0.95
_TOLERABLE_LOSS = 0.02


def is_served(window: Window, fps: float) -> bool:
    """Whether every camera kept its pace and next to no frame was dropped."""
    least_progress = _KEEPING_PACE * window.seconds - 1 / fps
    return min(window.video_seconds) >= least_progress and window.lost <= _TOLERABLE_LOSS * window.delivered


def find_capacity(estimate: float, serves: Callable[[int], bool]) -> int:
    """The most cameras that a trial served, within 5% of a number that it did not."""
    served, failed = 0, MOST_CAMERAS + 1
    trial = min(max(1, int(estimate)), MOST_CAMERAS)
    while failed - served > max(1, served // 20):
        if serves(trial):
            served = trial
        else:
            failed = trial
        middle = (served + failed) // 2
        trial = min(max(middle, trial * 4 // 5), trial * 5 // 4 + 1)  # the estimate is seldom far out
    return served
