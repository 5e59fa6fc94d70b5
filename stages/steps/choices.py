"""Which model a stream gets, and which of its boxes the stream keeps."""

import math
import zlib

import attrs
import numpy as np

from headrace.errors import UsageError
from headrace.stages.models.classes import choose_classes
from headrace.stages.models.heads.boxes import Detector
from headrace.stages.models.heads.custom import UserHead
from headrace.stages.models.model import Model
from headrace.stages.results.boxes import Boxes
from headrace.stages.sources.source import Source
from headrace.stages.tracking.settings import Tracker, prepare_model

_BEYOND_ANY_CLASS = 2**20


@attrs.frozen(eq=False)
class Choice:
    model: Model  # as the tracker needs it, if there is one
    score: float = math.inf  # from which boxes are reported
    weak_score: float = math.inf  # from which the tracker gets them
    class_ids: frozenset[int] | None = None

    def model_at(self, score: float) -> Model:
        """The model that reports boxes from this score on."""
        head = self.model.head
        if not isinstance(head, Detector | UserHead) or score == head.filter.score:
            return self.model
        head = attrs.evolve(head, filter=attrs.evolve(head.filter, score=score))
        return attrs.evolve(self.model, head=head.with_weak_detections(head.filter.weak_score))


def choose(usual: Model, tracker: Tracker | None, source: Source | None = None) -> Choice:
    """Raises if the source's settings do not suit its model, which is `usual` unless it has its own."""
    model = source.model if source and source.model else usual
    model = model if tracker is None else prepare_model(model, tracker)
    if source and source.tiles and model.graph.states:
        raise UsageError(
            f"{model.name} carries state from frame to frame, which tiles would mix up. Leave tiles out."
        )
    if not isinstance(model.head, Detector | UserHead):
        for setting in ("classes", "score", "tiles"):
            if getattr(source, setting, None) is not None:
                raise UsageError(
                    f"A source's {setting} applies to boxes, and {model.name} gives none. Leave it out."
                )
        return Choice(model)
    own = model.head.filter
    kept = choose_classes(model.labels, source.classes).kept if source else None
    if kept and own.classes.kept and (missing := kept - own.classes.kept):
        raise UsageError(
            f"A source asks for the class {own.classes.label(min(missing))!r}, and {model.name} was loaded "
            "without it. Add it to the model's classes."
        )
    score = own.score if source is None or source.score is None else float(source.score)
    return Choice(model, score, min(score, own.weak_score), kept)


def filtered(boxes: Boxes, choices: list[Choice]) -> Boxes:
    """What each owner's choice keeps."""
    scores = np.array([(each.score, each.weak_score) for each in choices])[boxes.owners].T
    is_kept = boxes.scores >= scores[1]
    for class_ids in {each.class_ids for each in choices if each.class_ids}:
        is_choosy = np.array([each.class_ids == class_ids for each in choices])[boxes.owners]
        is_kept &= ~is_choosy | np.isin(boxes.class_ids, list(class_ids))
    return attrs.evolve(boxes, is_weak=boxes.is_weak | (boxes.scores < scores[0])).take(is_kept.nonzero()[0])


class ClassNumbers:
    """Gives each label one number in all of a step's models, so that tracks outlive a change of model."""

    def __init__(self, first: Model) -> None:
        self._labels = first.labels
        self._numbers = {label: number for number, label in reversed(list(enumerate(first.labels or ())))}

    def renumbered(self, boxes: Boxes, model: Model) -> Boxes:
        if model.labels is self._labels or model.labels == self._labels:
            return boxes
        numbers = {class_id: self._number(label) for class_id, label in boxes.labels.items()}
        return attrs.evolve(
            boxes,
            class_ids=np.array([numbers[each] for each in boxes.class_ids.tolist()], np.intp),
            labels={numbers[class_id]: label for class_id, label in boxes.labels.items()},
            own_ids=boxes.class_ids,
        )

    def _number(self, label: str) -> int:
        """The same in every pipeline, since tracks may move to another."""
        return self._numbers.get(label, _BEYOND_ANY_CLASS + zlib.crc32(ascii(label).encode()))
