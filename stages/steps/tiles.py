"""Cuts a frame into overlapping tiles, and makes one box of each object that several views found."""

import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np

from headrace.stages.pictures.overlap import Flags, Floats, Indices, touching
from headrace.stages.pictures.transform import PixelRectangle
from headrace.stages.results.boxes import Boxes, Details
from headrace.stages.results.masks import union
from headrace.stages.sources.views import Tiles

_AT_THE_EDGE = 0.015  # of a tile's side: a detector ends the box of a cut object about there
_SAME_IOU = 1 / 3  # low, since the whole view places a small object only roughly
_PART_INSIDE = 0.7  # of a cut box that must lie in another, to be a part of it
_FAR_LESS_SURE = 0.6


def tiles_of(whole: PixelRectangle, tiles: Tiles) -> list[PixelRectangle]:
    def spans(start: int, stop: int, count: int) -> list[tuple[int, int]]:
        side = (stop - start) / (count - (count - 1) * tiles.overlap)
        starts = np.linspace(start, stop - side, count).tolist()
        return [(math.floor(each), min(math.ceil(each + side), stop)) for each in starts]

    columns, rows = spans(*whole[::2], tiles.columns), spans(*whole[1::2], tiles.rows)
    cut = dict.fromkeys((x1, y1, x2, y2) for y1, y2 in rows for x1, x2 in columns)
    return [each for each in cut if each != whole]


def merged(boxes: Boxes, views: Sequence[PixelRectangle]) -> Boxes:
    """One frame's boxes, from those of its views, which are their owners. The first view is the whole."""
    regions = np.array(views, float)
    margins = np.tile(regions[:, 2:] - regions[:, :2], 2) * _AT_THE_EDGE * (1, 1, -1, -1)
    # Inside these, a view sees an object whole.
    cores = np.where(regions == regions[0], (-np.inf, -np.inf, np.inf, np.inf), regions + margins)
    is_cut = ~_lies_in(boxes.xyxy, cores[boxes.owners])
    cut, scores, xyxy = is_cut.tolist(), boxes.scores.copy(), boxes.xyxy.copy()
    details, kept = list(boxes.details) if boxes.details else None, []
    for group in _groups(boxes, regions, is_cut):
        group.sort(key=scores.__getitem__, reverse=True)
        best = next((each for each in group if not cut[each]), group[0])
        scores[best] = scores[group[0]]
        if cut[best]:
            xyxy[best] = *xyxy[group, :2].min(0), *xyxy[group, 2:].max(0)
            if _lies_in(xyxy[best], cores[1:]).any():
                continue  # a tile saw all of this place and more, and found no such thing
            if details and len(group) > 1:
                details[best] = _stitched([details[each] or {} for each in group])
        kept.append(best)
    kept.sort(key=lambda each: (boxes.is_weak[each], -scores[each]))
    whole = attrs.evolve(boxes, owners=boxes.owners * 0, xyxy=xyxy, scores=scores, details=details)
    return whole.take(np.array(kept, np.intp))


def _groups(boxes: Boxes, regions: Floats, is_cut: Flags) -> list[list[int]]:
    """The boxes of each object. The closest pairs are joined first."""
    first, second, is_same = _pairs(boxes, regions, is_cut)
    # Weak boxes have no say in what is reported, so that tracking changes none of it.
    is_mixed = boxes.is_weak[first] != boxes.is_weak[second]
    echoes = set(np.where(boxes.is_weak[first], first, second)[is_mixed].tolist())
    echoes.update(_second_guesses(boxes, is_cut).tolist())
    groups = {each: [each] for each in range(len(is_cut)) if each not in echoes}
    cut, views = is_cut.tolist(), boxes.owners.tolist()
    for a, b, same in zip(first.tolist(), second.tolist(), is_same.tolist(), strict=True):
        if a in echoes or b in echoes or (ours := groups[a]) is (theirs := groups[b]):
            continue
        are_parts = [all(cut[each] for each in group) for group in (ours, theirs)]
        are_neighbours = not {views[each] for each in ours}.isdisjoint(views[each] for each in theirs)
        if all(are_parts):
            fits = not are_neighbours
        else:  # a part may join a whole object, but never tie two together
            fits = any(are_parts) or (same and not (cut[a] or cut[b] or are_neighbours))
        if fits:
            ours += theirs
            groups.update(dict.fromkeys(theirs, ours))
    return list({id(group): group for group in groups.values()}.values())


def _second_guesses(boxes: Boxes, is_cut: Flags) -> Indices:
    """Cut boxes inside a far surer one of their view. A model often gives these for a part of an object."""
    (cut,) = is_cut.nonzero()
    xyxy, views, scores = boxes.xyxy[cut], boxes.owners[cut], boxes.scores[cut]
    a, b = touching(xyxy, boxes.class_ids[cut], xyxy, boxes.class_ids[cut])
    is_inside = _area(_common(xyxy[a], xyxy[b])) > _PART_INSIDE * _area(xyxy[a])
    guesses: Indices = cut[a[is_inside & (views[a] == views[b]) & (scores[a] < _FAR_LESS_SURE * scores[b])]]
    return guesses


def _pairs(boxes: Boxes, regions: Floats, is_cut: Flags) -> tuple[Indices, Indices, Flags]:
    """Boxes of two views that agree in the area which both views see, or of which one is the other's part."""
    a, b = touching(boxes.xyxy, boxes.class_ids, boxes.xyxy, boxes.class_ids)
    is_across = boxes.owners[a] < boxes.owners[b]
    a, b = a[is_across], b[is_across]
    own, other = (_common(boxes.xyxy[x], regions[boxes.owners[y]]) for x, y in ((a, b), (b, a)))
    shared, own_area, other_area = map(_area, (_common(own, other), own, other))
    ious = shared / (own_area + other_area - shared)
    is_part = is_cut[a] & (shared > _PART_INSIDE * own_area) | is_cut[b] & (
        shared > _PART_INSIDE * other_area
    )
    chosen = ((ious > _SAME_IOU) | is_part).nonzero()[0]
    chosen = chosen[np.argsort(-ious[chosen], kind="stable")]
    return a[chosen], b[chosen], ious[chosen] > _SAME_IOU


def _lies_in(inner: Floats, outer: Floats) -> Flags:
    return np.asarray(((inner[..., :2] > outer[..., :2]) & (inner[..., 2:] < outer[..., 2:])).all(-1))


def _common(first: Floats, second: Floats) -> Floats:
    return np.hstack([np.maximum(first[:, :2], second[:, :2]), np.minimum(first[:, 2:], second[:, 2:])])


def _area(xyxy: Floats) -> Floats:
    area: Floats = (xyxy[:, 2:] - xyxy[:, :2]).prod(1)
    return area


def _stitched(parts: Sequence[Details]) -> Details:
    """The details of an object that no view saw whole, from those of its parts, best first."""
    joins = {"mask": union, "keypoints": _surest_points, "corners": _corners_around}
    return {key: joins[key]([each[key] for each in parts if key in each]) for key in parts[0]}


def _surest_points(parts: Sequence[Any]) -> Any:
    return tuple(max(points, key=lambda point: point[2:]) for points in zip(*parts, strict=False))


def _corners_around(parts: Sequence[Any]) -> Any:
    """The box around them all, turned as the first is."""
    points = np.concatenate(parts) @ (1, 1j)
    turn = np.exp(1j * np.angle(points[0] - points[3]))
    upright = points / turn
    (x1, x2), (y1, y2) = ((each.min(), each.max()) for each in (upright.real, upright.imag))
    corners = (np.array([x2, x2, x1, x1]) + 1j * np.array([y2, y1, y1, y2])) * turn
    return tuple((round(each.real, 2) + 0.0, round(each.imag, 2) + 0.0) for each in corners.tolist())
