"""One object or class that a model found, as a frozen value and as plain data."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import NDArray

from headrace.plain import plain
from headrace.stages.results.boxes import Row
from headrace.stages.results.masks import Mask, Segmentation
from headrace.stages.results.values import BY_CONTENT, Box, Points, as_box, as_points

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


def as_classifications(items: Iterable[Classification]) -> tuple[Classification, ...]:
    return tuple(items)


def as_detections(items: Iterable["Detection"]) -> tuple["Detection", ...]:
    return tuple(items)


@attrs.frozen
class Detection:
    """One object. `box` is (x1, y1, x2, y2) and each keypoint starts (x, y), in upright frame pixels.

    An oriented box has four `corners`, in turn around it, and `box` is the upright one that holds them.
    `detections`, `classifications`, `outputs` and `value` hold further models' answers for its crop.
    """

    label: str
    class_id: int
    score: float
    box: Box = attrs.field(converter=as_box)
    track_id: int | None = None
    keypoints: Points = attrs.field(default=(), converter=as_points, kw_only=True)
    corners: Points | None = attrs.field(
        default=None, converter=attrs.converters.optional(as_points), kw_only=True
    )
    mask: Mask | None = attrs.field(default=None, kw_only=True)
    classifications: tuple[Classification, ...] = attrs.field(
        default=(), converter=as_classifications, kw_only=True
    )
    detections: tuple["Detection", ...] = attrs.field(default=(), converter=as_detections, kw_only=True)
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
        if self.corners is not None:
            data["corners"] = plain(self.corners)
        if self.mask is not None:
            data["mask"] = self.mask.to_dict()
        if self.classifications:
            data["classifications"] = [each.to_dict() for each in self.classifications]
        if self.detections:
            data["detections"] = [each.to_dict() for each in self.detections]
        write_answers(data, self.outputs, self.value)
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            **{key: data[key] for key in ("label", "class_id", "score", "box")},
            track_id=data.get("track_id"),
            keypoints=data.get("keypoints", ()),
            corners=data.get("corners"),
            mask=Mask.from_dict(data["mask"]) if data.get("mask") else None,
            detections=map(cls.from_dict, data.get("detections", ())),
            **read_answers(data),
        )


class _Draft(Detection):
    """A Detection that is not frozen yet."""

    __slots__ = ()
    __init__, __setattr__, __delattr__ = object.__init__, object.__setattr__, object.__delattr__


def detections_of(rows: Iterable[Row]) -> tuple[Detection, ...]:
    """A head's rows need no converting, and the constructor would take five times as long."""
    detections = []
    new: Any = _Draft
    for row in rows:
        draft = new()
        draft.label, draft.class_id, draft.score, draft.box, draft.track_id, details = row
        draft.keypoints = draft.classifications = draft.detections = ()
        draft.corners = draft.mask = draft.value = None
        draft.outputs = {}
        if details:
            for name, value in details.items():
                setattr(draft, name, value)
        draft.__class__ = Detection
        detections.append(draft)
    return tuple(detections)


def dicts_of(rows: Iterable[Row]) -> list[dict[str, Any]]:
    """What `Detection.to_dict` gives for each row."""
    dicts = []
    for row in rows:
        label, class_id, score, box, track_id, details = row
        data = {"label": label, "class_id": class_id, "score": score, "box": list(box)}
        if track_id is not None:
            data["track_id"] = track_id
        dicts.append(detections_of([row])[0].to_dict() if details else data)
    return dicts


def write_answers(data: dict[str, Any], outputs: Outputs, value: Any) -> None:
    if outputs:
        data["outputs"] = plain(outputs)
        data["output_types"] = {
            name: {"dtype": array.dtype.name, "shape": list(array.shape)} for name, array in outputs.items()
        }
    if isinstance(value, tuple) and value and all(isinstance(each, Detection) for each in value):
        data["value"], data["value_type"] = list(map(_as_a_value, value)), "detections"
    elif isinstance(value, Segmentation):
        data["value"], data["value_type"] = plain(value), "segmentation"
    elif value is not None:
        data["value"] = plain(value)


def _as_a_value(detection: Detection) -> dict[str, Any]:
    """Format 1 gives a box inside a value these keys even when they are empty, and its mask a width."""
    data: dict[str, Any] = dict.fromkeys(("label", "class_id", "score", "box", "track_id"))
    data |= {"keypoints": [], "mask": None, "classifications": [], "outputs": {}, "value": None}
    data |= detection.to_dict()
    if detection.mask is not None:
        data["mask"] |= plain(detection.mask)
    return data


def _read_value(value: Any, kind: str | None) -> Any:
    if kind == "detections":
        return tuple(map(Detection.from_dict, value))
    if kind == "segmentation":
        return Segmentation(np.array(value["class_ids"], np.int32), value["box"])
    return value


def read_answers(data: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "classifications": map(Classification.from_dict, data.get("classifications", ())),
        "outputs": {
            name: np.array(data["outputs"][name], type["dtype"]).reshape(type["shape"])
            for name, type in data.get("output_types", {}).items()
        },
        "value": _read_value(data.get("value"), data.get("value_type")),
    }
