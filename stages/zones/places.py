"""The places that a user asks to have watched."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

import attrs

from headrace.checks import check_choice, check_number, is_number, refusal
from headrace.errors import UsageError

Point = tuple[float, float]
Anchor = Literal["bottom", "center"]

MOST_PLACES, MOST_CORNERS = 256, 256
_FARTHEST = 10**6  # pixels
_MARGIN = 0.15


def _point(point: Sequence[float]) -> Point:
    pair = tuple(point) if isinstance(point, Iterable) else ()
    if len(pair) != 2 or not all(is_number(each, -_FARTHEST, _FARTHEST) for each in pair):
        raise refusal("A point of a zone or line", point, "(x, y), in pixels or in fractions of the frame")
    return float(pair[0]), float(pair[1])


def _polygon(points: Iterable[Sequence[float]]) -> tuple[Point, ...]:
    if not isinstance(points, Iterable) or isinstance(points, str):
        raise refusal("polygon", points, "a list of points, such as [(0, 0), (0.5, 0), (0.5, 1)]")
    return tuple(map(_point, itertools.islice(points, MOST_CORNERS + 1)))


def as_classes(
    classes: Iterable[str | int] | str | int | None, setting: str = "classes"
) -> tuple[str | int, ...] | None:
    if classes is None:
        return None
    names = tuple(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else (classes,)
    if not names or not all(isinstance(each, str) or is_number(each, 0, 2**31, whole=True) for each in names):
        raise refusal(setting, classes, "labels or class ids, such as ['person'], or left out")
    return tuple(each if isinstance(each, str) else int(each) for each in names)


@attrs.frozen
class Zone:
    """An area. A track is inside while the `anchor` of its box is.

    Points are in frame pixels, or in fractions of the frame if none is above 1. A track has left once it is
    outside by `margin` times its box's longer side, so that one which hovers on the edge makes one visit.
    """

    name: str
    polygon: tuple[Point, ...] = attrs.field(converter=_polygon)
    classes: tuple[str | int, ...] | None = attrs.field(default=None, converter=as_classes, kw_only=True)
    anchor: Anchor = attrs.field(default="bottom", kw_only=True)
    margin: float = attrs.field(default=_MARGIN, kw_only=True)

    def __attrs_post_init__(self) -> None:
        _check(self)
        if not 3 <= len(self.polygon) <= MOST_CORNERS:
            raise UsageError(f"Zone {self.name!r} needs a polygon of 3 to {MOST_CORNERS} points.")
        first_x, first_y = self.polygon[0]
        spokes = [(x - first_x, y - first_y) for x, y in self.polygon if (x, y) != self.polygon[0]]
        if not any(abs(x * spokes[0][1] - y * spokes[0][0]) > 1e-12 for x, y in spokes):
            raise UsageError(f"Zone {self.name!r} has no area: its points lie in a row. Use a Line for that.")


@attrs.frozen
class Line:
    """A line to cross. If it runs from left to right in the picture, upwards is "in" and downwards "out".

    Points are as for a Zone. A crossing counts once the track is past the line by `margin` times its box's
    longer side, or ends there.
    """

    name: str
    start: Point = attrs.field(converter=_point)
    end: Point = attrs.field(converter=_point)
    classes: tuple[str | int, ...] | None = attrs.field(default=None, converter=as_classes, kw_only=True)
    anchor: Anchor = attrs.field(default="bottom", kw_only=True)
    margin: float = attrs.field(default=_MARGIN, kw_only=True)

    def __attrs_post_init__(self) -> None:
        _check(self)
        if self.start == self.end:
            raise UsageError(f"Line {self.name!r} starts where it ends. Give two different points.")


Place = Zone | Line


def _check(place: Place) -> None:
    if not (isinstance(place.name, str) and place.name):
        raise refusal(f"A {type(place).__name__}'s name", place.name, "text that is not empty")
    check_choice("anchor", place.anchor, get_args(Anchor))
    check_number("margin", place.margin, zero=True, most=2)


def as_places(places: Iterable[Place] | Place | None) -> tuple[Place, ...]:
    if places is None:
        return ()
    given = tuple(places) if isinstance(places, Iterable) else (places,)
    if not all(isinstance(each, Place) for each in given):
        raise refusal("zones", places, "a list of headrace.Zone and headrace.Line")
    if len(given) > MOST_PLACES:
        raise UsageError(f"A source takes at most {MOST_PLACES} zones and lines, not {len(given)}.")
    for name, uses in Counter(each.name for each in given).items():
        if uses > 1:
            raise UsageError(f"Two zones or lines of one source are named {name!r}. Rename one.")
    return given


def in_pixels(place: Place, size: tuple[int, int]) -> Sequence[Point]:
    points = place.polygon if isinstance(place, Zone) else (place.start, place.end)
    are_fractions = all(abs(each) <= 1 for point in points for each in point)
    return [(x * size[0], y * size[1]) for x, y in points] if are_fractions else points
