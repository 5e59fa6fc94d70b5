"""Results in the types of other libraries."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace.errors import UsageError
from headrace.stages.results.detection import Detection

if TYPE_CHECKING:
    import supervision

_NO_TRACK = -1  # what supervision's own trackers give an unconfirmed box


def to_supervision(detections: Sequence[Detection]) -> "supervision.Detections":
    try:
        import supervision
    except ImportError as error:
        raise UsageError(
            f'Cannot import supervision: {error}. Install it: pip install "headrace[supervision]"'
        ) from None
    masks = [each.mask.to_array() for each in detections if each.mask is not None]
    data: dict[str, Any] = {"class_name": np.array([each.label for each in detections], str)}
    if detections and all(each.corners for each in detections):
        data[supervision.config.ORIENTED_BOX_COORDINATES] = np.array(
            [each.corners for each in detections], np.float32
        )
    return supervision.Detections(
        xyxy=np.array([each.box for each in detections], np.float32).reshape(-1, 4),
        mask=np.stack(masks) if masks and len(masks) == len(detections) else None,
        confidence=np.array([each.score for each in detections], np.float32),
        class_id=np.array([each.class_id for each in detections], int),
        tracker_id=np.array(
            [_NO_TRACK if each.track_id is None else each.track_id for each in detections], int
        ),
        data=data,
    )
