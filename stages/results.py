"""What a model found in a frame, as frozen values and as versioned plain data."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import NDArray

from headrace.errors import UsageError
from headrace.stages.plain import plain

FORMAT_VERSION = 1  # new keys leave it alone; it rises when an old key changes its meaning

Box = tuple[float, float, float, float]


def _box(values: Iterable[float]) -> Box:
    x1, y1, x2, y2 = values
    return float(x1), float(y1), float(x2), float(y2)


def _points(points: Iterable[Iterable[float]]) -> tuple[tuple[float, ...], ...]:
    return tuple([tuple(map(float, point)) for point in points])


def _same(a: Any, b: Any) -> bool:
    """Equality that reaches the arrays inside containers."""
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        both_float = all(np.asarray(each).dtype.kind == "f" for each in (a, b))
        return np.array_equal(a, b, equal_nan=both_float)
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b)


_BY_CONTENT = attrs.cmp_using(eq=_same, require_same_type=False)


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


@attrs.frozen
class Detection:
    """One object. `box` is (x1, y1, x2, y2) and each keypoint starts (x, y), in upright frame pixels."""

    label: str
    class_id: int
    score: float
    box: Box = attrs.field(converter=_box)
    track_id: int | None = None
    keypoints: tuple[tuple[float, ...], ...] = attrs.field(default=(), converter=_points, kw_only=True)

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
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        label, class_id, score, box = (data[key] for key in ("label", "class_id", "score", "box"))
        return cls(label, class_id, score, box, data.get("track_id"), keypoints=data.get("keypoints", ()))


@attrs.frozen
class Segmentation:
    """A class for each cell of a grid, at the model's resolution, that covers `box` of the frame."""

    class_ids: NDArray[np.integer[Any]] = attrs.field(eq=_BY_CONTENT, hash=False, repr=False)
    box: Box = attrs.field(converter=_box)

    def to_frame(self, width: int, height: int) -> NDArray[np.int32]:
        """The class of each pixel of a frame of that size, or -1 where the model did not look."""
        x1, y1, x2, y2 = self.box
        bordered = np.pad(self.class_ids.astype(np.int32), 1, constant_values=-1)

        def cells(pixels: int, start: float, end: float, count: int) -> NDArray[np.intp]:
            position = (np.arange(pixels) + 0.5 - start) * count / (end - start)
            return np.clip(np.floor(position).astype(np.intp), -1, count) + 1

        rows, columns = self.class_ids.shape
        return bordered.take(cells(height, y1, y2, rows), 0).take(cells(width, x1, x2, columns), 1)

    def to_dict(self) -> dict[str, Any]:
        flat = self.class_ids.ravel()
        starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
        return {
            "box": list(self.box),
            "shape": list(self.class_ids.shape),
            "class_ids": flat[starts].tolist(),
            "run_lengths": np.diff(starts, append=flat.size).tolist(),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        flat = np.repeat(np.array(data["class_ids"], np.int32), data["run_lengths"])
        return cls(flat.reshape(data["shape"]), data["box"])


def _detections(items: Iterable[Detection]) -> tuple[Detection, ...]:
    return tuple(items)


def _classifications(items: Iterable[Classification]) -> tuple[Classification, ...]:
    return tuple(items)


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
    outputs: Mapping[str, NDArray[Any]] = attrs.field(factory=dict, eq=_BY_CONTENT, hash=False)
    value: Any = attrs.field(default=None, eq=_BY_CONTENT, hash=False)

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
        if self.outputs:
            data["outputs"] = plain(self.outputs)
            data["output_types"] = {
                name: {"dtype": array.dtype.name, "shape": list(array.shape)}
                for name, array in self.outputs.items()
            }
        if self.value is not None:
            data["value"] = plain(self.value)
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
                **{key: data[key] for key in ("source", "timestamp", "value") if key in data},
                detections=map(Detection.from_dict, data.get("detections", ())),
                classifications=map(Classification.from_dict, data.get("classifications", ())),
                segmentation=Segmentation.from_dict(data["segmentation"]) if "segmentation" in data else None,
                outputs={
                    name: np.array(data["outputs"][name], type["dtype"]).reshape(type["shape"])
                    for name, type in data.get("output_types", {}).items()
                },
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
    outputs: Mapping[str, NDArray[Any]] = attrs.field(factory=dict)
    value: Any = None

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
    ) -> Result:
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
        )
