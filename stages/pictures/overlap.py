"""Which boxes overlap, among those of many frames at once. Boxes meet only within their own group."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]

_FIRST_ROUND = 64  # boxes of each frame


def has_area(boxes: Floats) -> Flags:
    """False also for a box with NaN or an infinite side."""
    with np.errstate(invalid="ignore"):
        sides = boxes[:, 2:] - boxes[:, :2]
    fits = (sides > 0) & (sides < np.inf)
    return fits[:, 0] & fits[:, 1]


def touching(
    areas: Floats, area_groups: Indices, boxes: Floats, box_groups: Indices
) -> tuple[Indices, Indices]:
    """The indices of each area and box that intersect, by area. All boxes must have an area.

    Boxes are put in order of x, so that a crowd does not cost a test for every pair.
    """
    keys = box_groups + 1j * boxes[:, 0]  # complex numbers sort by their real part first
    order = keys.argsort(kind="stable")
    keys, (x1, y1, x2, y2), (left, top, right, bottom) = keys[order], boxes.T.take(order, 1), areas.T
    starts = keys.searchsorted(area_groups + 1j * (left - (x2 - x1).max(initial=0)))
    counts = np.maximum(keys.searchsorted(area_groups + 1j * right) - starts, 0)
    first = np.arange(len(areas)).repeat(counts)
    second = np.arange(len(first)) + (starts + counts - counts.cumsum()).repeat(counts)
    near = (left.repeat(counts) < x2[second]).nonzero()[0]
    first, second = first[near], second[near]
    near = ((y1[second] < bottom[first]) & (top[first] < y2[second])).nonzero()[0]
    return first[near], order[second[near]]


def ious(areas: Floats, first: Indices, boxes: Floats, second: Indices) -> Floats:
    """Intersection over union, of the pairs that `touching` gives."""
    (left, top, right, bottom), (x1, y1, x2, y2) = areas.T.take(first, 1), boxes.T.take(second, 1)
    shared = (np.minimum(x2, right) - np.maximum(x1, left)) * (np.minimum(y2, bottom) - np.maximum(y1, top))
    ratios: Floats = shared / ((x2 - x1) * (y2 - y1) + (right - left) * (bottom - top) - shared)
    return ratios


def ranks(owners: Indices) -> Indices:
    """Each entry's place among those of its owner. Owners are in rising order."""
    return np.arange(len(owners)) - owners.searchsorted(owners)


def survivors(
    boxes: Floats, owners: Indices, classes: Floats, iou: float, is_wanted: Flags, enough: int
) -> Indices:
    """Greedy suppression within each frame and class, of boxes that are in order of frame and best first.

    It goes down the ranks in growing rounds, and leaves a frame once `enough` wanted boxes have survived.
    The others are not returned, but do suppress.
    """
    _, kinds = np.unique(classes, return_inverse=True)
    groups, places = owners * len(kinds) + kinds, ranks(owners)
    pending, winners, reach = np.flatnonzero(has_area(boxes)), np.empty(0, np.intp), _FIRST_ROUND

    def clashes(first: Indices, second: Indices) -> tuple[Indices, Indices]:
        a, b = touching(boxes[first], groups[first], boxes[second], groups[second])
        is_clash = ious(boxes, first[a], boxes, second[b]) > iou
        return a[is_clash], b[is_clash]

    while len(pending):
        is_due = places[pending] < reach
        due, pending, reach = pending[is_due], pending[~is_due], 2 * reach
        due = np.delete(due, clashes(due, winners)[0])
        worse, better = clashes(due, due)
        is_ordered = better < worse
        winners = np.concatenate([winners, due[_unbeaten(len(due), better[is_ordered], worse[is_ordered])]])
        found = np.bincount(owners[winners], is_wanted[winners], owners[-1] + 1)
        pending = pending[found[owners[pending]] < enough]
    return np.sort(winners[is_wanted[winners]])


def _unbeaten(count: int, better: Indices, worse: Indices) -> Flags:
    """A box falls only to one that stands. Each pass settles one more link of every chain of them."""
    stands = np.ones(count, bool)
    while True:
        before, stands = stands, np.ones(count, bool)
        stands[worse[before[better]]] = False
        if np.array_equal(stands, before):
            return stands
