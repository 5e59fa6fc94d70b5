"""What a model found in a frame, as frozen values and as versioned plain data."""

import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import attrs
import numpy as np
from numpy.typing import NDArray

from headrace.errors import UsageError
from headrace.pipeline.events import Event, as_events
from headrace.stages.pictures.picture import Picture
from headrace.stages.results.boxes import Row, Span
from headrace.stages.results.detection import (
    Classification,
    Detection,
    Outputs,
    as_classifications,
    detections_of,
    dicts_of,
    read_answers,
    write_answers,
)
from headrace.stages.results.findings import Answer
from headrace.stages.results.masks import Segmentation
from headrace.stages.results.values import BY_CONTENT, picture_of_array
from headrace.stages.zones.tally import Tally

if TYPE_CHECKING:
    import supervision

FORMAT_VERSION = 1  # new keys leave it alone; it rises when an old key changes its meaning
_ROWS = "_rows"


def _detections(items: Iterable[Detection]) -> tuple[Detection, ...]:
    return tuple(items)


def _track_ids(items: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(int, items))


def _picture(image: Picture | NDArray[np.uint8] | None) -> Picture | None:
    return image if image is None or isinstance(image, Picture) else picture_of_array(image, "image")


@attrs.frozen(kw_only=True, slots=False)
class Result:
    """All that is known of one frame. Every field has a default, so that tests can make their own."""

    stream: str = ""
    source: str = ""
    frame: int = 0
    time: float = 0.0
    timestamp: float | None = None
    width: int = 0
    height: int = 0
    detections: tuple[Detection, ...] = attrs.field(default=(), converter=_detections)
    classifications: tuple[Classification, ...] = attrs.field(default=(), converter=as_classifications)
    segmentation: Segmentation | None = None
    outputs: Outputs = attrs.field(factory=dict, eq=BY_CONTENT, hash=False)
    value: Any = attrs.field(default=None, eq=BY_CONTENT, hash=False)
    ended_tracks: tuple[int, ...] = attrs.field(default=(), converter=_track_ids)
    still: bool = False  # the picture had not changed, so this repeats what the model last found
    events: tuple[Event, ...] = attrs.field(default=(), converter=as_events)
    _tally: Tally | None = attrs.field(default=None, alias="_tally", eq=False, repr=False)
    _image: Picture | None = attrs.field(default=None, converter=_picture, eq=False, repr=False)

    @functools.cached_property
    def image(self) -> NDArray[np.uint8] | None:
        """The upright frame as RGB, of shape (height, width, 3). None unless the pipeline has `images`."""
        if self._image is None:
            return None
        from headrace.stages.pictures.images import to_rgb

        return to_rgb(self._image)

    @property
    def _pixel_aspect(self) -> float:
        return 1.0 if self._image is None else self._image.layout.upright_aspect

    def _closed_by(self, events: tuple[Event, ...]) -> "Result":
        return with_events(self, self.events + events, self._tally and self._tally.ended(self.time)[0])

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """An earlier release's pickle lacks the newer fields."""
        vars(self).update({"still": False, "events": (), "_tally": None}, **fields)

    def __getstate__(self) -> dict[str, Any]:
        derived = ("image", _ROWS) if unread_rows(self) is None else ("image",)
        return {name: value for name, value in vars(self).copy().items() if name not in derived}

    def jpeg(self, *, annotate: bool = False, quality: int = 85) -> bytes:
        """`image` as a JPEG file's bytes. `annotate` draws what was found on it."""
        from headrace.stages.results.drawing import jpeg

        return jpeg(self, annotate=annotate, quality=quality)

    def to_supervision(self) -> "supervision.Detections":
        """The detections as `supervision.Detections`. A box without a track has the `tracker_id` -1."""
        from headrace.stages.results.interop import to_supervision

        return to_supervision(self.detections)

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts: one line of `headrace run`."""
        rows = unread_rows(self)
        data: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "stream": self.stream,
            "source": self.source,
            "frame": self.frame,
            "time": self.time,
            "timestamp": self.timestamp,
            "width": self.width,
            "height": self.height,
            "detections": [each.to_dict() for each in self.detections] if rows is None else dicts_of(rows),
            "classifications": [each.to_dict() for each in self.classifications],
        }
        if self.segmentation is not None:
            data["segmentation"] = self.segmentation.to_dict()
        write_answers(data, self.outputs, self.value)
        if self.ended_tracks:
            data["ended_tracks"] = list(self.ended_tracks)
        if self.still:
            data["still"] = True
        if self.events:
            data["events"] = [each.to_dict() for each in self.events]
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`. Keys that it does not know are passed over."""
        version = data.get("version", FORMAT_VERSION) if isinstance(data, Mapping) else FORMAT_VERSION
        if version != FORMAT_VERSION:
            raise UsageError(
                f"This result has format version {version!r}, and this Headrace reads version "
                f"{FORMAT_VERSION}. Upgrade Headrace to read it."
            )
        try:
            return cls(
                **{key: data[key] for key in ("stream", "frame", "time", "width", "height")},
                **{key: data[key] for key in ("source", "timestamp", "ended_tracks", "still") if key in data},
                detections=map(Detection.from_dict, data.get("detections", ())),
                segmentation=Segmentation.from_dict(data["segmentation"]) if "segmentation" in data else None,
                events=map(Event.from_dict, data.get("events", ())),
                **read_answers(data),
            )
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
            raise UsageError(
                f"This is not a result: {cause}. Pass what Result.to_dict gave, "
                "or json.loads of one line from `headrace run`."
            ) from None


class _DetectionsOnDemand:
    """Reached only while a result has no `detections` of its own."""

    def __get__(self, result: Result | None, kind: type) -> object:
        if result is None:
            return self
        fields = vars(result)
        return fields.setdefault("detections", detections_of(fields[_ROWS]))  # all threads get the same


Result.detections = _DetectionsOnDemand()  # type: ignore[assignment]


def unread_rows(result: Result) -> Iterable[Row] | None:
    """A result's boxes, if they have not become Detections."""
    fields = vars(result)
    return None if "detections" in fields else fields[_ROWS]


def rows_of(result: Result) -> Iterable[Row]:
    rows = unread_rows(result)
    if rows is None:
        return [
            (each.label, each.class_id, each.score, each.box, each.track_id, None)
            for each in result.detections
        ]
    return rows


def track_ids_of(result: Result) -> list[int]:
    """Its boxes stay unread."""
    if isinstance(rows := unread_rows(result), Span):
        ids = rows.boxes.track_ids
        return [] if ids is None else list(filter(None, ids[rows.start : rows.stop].tolist()))
    return [track_id for _, _, _, _, track_id, _ in rows_of(result) if track_id is not None]


def fields_but_boxes(result: Result) -> dict[str, Any]:
    fields = vars(result).copy()
    for name in ("detections", _ROWS, "image"):
        fields.pop(name, None)
    return fields


def from_fields(fields: dict[str, Any], rows: Iterable[Row]) -> Result:
    """It takes the dict over. Nothing is checked or converted."""
    result, fields[_ROWS] = object.__new__(Result), rows
    object.__setattr__(result, "__dict__", fields)
    return result


def tally_of(result: Result) -> Tally | None:
    """How its stream's zones and lines stand."""
    return result._tally


def with_events(result: Result, events: tuple[Event, ...], tally: Tally | None) -> Result:
    """A copy whose boxes stay unread. Nothing is checked or converted."""
    copy = object.__new__(type(result))
    object.__setattr__(copy, "__dict__", {**vars(result), "events": events, "_tally": tally})
    return copy


def with_pixels(result: Result, image: NDArray[np.uint8]) -> Result:
    """A copy to draw, with other pixels of the same shape."""
    copy = with_events(result, result.events, result._tally)
    vars(copy)["image"] = image
    return copy


def new_result(
    stream: str,
    source: str,
    frame: int,
    time: float,
    timestamp: float | None,
    size: tuple[int, int],
    answer: Answer,
    rows: Iterable[Row],
    ended_tracks: tuple[int, ...] = (),
    image: Picture | None = None,
    still: bool = False,
) -> Result:
    """A result that makes its Detections when they are first read. Nothing is checked or converted."""
    result = object.__new__(Result)
    fields = {
        "stream": stream,
        "source": source,
        "frame": frame,
        "time": time,
        "timestamp": timestamp,
        "width": size[0],
        "height": size[1],
        _ROWS: rows,
        "classifications": answer.classifications,
        "segmentation": answer.segmentation,
        "outputs": answer.outputs or {},
        "value": answer.value,
        "ended_tracks": ended_tracks,
        "still": still,
        "events": (),
        "_tally": None,
        "_image": image,
    }
    object.__setattr__(result, "__dict__", fields)
    return result
