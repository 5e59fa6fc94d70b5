"""The tracker's settings, and what they ask of a model."""

import attrs

from headrace.checks import check_fraction, check_number
from headrace.errors import UsageError
from headrace.stages.models.heads.boxes import Detector
from headrace.stages.models.heads.custom import RawHead, UserHead
from headrace.stages.models.model import Model


@attrs.frozen(kw_only=True)
class Tracker:
    """Settings for tracking. Each stream gets tracks of its own, so one Tracker can serve any number.

    A track ends once its object has been missing for `lost_seconds` of presentation time. Boxes from
    `low_score` up to the model's `score` are not reported, but keep a track going. A box gets its id at its
    object's second sighting, unless there is a `start_score`: then only boxes from that score up start a
    track, and get its id at once. `appearance` is a model that gives an embedding of a box. With it, a
    missing object is waited for until `recall_seconds` have passed too.
    """

    lost_seconds: float = 1.0
    low_score: float = 0.1
    start_score: float | None = None
    appearance: Model | None = None
    recall_seconds: float = 5.0

    def __attrs_post_init__(self) -> None:
        check_number("lost_seconds", self.lost_seconds, zero=True)
        check_number("recall_seconds", self.recall_seconds, zero=True)
        check_fraction("low_score", self.low_score)
        if self.start_score is not None:
            check_fraction("start_score", self.start_score)
        if self.appearance is not None:
            _check_embedder(self.appearance)


def _check_embedder(model: object) -> None:
    if not isinstance(model, Model):
        raise UsageError(f"appearance needs a model, not a {type(model).__name__}. Pass headrace.load(...).")
    if model.graph.states:
        raise UsageError(
            f"{model.name} carries state from frame to frame, and boxes have no such order. "
            "Use an appearance model without state."
        )
    sizes = [each.type.size for each in model.graph.outputs.values()]
    is_a_vector = isinstance(model.head, RawHead) and len(sizes) == 1 and sizes[0] > 1
    if not (is_a_vector or isinstance(model.head, UserHead)):
        raise UsageError(
            f"appearance needs one embedding for each box, and {model.name} gives none as it is loaded "
            f"(preset {model.preset!r}). Load it with preset='embedding', or name one layer, as in "
            "load('resnet18', outputs=['global_pool'])."
        )


def patience(tracker: Tracker) -> float:
    """The seconds for which a missing object is waited for."""
    return max(tracker.lost_seconds, 0 if tracker.appearance is None else tracker.recall_seconds)


def prepare_model(model: Model, tracker: Tracker) -> Model:
    """The same model, whose findings also hold the weak boxes that the tracker wants."""
    if not isinstance(model.head, Detector | UserHead):
        raise UsageError(
            f"Tracking needs boxes, and {model.name} gives none as it is loaded (preset {model.preset!r}). "
            "Use a detector, or a head= that returns Candidates."
        )
    return attrs.evolve(model, head=model.head.with_weak_detections(float(tracker.low_score)))
