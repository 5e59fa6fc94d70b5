"""Walks with known answers, which OpenCV finds by searching each for its crossings to a millisecond."""

import itertools
from typing import NamedTuple

import cv2
import numpy as np

from headrace import Line, Zone

SIZE = (1280, 720)
WIDTH, HEIGHT, SPEED = 40, 100, 90  # of a walker, in pixels and pixels a second
PLACES = [
    Zone("square", [(100, 200), (400, 200), (400, 500), (100, 500)]),
    Zone("triangle", [(300, 150), (700, 300), (350, 650)]),
    Zone("notched", [(750, 200), (1200, 200), (1200, 600), (1050, 600), (975, 350), (900, 600), (750, 600)]),
    Zone("thin", [(620, 120), (640, 120), (640, 700), (620, 700)]),
    Line("door", (200, 420), (1000, 380)),
]


class Walk(NamedTuple):
    start: float
    seconds: float
    origin: complex
    heading: float
    turn: float  # radians a second

    def feet(self, time):
        turned = np.exp(1j * self.turn * (time - self.start)) - 1
        return self.origin + SPEED * np.exp(1j * self.heading) * turned / (1j * self.turn)

    def box(self, time):
        feet = self.feet(time)
        return (
            float(feet.real - WIDTH / 2),
            float(feet.imag - HEIGHT),
            float(feet.real + WIDTH / 2),
            float(feet.imag),
        )

    def is_on(self, time):
        return self.start <= time <= self.start + self.seconds

    def distances(self, place, times):
        """From the place's outline: positive inside a zone and above a line."""
        feet = self.feet(times)
        if isinstance(place, Zone):
            outline = np.float32(place.polygon)
            return np.array([cv2.pointPolygonTest(outline, (each.real, each.imag), True) for each in feet])
        (x1, y1), (x2, y2) = place.start, place.end
        return ((y2 - y1) * (feet.real - x1) - (x2 - x1) * (feet.imag - y1)) / np.hypot(x2 - x1, y2 - y1)

    def answer(self, place):
        """Each (what, time) in order. None if that is moot, as when the walk only grazes the place."""
        times, is_zone = self.start + np.arange(0, self.seconds, 0.05), isinstance(place, Zone)
        distances = self.distances(place, times)
        sides = distances > 0
        if len(set(sides[:60])) > 1 or len(set(sides[-60:])) > 1:  # a drop could hide it
            return None
        for is_in, group in itertools.groupby(distances, key=lambda each: each > 0):
            depth, run = 8 if is_in and is_zone else 30, np.abs(list(group))
            if run.max() < depth or (not is_in and run[20:-20].min(initial=8) < 8):
                return None
        found = [("enter", self.start)] if is_zone and sides[0] else []
        for before in times[np.diff(sides).nonzero()[0]]:
            fine = before + np.linspace(0, 0.05, 51)
            is_in = self.distances(place, fine) > 0
            time = fine[(is_in != is_in[0]).argmax()]
            beyond_its_end = abs(self.feet(time).real - 600) - 400
            if is_zone:
                found.append(("enter" if is_in[-1] else "exit", time))
            elif abs(beyond_its_end) < 20:
                return None
            elif beyond_its_end < 0:
                found.append(("in" if is_in[-1] else "out", time))
        return [*found, ("exit", self.start + self.seconds)] if is_zone and sides[-1] else found


def walks(seed, count, spacing):
    """Each with its answers by place. One starts every `spacing` seconds."""
    random, made = np.random.default_rng(seed), []
    while len(made) < count:
        origin = complex(random.uniform(40, SIZE[0] - 40), random.uniform(120, SIZE[1]))
        turn = random.uniform(0.02, 0.15) * random.choice([-1, 1])
        start = spacing * len(made) + random.random()
        walk = Walk(start, random.uniform(9, 13), origin, random.uniform(0, 2 * np.pi), turn)
        feet = walk.feet(start + np.linspace(0, walk.seconds, 20))
        if (abs(feet.real - SIZE[0] / 2) < 610).all() and (abs(feet.imag - 410) < 300).all():
            answers = {place.name: walk.answer(place) for place in PLACES}
            made.append((walk, {name: each for name, each in answers.items() if each is not None}))
    return made


def frame_times(seconds, rate, dropped=0.0, seed=0):
    """At 2 frames/s, chance would now and then leave out a whole walk's start, so at most 4 go in a row."""
    times, random, in_a_row = [], np.random.default_rng(seed), 0
    for frame in range(round(seconds * rate)):
        in_a_row = in_a_row + 1 if random.random() < dropped * 1.035 and in_a_row < 4 else 0
        if not in_a_row:
            times.append(frame / rate)
    return np.array(times)


def errors(events, answers, times):
    """Of one walk's events, in frames: each one's distance from the truth over the gap in which that lies."""
    found = []
    for name, expected in answers.items():
        own = [each for each in events if each.name == name]
        assert [each.direction or each.kind for each in own] == [what for what, _ in expected], name
        for event, (_, time) in zip(own, expected, strict=True):
            after = times.searchsorted(time)
            found.append(abs(event.time - time) / (times[after] - times[after - 1]))
    return found
