"""What the tracker learns of a stream: how its detector errs, and how its objects and its camera move."""

import numpy as np

from headrace.stages.tracking.tracks import NO_TRACKS, Tracks, size_of

# For x, y, width and height: the first guess, the least and the most.
_JITTER = np.array([[0.004, 0.003, 0.012, 0.004], [0.0005, 0.0005, 0.002, 0.001], [0.05, 0.05, 0.1, 0.05]])
_AGILITY = np.array([[0.3, 0.1, 0.02, 0.01], [0.02, 0.01, 0.002, 0.002], [30, 30, 1, 1]])
_SPEED_VARIANCE = np.array([3, 1, 0.02, 0.02])  # of an object that was seen once
_LEAST_SPEED_VARIANCE = np.array([0.3, 0.1])

_CAUTION = 1.5  # the speeds that are known are those of objects which were slow enough to be matched
_USUAL_SQUARE = 0.75  # of a tamed miss, where the filter is right about its own errors
_FIRST_MISSES, _MISSES_REMEMBERED = 10, 150
_FIRST_OBJECTS, _OBJECTS_REMEMBERED = 1, 6
_LONGEST_PAUSE = 100  # frames between two lessons
_SUSPECT_DEVIATIONS, _SUSPECT_SHAKE = 2.5, 0.02  # tracks that all miss one way are a sign of a shaking camera


class Habits:
    def __init__(self) -> None:
        self.newcomer = np.zeros(len(NO_TRACKS))  # a new track, but for its box. Its speed is in its size
        self.shake = 0.0  # the variance of the camera's jolts, in the size of its objects
        self._frames = self._next_lesson = 0
        self._misses, self._objects = float(_FIRST_MISSES), float(_FIRST_OBJECTS)
        new = Tracks(self.newcomer)
        new.variance[:] = new.jitter[:] = _JITTER[0]
        new.agility[:], new.speed_variance[:] = _AGILITY[0], _SPEED_VARIANCE

    def is_due(self) -> bool:
        """Counts a frame. Lessons grow rarer, as each costs about as much as tracking a frame."""
        self._frames += 1
        return self._frames >= self._next_lesson

    def learn(self, tracks: Tracks) -> None:
        self._next_lesson = self._frames + min(self._frames // 4, _LONGEST_PAUSE)
        new = Tracks(self.newcomer)
        self._learn_noise(tracks, new)
        self._learn_speeds(tracks, new)
        together = np.square(np.add.reduce(tracks.last_miss[:2], 1)).max()
        if together > _SUSPECT_DEVIATIONS**2 * np.count_nonzero(tracks.last_miss[0]):
            self.shake = max(self.shake, _SUSPECT_SHAKE)

    def _learn_noise(self, tracks: Tracks, new: Tracks) -> None:
        """Misses that are too large raise both noises. Those that repeat themselves blame the motion."""
        sums = np.add.reduce(tracks.lessons, 1)
        excess, runs, count = sums[:4] - _USUAL_SQUARE * sums[8], sums[4:8], float(sums[8])
        evidence = self._misses + count
        for habit, pull, (_, least, most) in (
            (new.jitter, excess - runs / 2, _JITTER),
            (new.agility, 3 * excess + 2 * runs, _AGILITY),
        ):
            np.minimum(np.maximum(habit * np.exp(pull / evidence), least), most, out=habit)
        self._misses = min(evidence, _MISSES_REMEMBERED)
        new.variance[:] = new.jitter
        tracks.jitter[:], tracks.agility[:], tracks.lessons[:] = new.jitter[:, None], new.agility[:, None], 0

    def _learn_speeds(self, tracks: Tracks, new: Tracks) -> None:
        """A newcomer moves like the young tracks, and not like what has long been parked."""
        weights = ((tracks.unseen_for == 0) & (tracks.matches > 0)) / (tracks.matches + 1)
        strays = tracks.speed[:2] / size_of(tracks.box) - new.speed[:2, None]
        spreads = _CAUTION * strays * strays + tracks.speed_variance[:2] - new.speed_variance[:2, None]
        evidence = self._objects + weights.sum()
        new.speed[:2] += np.add.reduce(strays * weights, 1) / evidence
        new.speed_variance[:2] += np.add.reduce(spreads * weights, 1) / evidence
        np.maximum(new.speed_variance[:2], _LEAST_SPEED_VARIANCE, out=new.speed_variance[:2])
        self._objects = min(evidence, _OBJECTS_REMEMBERED)
