"""A class that no model reports would stay in plain view, so it is refused before any video is written."""

from collections.abc import Iterable, Iterator

from headrace import Crops, Model
from headrace.cli.job import Job
from headrace.errors import UsageError
from headrace.stages.models.classes import choose_classes
from headrace.stages.models.heads.boxes import Detector
from headrace.stages.steps.wiring import steps_of
from headrace.stages.zones.places import as_classes


def check_blurred(job: Job) -> None:
    if not (blur := (job.output.video or {}).get("blur")):
        return
    own = {(each.model or job.model, each.classes) for each in job.sources.values()}
    models = [*own, *((model, None) for model in _cropping(steps_of(job.settings.get("then"))))]
    detectors = [(model, classes) for model, classes in models if isinstance(model.head, Detector)]
    if not detectors:
        raise UsageError(f"Blurring hides what is in boxes, and {job.model.name} gives none. Use a detector.")
    for wanted in () if blur is True else as_classes(blur, "blur") or ():
        if not any(_reports(model, classes, str(wanted)) for model, classes in detectors):
            raise UsageError(
                f"Cannot blur {wanted!r}: no model here reports that class. Spell it as its label is, and "
                "name it among the classes if you choose some."
            )


def _cropping(steps: Iterable[object]) -> Iterator[Model]:
    for step in steps:
        if isinstance(step, Crops):
            yield step.model
            yield from _cropping(step.then)


def _reports(model: Model, classes: Iterable[str | int] | None, wanted: str) -> bool:
    assert isinstance(model.head, Detector)
    labelled = {class_id for class_id, label in enumerate(model.labels or ()) if label == wanted}
    ids = labelled | ({int(wanted)} if wanted.isdecimal() else set())
    for kept in (model.head.filter.classes.kept, choose_classes(model.labels, classes).kept):
        ids = ids & kept if kept else ids
    return bool(ids)
