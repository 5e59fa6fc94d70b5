"""Draws what was found on a result's image."""

import cmath
import contextlib
import functools
import io
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from headrace.checks import check_number
from headrace.errors import UsageError
from headrace.stages.results.detection import Classification, Detection
from headrace.stages.results.masks import Segmentation
from headrace.stages.zones.places import Place, Zone, in_pixels
from headrace.stages.zones.tally import Tally

Colour = tuple[int, int, int]

# Bright enough for dark text, and ordered so that neighbouring ids differ.
_PALETTE: Sequence[Colour] = [
    (56, 189, 248),
    (251, 191, 36),
    (74, 222, 128),
    (244, 114, 182),
    (167, 139, 250),
    (251, 146, 60),
    (45, 212, 191),
    (248, 113, 113),
    (190, 242, 100),
    (232, 121, 249),
    (147, 197, 253),
]
_INK, _PAPER = (15, 23, 42), (241, 245, 249)
_TINT, _ZONE_TINT = 112, 48  # of masks and of zones, out of 255
_LONGEST_TEXT = 36
_CLASSES_SHOWN = 3
_LEAST_SHARE = 0.01  # of a segmentation, for a class to be named
_SURE_KEYPOINT = 0.5
_COCO_KEYPOINTS = 17
_COCO_LIMBS = [(0, 1, 3), (0, 2, 4), (9, 7, 5, 6, 8, 10), (15, 13, 11, 12, 14, 16), (5, 11), (6, 12)]
_FONTS = ("DejaVuSans.ttf", "Arial.ttf", "arial.ttf")  # Pillow's own has only ASCII


class Drawable(Protocol):
    """What is read of a Result."""

    @property
    def image(self) -> NDArray[np.uint8] | None: ...

    @property
    def _pixel_aspect(self) -> float: ...

    @property
    def _tally(self) -> Tally | None: ...

    @property
    def detections(self) -> Sequence[Detection]: ...

    @property
    def classifications(self) -> Sequence[Classification]: ...

    @property
    def segmentation(self) -> Segmentation | None: ...

    @property
    def value(self) -> object: ...


def jpeg(result: Drawable, *, annotate: bool, quality: int, longest_side: int | None = None) -> bytes:
    check_number("quality", quality, whole=True, most=100)
    file = io.BytesIO()
    image = annotated(result, longest_side) if annotate else _image(result)
    # Thin coloured lines need colour at full resolution.
    image.save(file, "JPEG", quality=int(quality), subsampling="4:4:4" if annotate else "4:2:0")
    return file.getvalue()


def as_shown(result: Drawable) -> Image.Image:
    """In the scene's shape, which differs from the frame's if its pixels are not square."""
    image, aspect = _image(result), result._pixel_aspect
    shown = round(image.width * max(aspect, 1)), round(image.height / min(aspect, 1))
    return image if aspect == 1 else image.resize(shown, Image.Resampling.BILINEAR)


def annotated(result: Drawable, longest_side: int | None = None) -> Image.Image:
    """The picture is first fitted to `longest_side`, so that lines and text stay sharp."""
    image = as_shown(result)
    assert result.image is not None
    frame_size = width, height = result.image.shape[1], result.image.shape[0]
    if longest_side is not None:
        image.thumbnail((longest_side, longest_side), Image.Resampling.BILINEAR, reducing_gap=1)
    canvas = _Canvas(image, (image.width / width, image.height / height))
    if result.segmentation is not None:
        canvas.segmentation(result.segmentation, frame_size)
    tally = result._tally or Tally.empty(())
    for place in tally.places:
        canvas.place(place, frame_size, tally.counts[place.name])
    detections = [each for each in with_nested(result.detections) if all(map(math.isfinite, each[0].box))]
    for layer in (canvas.mask, canvas.outline):
        for detection, colour in reversed(detections):  # the best on top
            layer(detection, colour)
    canvas.legend(result)
    for place in tally.places:
        canvas.counts(place, frame_size, tally.counts[place.name])
    for detection, colour in detections:  # the best has the first choice of place
        canvas.caption(detection, colour)
    return image


def _image(result: Drawable) -> Image.Image:
    if result.image is None:
        raise UsageError("This result holds no image. Pass images=True to the pipeline, or to predict.")
    return Image.fromarray(result.image)


def with_nested(
    detections: Sequence[Detection], colour: Colour | None = None
) -> Iterator[tuple[Detection, Colour]]:
    """What was found inside a box takes its colour, to show whose it is."""
    for detection in detections:
        yield detection, (own := colour or _colour(detection))
        yield from with_nested(detection.detections, own)


def _colour(detection: Detection) -> Colour:
    """A track keeps its colour. Other boxes take their class's."""
    return _PALETTE[
        (detection.class_id if detection.track_id is None else detection.track_id) % len(_PALETTE)
    ]


def _scored(found: Classification) -> str:
    return f"{_short(found.label)} {found.score:.0%}"


def _short(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_TEXT else f"{line[: _LONGEST_TEXT - 3]}..."


def _answer(value: object) -> list[str]:
    return [_short(str(value))] if isinstance(value, str | int | float) and value != "" else []


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in _FONTS:
        with contextlib.suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


@functools.lru_cache(maxsize=2048)
def _tag(text: str, size: int, ink: Colour, ground: Colour) -> Image.Image:
    """Setting text costs more than all other drawing, and most captions come again."""
    font, margin = _font(size), round(size / 3)
    tag = Image.new("RGB", (math.ceil(font.getlength(text)) + 2 * margin, round(size * 1.45)), ground)
    ImageDraw.Draw(tag).text((margin, round(size * 1.08)), text, ink, font, "ls")
    return tag


class _Canvas:
    def __init__(self, image: Image.Image, scale: tuple[float, float]) -> None:
        self._image, self._scale, self._draw = image, scale, ImageDraw.Draw(image)
        self._has_text = np.zeros((image.height, image.width), bool)
        extent = math.sqrt(image.width * image.height)
        self._line, self._text_size = max(2, round(extent / 220)), max(11, round(extent / 32))

    def segmentation(self, segmentation: Segmentation, frame_size: tuple[int, int]) -> None:
        """Class 0 is taken for the background."""
        ids = segmentation.to_frame(*frame_size)
        colours = np.array([(*colour, _TINT) for colour in _PALETTE], np.uint8)[ids % len(_PALETTE)]
        colours[ids <= 0] = 0
        overlay = Image.fromarray(colours).resize(self._image.size, Image.Resampling.NEAREST)
        self._image.paste(overlay, mask=overlay)

    def place(self, place: Place, frame_size: tuple[int, int], counts: Mapping[str, float]) -> None:
        """A zone is tinted while somebody is in it. A line has an arrow that points "in"."""
        points = [self._point(x, y) for x, y in in_pixels(place, frame_size)]
        if isinstance(place, Zone):
            if counts["inside"]:
                ImageDraw.Draw(self._image, "RGBA").polygon(points, (*_PAPER, _ZONE_TINT))
            points += points[:2]
        self._draw.line(points, _INK, self._line + 2, joint="curve")
        self._draw.line(points, _PAPER, self._line, joint="curve")
        if not isinstance(place, Zone):
            start, end = (complex(*each) for each in points)
            middle, along = (start + end) / 2, cmath.rect(4 * self._line, cmath.phase(end - start))
            arrow = [middle - along, middle - 1.5j * along, middle + along]
            self._draw.polygon([(each.real, each.imag) for each in arrow], _PAPER, _INK)

    def counts(self, place: Place, frame_size: tuple[int, int], counts: Mapping[str, float]) -> None:
        told = ("inside", "entered") if isinstance(place, Zone) else ("in", "out")
        text = f"{_short(place.name)}: " + ", ".join(f"{counts[each]} {each}" for each in told)
        tag = _tag(text, self._text_size, _INK, _PAPER)
        left, top = map(round, self._point(*min(in_pixels(place, frame_size), key=sum)))
        self._stack([tag], left, [top - tag.height, top, top + tag.height])

    def mask(self, detection: Detection, colour: Colour) -> None:
        if detection.mask is not None:
            cover = Image.fromarray(detection.mask.to_array() * np.uint8(_TINT)).resize(self._image.size)
            self._image.paste(colour, mask=cover)

    def outline(self, detection: Detection, colour: Colour) -> None:
        if detection.corners and np.isfinite(detection.corners).all():
            ring = [self._point(x, y) for x, y in (*detection.corners, *detection.corners[:2])]
            self._draw.line(ring, colour, self._line, joint="curve")
        else:
            self._draw.rectangle(self._box(detection), outline=colour, width=self._line)
        points = {
            index: self._point(x, y)
            for index, (x, y, *confidence) in enumerate(detection.keypoints)
            if math.isfinite(x + y) and min(confidence, default=1) >= _SURE_KEYPOINT
        }
        for limb in _COCO_LIMBS if len(detection.keypoints) == _COCO_KEYPOINTS else ():
            for start, end in itertools.pairwise(limb):
                if start in points and end in points:
                    self._draw.line([points[start], points[end]], colour, self._line)
        for point in points.values():
            self._draw.circle(point, 1.5 * self._line, _PAPER, _INK)

    def caption(self, detection: Detection, colour: Colour) -> None:
        name = _short(detection.label)
        title = name if detection.track_id is None else f"{name} #{detection.track_id}"
        answers = [*map(_scored, detection.classifications[:1]), *_answer(detection.value)]
        tags = [_tag(f"{title}  {detection.score:.0%}", self._text_size, _INK, colour)]
        tags += [_tag(text, self._text_size, colour, _INK) for text in answers]
        left, top, _, bottom = self._box(detection)
        height = sum(tag.height for tag in tags)
        self._stack(tags, left, [top - height, top, bottom + 1, bottom + 1 - height])

    def legend(self, result: Drawable) -> None:
        if result.segmentation is None:
            texts = [*map(_scored, result.classifications[:_CLASSES_SHOWN]), *_answer(result.value)]
            tags = [_tag(text, self._text_size, _PAPER, _INK) for text in texts]
        else:
            tags = [
                _tag(_scored(each), self._text_size, _INK, _PALETTE[each.class_id % len(_PALETTE)])
                for each in result.classifications
                if each.class_id > 0 and each.score >= _LEAST_SHARE
            ]
        self._stack(tags, 3 * self._line, [3 * self._line])

    def _stack(self, tags: Sequence[Image.Image], left: int, tops: Sequence[int]) -> None:
        """Paste the tags below each other, from the first of `tops` at which they hide the least text."""
        width, height = max((tag.width for tag in tags), default=0), sum(tag.height for tag in tags)
        left = max(0, min(left, self._image.width - width))
        top = min(
            (max(0, min(top, self._image.height - height)) for top in tops),
            key=lambda top: np.count_nonzero(self._has_text[top : top + height, left : left + width]),
        )
        self._has_text[top : top + height, left : left + width] = True
        for tag in tags:
            self._image.paste(tag, (left, top))
            top += tag.height

    def _point(self, x: float, y: float) -> tuple[float, float]:
        return x * self._scale[0], y * self._scale[1]

    def _box(self, detection: Detection) -> tuple[int, int, int, int]:
        x1, y1, x2, y2 = (
            min(max(round(value * scale), 0), side - 1)
            for value, scale, side in zip(detection.box, self._scale * 2, self._image.size * 2, strict=True)
        )
        return min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)
