"""How a user joins models and stages into a graph, and the check of that graph before the first frame."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import attrs

from headrace.errors import UsageError
from headrace.pipeline import Frame, Stage
from headrace.pipeline.ports import Kind, Port, check_link, ports
from headrace.pipeline.stage import check_stage
from headrace.stages.models.classes import choose_classes
from headrace.stages.models.heads.boxes import Detector
from headrace.stages.models.heads.custom import UserHead
from headrace.stages.models.heads.instances import Keypoints
from headrace.stages.models.model import Model
from headrace.stages.results.result import Result
from headrace.stages.steps.crops import Crops
from headrace.stages.tracking.settings import Tracker, prepare_model


class Fork:
    """Sends each frame down every branch at once, and joins what they make of it.

    A branch is a step or a list of steps; an empty list passes its input on. `join` is a stage that takes a
    tuple with one value from each branch. Without it, the branches' results are merged into one.
    """

    def __init__(self, *branches: "Chain", join: Stage[Any, Any] | None = None) -> None:
        if len(branches) < 2:
            raise UsageError("A Fork needs two branches or more, each an argument: Fork(first, second).")
        if not isinstance(join, Stage | None):
            raise UsageError(f"join is {join!r}. Pass a headrace.Stage that takes a tuple, or leave it out.")
        self.branches, self.join = tuple(map(steps_of, branches)), join


Step: TypeAlias = Model | Tracker | Crops | Fork | Stage[Any, Any]
Chain: TypeAlias = Step | Sequence[Step]


def steps_of(chain: Chain | None) -> tuple[Step, ...]:
    if chain is None:
        return ()
    return tuple(chain) if isinstance(chain, Sequence) and not isinstance(chain, str) else (chain,)


class _Merge(Stage[tuple[Result, ...], Result]):
    name = "merge"

    def process(self, frame: Frame[tuple[Result, ...]]) -> Result:
        return merge_results(frame.value)


def merge_results(results: Sequence[Result]) -> Result:
    for result in results:
        if not isinstance(result, Result):
            raise TypeError(f"a branch gave {type(result).__name__}, not a Result. Give the Fork a join")
    names = {name for result in results for name in result.outputs}
    return attrs.evolve(
        results[0],
        detections=_once_each([each for result in results for each in result.detections]),
        classifications=_once_each([each for result in results for each in result.classifications]),
        ended_tracks=sorted({each for result in results for each in result.ended_tracks}),
        events=_once_each([each for result in results for each in result.events]),
        segmentation=_only("a segmentation", [result.segmentation for result in results]),
        value=_only("a value", [result.value for result in results]),
        outputs={
            name: _only(f"an output {name!r}", [result.outputs.get(name) for result in results])
            for name in sorted(names)
        },
    )


def _once_each(values: Sequence[Any]) -> list[Any]:
    """What came into the fork may come out of several branches."""
    return list({id(value): value for value in values}.values())


def _only(what: str, values: Sequence[Any]) -> Any:
    given = _once_each([value for value in values if value is not None])
    if len(given) > 1:
        raise UsageError(f"Two branches give {what}, and a result holds one. Give the Fork a join.")
    return given[0] if given else None


@attrs.frozen(eq=False)
class ModelStep:
    model: Model
    tracker: Tracker | None = None
    appearance: "CropsStep | None" = None  # the tracker's


@attrs.frozen(eq=False)
class CropsStep:
    crops: Crops
    labels: frozenset[str] | None  # of the detections to crop
    model: Model  # as `align` needs it
    then: Sequence["CropsStep"]


@attrs.frozen(eq=False)
class ForkStep:
    branches: Sequence[Sequence["CheckedStep"]]


CheckedStep: TypeAlias = ModelStep | CropsStep | ForkStep | Stage[Any, Any]
_RESULT = Port.of(Result)


@attrs.frozen
class _Flow:
    """What is known of the values at one place in the graph."""

    giver: str
    port: Port | None  # None before the first model, where there is only a picture
    detectors: tuple[Model, ...] = ()
    trackers: frozenset[ModelStep] = frozenset()
    inner_detectors: tuple[Model, ...] = ()  # their boxes lie inside those of the `detectors`
    is_edited: bool = False  # by a user's stage, which may have made boxes or ids of its own


def check_wiring(chain: Sequence[Step], stream_models: Sequence[Model] = ()) -> list[CheckedStep]:
    """Some streams may have `stream_models` in place of the first model."""
    steps, flow = _Checker(stream_models).chain(chain, _Flow("the source", None))
    _link(flow, "the pipeline's consumer", _RESULT)
    return steps


def model_steps(steps: Sequence[CheckedStep]) -> list[ModelStep | CropsStep]:
    found: list[ModelStep | CropsStep] = []
    for step in steps:
        if isinstance(step, ForkStep):
            found += model_steps([each for branch in step.branches for each in branch])
        elif isinstance(step, CropsStep):
            found += [step, *model_steps(step.then)]
        elif isinstance(step, ModelStep):
            found += [step, step.appearance] if step.appearance else [step]
    return found


def user_stages(steps: Sequence[CheckedStep]) -> list[Stage[Any, Any]]:
    found = []
    for step in steps:
        if isinstance(step, ForkStep):
            found += user_stages([each for branch in step.branches for each in branch])
        elif isinstance(step, Stage) and not isinstance(step, _Merge):
            found.append(step)
    return found


def _link(flow: _Flow, taker: str, taken: Port) -> None:
    if flow.port is None:
        raise UsageError(
            f"The stages do not fit: {flow.giver} gives a picture, which only a model can read, "
            f"but {taker} takes {taken}. Start the pipeline, and each branch of a first Fork, with a model."
        )
    check_link(flow.giver, flow.port, taker, taken)


def _detectors(models: Sequence[Model]) -> tuple[Model, ...]:
    return tuple(model for model in models if isinstance(model.head, Detector | UserHead))


def _crops_step(crops: Crops, flow: _Flow, may_have_tracks: bool) -> CropsStep:
    model, name = crops.model, f"Crops({crops.model.name!r})"
    if not (flow.detectors or flow.is_edited):
        raise UsageError(f"{name} takes boxes, and {flow.giver} gives none. Put a detector before it.")
    if crops.refresh and not may_have_tracks:
        raise UsageError(f"refresh reuses a track's answer, and {name} follows no tracker. Add track=True.")
    labels = _labels_to_crop(crops, flow)
    if crops.align is not None:
        if not (flow.is_edited or any(map(_may_give_keypoints, flow.detectors))):
            raise UsageError(
                f"align takes keypoints, and the boxes that reach {name} have none. Put it in the then of a "
                "Crops whose model finds them, or leave align out."
            )
        target = attrs.evolve(model.feed.target, is_warped=True)
        model = attrs.evolve(model, feed=attrs.evolve(model.feed, target=target))
    inside = _Flow(name, _RESULT, _detectors([model]))
    return CropsStep(
        crops, labels, model, [_crops_step(each, inside, may_have_tracks) for each in crops.then]
    )


def _may_give_keypoints(model: Model) -> bool:
    return not isinstance(model.head, Detector) or isinstance(model.head.extra, Keypoints)


def _labels_to_crop(crops: Crops, flow: _Flow) -> frozenset[str] | None:
    if crops.classes is None:
        return None
    known = tuple(label for model in flow.detectors for label in model.labels or ())
    for model in flow.inner_detectors:
        for label in model.labels or ():
            if label in crops.classes and label not in known:
                raise UsageError(
                    f"{model.name} finds {label!r} inside other boxes. To crop those, nest the steps: "
                    f"Crops({model.name}, then=Crops({crops.model.name}))."
                )
    is_numbered = any(model.labels is None for model in flow.detectors[:1])  # ids are the first model's
    labels = set[str]()
    for name in crops.classes:
        classes = choose_classes(None if is_numbered and str(name).isdecimal() else known or None, [name])
        labels.update(map(classes.label, classes.kept or ()))
    return frozenset(labels)


class _Checker:
    def __init__(self, stream_models: Sequence[Model]) -> None:
        self._stream_models = stream_models
        self._stages_seen: set[int] = set()

    def chain(self, chain: Sequence[Step], flow: _Flow) -> tuple[list[CheckedStep], _Flow]:
        steps: list[CheckedStep] = []
        for step in chain:
            if isinstance(step, Model):
                flow = self._model(step, flow, steps)
            elif isinstance(step, Tracker):
                flow = self._tracker(step, flow, steps)
            elif isinstance(step, Crops):
                flow = self._crops(step, flow, steps)
            elif isinstance(step, Fork):
                flow = self._fork(step, flow, steps)
            else:
                flow = self._stage(step, flow, steps)
        return steps, flow

    def _model(self, model: Model, flow: _Flow, steps: list[CheckedStep]) -> _Flow:
        if steps:
            raise UsageError(
                f"The stages do not fit: {flow.giver} gives {flow.port}, but model {model.name!r} takes the "
                "picture. Use Crops(model) to run it on the boxes, or a Fork to run both on the frame."
            )
        steps.append(ModelStep(model))
        return _Flow(f"model {model.name!r}", _RESULT, _detectors([model, *self._stream_models]))

    def _tracker(self, tracker: Tracker, flow: _Flow, steps: list[CheckedStep]) -> _Flow:
        previous = steps[-1] if steps else None
        if not isinstance(previous, ModelStep) or previous.tracker is not None:
            raise UsageError(
                f"The stages do not fit: a Tracker takes a model's boxes, the weak ones too, but follows "
                f"{flow.giver}. Put it straight after its model; in a Fork, as [model, Tracker()]."
            )
        embedder = tracker.appearance
        appearance = None if embedder is None else CropsStep(Crops(embedder), None, embedder, ())
        steps[-1] = tracked = ModelStep(prepare_model(previous.model, tracker), tracker, appearance)
        return attrs.evolve(flow, giver="the tracker", trackers=frozenset([tracked]))

    def _crops(self, crops: Crops, flow: _Flow, steps: list[CheckedStep]) -> _Flow:
        name = f"Crops({crops.model.name!r})"
        _link(flow, name, _RESULT)
        steps.append(step := _crops_step(crops, flow, may_have_tracks=bool(flow.trackers) or flow.is_edited))
        inner = _detectors([each.model for each in model_steps([step])])
        return attrs.evolve(flow, giver=name, port=_RESULT, inner_detectors=flow.inner_detectors + inner)

    def _fork(self, fork: Fork, flow: _Flow, steps: list[CheckedStep]) -> _Flow:
        branches, ends = zip(*(self.chain(branch, flow) for branch in fork.branches), strict=True)
        steps.append(ForkStep(branches))
        for end in ends:
            _link(end, *(("the Fork's join", Port()) if fork.join else ("a Fork without a join", _RESULT)))
        joined = _Flow(
            "the Fork",
            Port((Kind(tuple, tuple(end.port for end in ends)),)),
            tuple(dict.fromkeys(model for end in ends for model in end.detectors)),
            frozenset().union(*(end.trackers for end in ends)),
            tuple(model for end in ends for model in end.inner_detectors),
            any(end.is_edited for end in ends),
        )
        if fork.join is not None:
            return self._stage(fork.join, joined, steps)
        if len(joined.trackers) > 1:
            raise UsageError("Two branches have a Tracker, and their ids would clash. Give the Fork a join.")
        steps.append(_Merge())
        return attrs.evolve(joined, port=_RESULT)

    def _stage(self, stage: Stage[Any, Any], flow: _Flow, steps: list[CheckedStep]) -> _Flow:
        check_stage(stage)
        name, (takes, gives) = f"stage {stage.name!r}", ports(stage)
        if id(stage) in self._stages_seen:
            raise UsageError(f"The same {name} is wired in twice. Make one instance for each place.")
        self._stages_seen.add(id(stage))
        _link(flow, name, takes)
        steps.append(stage)
        return attrs.evolve(flow, giver=name, port=gives, is_edited=True)
