"""The tracker's settings, and what they ask of a model."""

from typing import TYPE_CHECKING

import attrs

from headrace.checks import check_fraction, check_number
from headrace.errors import UsageError

if TYPE_CHECKING:
    from headrace.stages.models.model import Model


@attrs.frozen(kw_only=True)
class Tracker:
    """Settings for tracking. Each stream gets tracks of its own, so one Tracker can serve any number.

    A track ends once its object has been missing for `lost_seconds` of presentation time. Boxes from
    `low_score` up to the model's `score` are not reported, but keep a track going. A box gets its id at its
    object's second sighting, or from `sure_score` up at the first.
    """

    lost_seconds: float = 1.0
    low_score: float = 0.1
    sure_score: float | None = None

    def __attrs_post_init__(self) -> None:
        check_number("lost_seconds", self.lost_seconds, zero=True)
        check_fraction("low_score", self.low_score)
        if self.sure_score is not None:
            check_fraction("sure_score", self.sure_score)


def patience(tracker: Tracker) -> float:
    """The seconds for which a missing object is waited for."""
    return tracker.lost_seconds


def prepare_model(model: "Model", tracker: Tracker) -> "Model":
    """The same model, whose findings also hold the weak boxes that the tracker wants."""
    from headrace.stages.models.heads.boxes import Detector
    from headrace.stages.models.heads.custom import UserHead

    if not isinstance(model.head, Detector | UserHead):
        raise UsageError(
            f"Tracking needs boxes, and {model.name} gives none as it is loaded (preset {model.preset!r}). "
            "Use a detector, or a head= that returns Candidates."
        )
    return attrs.evolve(model, head=model.head.with_weak_detections(float(tracker.low_score)))
