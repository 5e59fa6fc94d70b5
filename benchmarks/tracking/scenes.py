"""Simulated crowds with known paths, seen through a pinhole camera by a detector that errs.

The detector jitters, loses confidence in what is hidden or small, cuts boxes short, merges neighbours, and
sees things that are not there. How much it does so is drawn for each seed.
"""

import attrs
import numpy as np
from scipy.signal import lfilter

SIZE = WIDTH, HEIGHT = 1280, 720
RATE, SECONDS = 25, 12
_PERSON, _CAR = (0.6, 1.7), (3.0, 1.5)  # metres across and up


@attrs.frozen
class Sequence:
    """Each frame's `truth` has rows of x1, y1, x2, y2 and id, and `found` has a score in place of the id."""

    name: str
    size: tuple[int, int]
    times: np.ndarray
    truth: list[np.ndarray]
    found: list[np.ndarray]

    def at(self, rate, first=0):
        """The frames that a stream of about that rate would keep."""
        kept = slice(first, None, max(1, int(1 / (self.times[1] - self.times[0]) / rate + 0.49)))
        return Sequence(self.name, self.size, self.times[kept], self.truth[kept], self.found[kept])

    def from_score(self, least):
        return attrs.evolve(self, found=[rows[rows[:, 4] >= least] for rows in self.found])


@attrs.frozen(kw_only=True)
class Kind:
    """In metres, seconds and radians."""

    count: int
    ground: tuple[float, float, float]  # half its width, and its nearest and farthest distance
    height: float  # of the camera
    tilt: float = 0.0
    body: tuple[float, float] = _PERSON
    speed: float = 1.3
    heading: float | None = None  # both ways along this line, or else any way
    wander: float = 0.15  # how much a velocity strays
    patience: float = 3.0  # how long it takes to
    standing: float = 0.15  # the share that stays in place
    tether: float = 0.0  # the pull towards the middle of the ground
    forward: float = 0.0  # the camera's speed
    pan: float = 0.0  # how fast the camera turns
    shake: float = 0.0


KINDS = {
    "street": Kind(count=26, ground=(14, 5, 20), height=1.7, heading=0),
    "square": Kind(count=22, ground=(18, 10, 35), height=7, tilt=0.3, wander=0.5),
    "station": Kind(count=60, ground=(12, 8, 26), height=7, tilt=0.42, speed=1.0, wander=0.25),
    "road": Kind(count=28, ground=(55, 22, 50), height=12, tilt=0.33, body=_CAR, speed=11, heading=0),
    "dance": Kind(
        count=8, ground=(3, 6, 10), height=1.8, speed=0, wander=1.0, patience=0.7, standing=0, tether=0.5
    ),
    "walking camera": Kind(
        count=24, ground=(5, 3, 42), height=1.1, heading=np.pi / 2, forward=1.2, pan=0.04, shake=0.004
    ),
    "driving camera": Kind(count=50, ground=(12, 5, 120), height=1.6, forward=7, pan=0.03, shake=0.002),
    "hand-held camera": Kind(count=40, ground=(24, 8, 24), height=2.5, tilt=0.08, pan=0.15, shake=0.015),
    "match": Kind(
        count=16,
        ground=(14, 22, 42),
        height=9,
        tilt=0.28,
        speed=0,
        wander=2.5,
        patience=1.5,
        standing=0,
        tether=0.15,
        pan=0.12,
    ),
    "drone": Kind(count=50, ground=(28, 12, 60), height=18, tilt=0.65, forward=2, pan=0.08, shake=0.003),
    "bridge": Kind(
        count=40, ground=(9, -60, 150), height=9, tilt=0.25, body=_CAR, speed=9, heading=np.pi / 2
    ),
    "race": Kind(
        count=40, ground=(30, 9, 18), height=4, tilt=0.22, speed=4, heading=0, standing=0.3, pan=0.05
    ),
}


def simulated(name, seed):
    random = np.random.default_rng([seed, *name.encode()])
    kind, times = KINDS[name], np.arange(RATE * SECONDS) / RATE
    boxes, depths = _projected(kind, _paths(kind, times, random), times, random)
    return Sequence(name, SIZE, times, *_detected(boxes, depths, random))


def _drift(random, seconds, *shape):
    """Noise with a variance of 1, for each frame, that takes about so long to change."""
    kept = np.exp(-1 / (RATE * seconds))
    noise = random.normal(size=(RATE * SECONDS, *shape))
    noise[1:] *= np.sqrt(1 - kept**2)
    return lfilter([1], [1, -kept], noise, axis=0)


def _paths(kind, times, random):
    """Places on the ground, as [frame, body, 2]. A third of the bodies go beside another one."""
    (half, near, far), count = kind.ground, kind.count
    starts = random.uniform([-half, near], [half, far], (count, 2))
    headings = random.uniform(0, 2 * np.pi, count)
    if kind.heading is not None:
        is_back = random.random(count) < 0.5
        if kind.body == _CAR:  # cars keep to their side
            is_back = starts[:, 0] > 0 if kind.heading else starts[:, 1] > (near + far) / 2
        headings = kind.heading + np.pi * is_back + random.normal(0, 0.25 * (kind.body != _CAR), count)
    speeds = kind.speed * random.normal(1, 0.18, count)
    velocities = speeds[:, None] * np.stack([np.cos(headings), np.sin(headings)], 1)
    velocities = velocities + kind.wander * _drift(random, kind.patience, count, 2)
    velocities[:, random.random(count) < kind.standing] *= 0.03
    if kind.body == _PERSON and not kind.tether:
        pairs, sides = count // 3, random.uniform(0, 2 * np.pi, count // 3)
        starts[:pairs] = starts[-pairs:] + 0.75 * np.stack([np.cos(sides), np.sin(sides)], 1)
        velocities[:, :pairs] = velocities[:, -pairs:] + 0.1 * _drift(random, 1, pairs, 2)
    return starts + lfilter([1 / RATE], [1, kind.tether / RATE - 1], velocities, axis=0)


def _projected(kind, places, times, random):
    """Boxes as [frame, body, 4], and their distances."""
    count, focal = kind.count, WIDTH * random.uniform(0.75, 1.1)
    turning = lfilter([0.2], [1, -0.8], kind.pan * _drift(random, 1.5))
    shakes = kind.shake * lfilter([0.5], [1, -0.5], _drift(random, 0.25, 2), axis=0)
    yaw = (lfilter([1 / RATE], [1, 0.2 / RATE - 1], turning) + shakes[:, 0])[:, None]
    tilt = (kind.tilt + shakes[:, 1])[:, None]
    x, z = places[..., 0], places[..., 1] - kind.forward * times[:, None]
    x, z = x * np.cos(yaw) - z * np.sin(yaw), x * np.sin(yaw) + z * np.cos(yaw)
    across, up = np.multiply(kind.body, random.normal(1, [0.12, 0.06], (count, 2))).T
    if kind.body == _PERSON:  # legs and arms swing
        stride = np.sin(times[:, None] * random.normal(11, 1, count) + random.uniform(0, 7, count))
        across = across * (1 + random.uniform(0, 0.2, count) * stride)
        across = across * np.exp((0.2 if kind.tether else 0.06) * _drift(random, 0.6, count))
        up = up * np.exp((0.05 if kind.tether else 0.01) * _drift(random, 0.6, count))

    def seen(level):
        drop = kind.height - level
        depth = np.maximum(z * np.cos(tilt) + drop * np.sin(tilt), 0.01)
        return HEIGHT / 2 + focal * (drop * np.cos(tilt) - z * np.sin(tilt)) / depth, depth

    (top, _), (bottom, depths) = seen(up), seen(0)
    left, right = (WIDTH / 2 + focal * (x + side * across / 2) / depths for side in (-1, 1))
    return np.stack([left, top, right, bottom], -1), depths


def _areas(boxes):
    return np.prod(np.maximum(boxes[..., 2:4] - boxes[..., :2], 0), -1)


def _shared(first, second):
    first, second = first[:, None], second[None]
    low, high = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:4], second[..., 2:4])
    return np.prod(np.maximum(high - low, 0), -1)


def overlaps(first, second):
    shared = _shared(first, second)
    return shared / (_areas(first)[:, None] + _areas(second) - shared)


def _detected(bodies, depths, random):
    count, ghosts, flaws = bodies.shape[1], 8, random.uniform(0, 1)  # from a good detector to a poor one
    corners = random.uniform([0, 0.2 * HEIGHT], [WIDTH, 0.7 * HEIGHT], (ghosts, 2))
    usual = np.median((bodies[..., 2:] - bodies[..., :2])[depths > 2], 0)
    fixtures = np.hstack([corners, corners + usual * random.lognormal(0, 0.4, (ghosts, 1))])
    jitter = (0.015 + 0.05 * flaws) * np.array([1.5, 0.7, 1.5, 0.7])
    errors = 0.6 * random.standard_t(4, (len(bodies), count + ghosts, 4))
    errors = jitter * (errors + 0.7 * _drift(random, 0.3, count + ghosts, 4))
    moods = 0.8 * _drift(random, 0.5, count + ghosts) + 0.6 * random.normal(size=errors.shape[:2])
    moods = (0.7 + 0.8 * flaws) * moods + random.normal(0, 0.5, count + ghosts)
    truth, found = [], []
    for whole, depth, error, mood in zip(bodies, depths, errors, moods, strict=True):
        boxes = whole.clip(0, SIZE * 2)
        inside = _areas(boxes) / np.maximum(_areas(whole), 1e-9)
        ids = np.flatnonzero((inside > 0.3) & (depth > 1.5) & (boxes[:, 3] - boxes[:, 1] > 18))
        boxes = boxes[ids]
        truth.append(np.column_stack([boxes, ids]))
        covered = _shared(boxes, boxes) / _areas(boxes)[:, None] * (depth[ids] < depth[ids, None])
        visible = np.prod(1 - covered, 1) * inside[ids]
        clarity = 7 * visible - 4.2 - flaws - 25 / (boxes[:, 3] - boxes[:, 1])
        boxes = np.vstack([_cut_short(boxes, covered, flaws, random), fixtures])
        rows = np.r_[ids, count : count + ghosts]
        boxes += (
            error[rows] * np.tile(boxes[:, 2:] - boxes[:, :2], 2) * np.r_[2 - visible, [1] * ghosts][:, None]
        )
        scores = 1 / (1 + np.exp(-np.r_[clarity, [flaws - 3.5] * ghosts] - mood[rows]))
        found.append(
            _suppressed(np.vstack([np.column_stack([boxes, scores]), _strays(boxes, flaws, random)]))
        )
    return truth, found


def _cut_short(boxes, covered, flaws, random):
    """A partly hidden body's box may lose the side behind its neighbour, or take the neighbour in."""
    if not len(boxes):
        return boxes
    front, share = (
        boxes[covered.argmax(1)],
        covered.max(1) * random.normal(0.2, 0.2 + 0.3 * flaws, len(boxes)),
    )
    is_left = front[:, 0] + front[:, 2] < boxes[:, 0] + boxes[:, 2]
    cut = share.clip(-0.6, 0.6) * (boxes[:, 2] - boxes[:, 0])
    return boxes + np.column_stack([cut * is_left, 0 * cut, -cut * ~is_left, 0 * cut])


def _strays(boxes, flaws, random):
    """Boxes that last one frame: parts of bodies, and things beside them."""
    like = boxes[random.integers(len(boxes), size=random.poisson(len(boxes) * (0.02 + 0.06 * flaws)))]
    sides = (like[:, 2:] - like[:, :2]) * random.lognormal(-0.2, 0.3, (len(like), 2))
    corners = like[:, :2] + sides * random.normal(0, [2, 0.3], sides.shape)
    return np.column_stack([corners, corners + sides, random.beta(1.2, 4 - 2 * flaws, len(like))])


def _suppressed(rows):
    rows[:, :4] = rows[:, :4].clip(0, SIZE * 2)
    rows = rows[(rows[:, 4] >= 0.1) & (rows[:, 2:4] - rows[:, :2] > 2).all(1)]
    rows = rows[np.argsort(-rows[:, 4])]
    return rows[~np.triu(overlaps(rows, rows) > 0.55, 1).any(0)]
