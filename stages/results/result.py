"""What a model found in a frame, as frozen values and as versioned plain data."""

import functools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import attrs
import numpy as np
from numpy.typing import NDArray

from headrace.errors import UsageError
from headrace.stages.pictures.picture import Picture
from headrace.stages.results.masks import Mask, Segmentation
from headrace.stages.results.plain import plain
from headrace.stages.results.values import BY_CONTENT, Box, Points, as_box, as_points, picture_of_array

if TYPE_CHECKING:
    import supervision

FORMAT_VERSION = 1  # new keys leave it alone; it rises when an old key changes its meaning

Outputs = Mapping[str, NDArray[Any]]


@attrs.frozen
class Classification:
    """One class that a picture may belong to."""

    label: str
    class_id: int
    score: float

    def to_dict(self) -> dict[str, Any]:
        return {"label": self.label, "class_id": int(self.class_id), "score": float(self.score)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls(data["label"], data["class_id"], data["score"])


def _classifications(items: Iterable[Classification]) -> tuple[Classification, ...]:
    return tuple(items)


@attrs.frozen
class Detection:
    """One object. `box` is (x1, y1, x2, y2) and each keypoint starts (x, y), in upright frame pixels.

    `classifications`, `outputs` and `value` hold a second model's answer for its crop.
    """

    label: str
    class_id: int
    score: float
    box: Box = attrs.field(converter=as_box)
    track_id: int | None = None
    keypoints: Points = attrs.field(default=(), converter=as_points, kw_only=True)
    mask: Mask | None = attrs.field(default=None, kw_only=True)
    classifications: tuple[Classification, ...] = attrs.field(
        default=(), converter=_classifications, kw_only=True
    )
    outputs: Outputs = attrs.field(factory=dict, eq=BY_CONTENT, hash=False, kw_only=True)
    value: Any = attrs.field(default=None, eq=BY_CONTENT, hash=False, kw_only=True)

    def to_dict(self) -> dict[str, Any]:
        data = {
            "label": self.label,
            "class_id": int(self.class_id),
            "score": float(self.score),
            "box": list(self.box),
        }
        if self.track_id is not None:
            data["track_id"] = int(self.track_id)
        if self.keypoints:
            data["keypoints"] = plain(self.keypoints)
        if self.mask is not None:
            data["mask"] = self.mask.to_dict()
        if self.classifications:
            data["classifications"] = [each.to_dict() for each in self.classifications]
        _write_answers(data, self.outputs, self.value)
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            **{key: data[key] for key in ("label", "class_id", "score", "box")},
            track_id=data.get("track_id"),
            keypoints=data.get("keypoints", ()),
            mask=Mask.from_dict(data["mask"]) if "mask" in data else None,
            **_read_answers(data),
        )


def _write_answers(data: dict[str, Any], outputs: Outputs, value: Any) -> None:
    if outputs:
        data["outputs"] = plain(outputs)
        data["output_types"] = {
            name: {"dtype": array.dtype.name, "shape": list(array.shape)} for name, array in outputs.items()
        }
    if value is not None:
        data["value"] = plain(value)


def _read_answers(data: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "classifications": map(Classification.from_dict, data.get("classifications", ())),
        "outputs": {
            name: np.array(data["outputs"][name], type["dtype"]).reshape(type["shape"])
            for name, type in data.get("output_types", {}).items()
        },
        "value": data.get("value"),
    }


def _detections(items: Iterable[Detection]) -> tuple[Detection, ...]:
    return tuple(items)


def _track_ids(items: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(int, items))


def _picture(image: Picture | NDArray[np.uint8] | None) -> Picture | None:
    return image if image is None or isinstance(image, Picture) else picture_of_array(image, "image")


@attrs.frozen(kw_only=True)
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
    classifications: tuple[Classification, ...] = attrs.field(default=(), converter=_classifications)
    segmentation: Segmentation | None = None
    outputs: Outputs = attrs.field(factory=dict, eq=BY_CONTENT, hash=False)
    value: Any = attrs.field(default=None, eq=BY_CONTENT, hash=False)
    ended_tracks: tuple[int, ...] = attrs.field(default=(), converter=_track_ids)
    _image: Picture | None = attrs.field(default=None, converter=_picture, eq=False, repr=False)

    @functools.cached_property
    def image(self) -> NDArray[np.uint8] | None:
        """The upright frame as RGB, of shape (height, width, 3). None unless the pipeline has `images`."""
        if self._image is None:
            return None
        from headrace.stages.pictures.images import to_rgb

        return to_rgb(self._image)

    def jpeg(self, *, annotate: bool = False, quality: int = 85) -> bytes:
        """`image` as a JPEG file's bytes. `annotate` draws what was found on it."""
        from headrace.stages.pictures.drawing import jpeg

        return jpeg(self, annotate=annotate, quality=quality)

    def to_supervision(self) -> "supervision.Detections":
        """The detections as `supervision.Detections`. A box without a track has the `tracker_id` -1."""
        from headrace.stages.results.interop import to_supervision

        return to_supervision(self.detections)

    def to_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` accepts: one line of `headrace run`."""
        data: dict[str, Any] = {
            "version": FORMAT_VERSION,
            "stream": self.stream,
            "source": self.source,
            "frame": self.frame,
            "time": self.time,
            "timestamp": self.timestamp,
            "width": self.width,
            "height": self.height,
            "detections": [each.to_dict() for each in self.detections],
            "classifications": [each.to_dict() for each in self.classifications],
        }
        if self.segmentation is not None:
            data["segmentation"] = self.segmentation.to_dict()
        _write_answers(data, self.outputs, self.value)
        if self.ended_tracks:
            data["ended_tracks"] = list(self.ended_tracks)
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
                **{key: data[key] for key in ("source", "timestamp", "ended_tracks") if key in data},
                detections=map(Detection.from_dict, data.get("detections", ())),
                segmentation=Segmentation.from_dict(data["segmentation"]) if "segmentation" in data else None,
                **_read_answers(data),
            )
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
            raise UsageError(
                f"This is not a result: {cause}. Pass what Result.to_dict gave, "
                "or json.loads of one line from `headrace run`."
            ) from None


@attrs.frozen(kw_only=True, eq=False)
class Findings:
    """What a head read from one row, before it is joined to a frame or, for a crop, to a detection."""

    detections: tuple[Detection, ...] = ()
    classifications: tuple[Classification, ...] = ()
    segmentation: Segmentation | None = None
    outputs: Outputs = attrs.field(factory=dict)
    value: Any = None
    weak_detections: tuple[Detection, ...] = ()  # below the user's threshold, for the tracker alone

    def to_result(
        self,
        *,
        stream: str,
        source: str,
        frame: int,
        time: float,
        timestamp: float | None,
        width: int,
        height: int,
        image: Picture | None = None,
    ) -> Result:
        """The bytes of `image` may be on loan, so they are copied."""
        return Result(
            stream=stream,
            source=source,
            frame=frame,
            time=time,
            timestamp=timestamp,
            width=width,
            height=height,
            detections=self.detections,
            classifications=self.classifications,
            segmentation=self.segmentation,
            outputs=self.outputs,
            value=self.value,
            image=image and image.detached(),
        )
