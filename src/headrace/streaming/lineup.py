"""Which model each stream has: checking that they suit one another, and replacing one while streams run."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

import attrs
import trio

from headrace.errors import UsageError
from headrace.pipeline.roster import Roster
from headrace.stages.models.classes import choose_classes
from headrace.stages.models.model import Model
from headrace.stages.sources.source import Source
from headrace.stages.steps.choices import choose
from headrace.stages.steps.wiring import CheckedStep, Fork, ModelStep, check_wiring, model_steps, user_stages
from headrace.streaming.plan import Plan


def _check_model(model: object, taker: str) -> None:
    if not isinstance(model, Model):
        raise UsageError(f"{taker} needs a model, not a {type(model).__name__}. Pass headrace.load(...).")


def own_models(sources: Iterable[Source]) -> list[Model]:
    models = [source.model for source in sources if source.model is not None]
    for model in models:
        _check_model(model, "Source(model=)")
    return list(dict.fromkeys(models))


def lowest_scores(usual: Model | Fork, sources: Iterable[Source]) -> dict[bytes, float]:
    lowest: dict[bytes, float] = {}
    for source in sources:
        if source.score is not None and isinstance(model := source.model or usual, Model):
            lowest[model.key] = min(float(source.score), lowest.get(model.key, math.inf))
    return lowest


def check_source(steps: Sequence[CheckedStep], source: Source, usual: Model | None = None) -> None:
    """`usual` has replaced the first step's model."""
    own_models([source])
    if source.zones:
        _check_zones(steps, source, usual)
    if not source.has_own_view:
        return
    for setting in ("model", "classes", "score"):
        if not isinstance(steps[0], ModelStep) and getattr(source, setting) is not None:
            raise UsageError(
                f"A source's {setting} applies to the pipeline's model, and a Fork has several. Leave it out."
            )
    for step in model_steps(steps):
        if isinstance(step, ModelStep):
            choose(usual or step.model, step.tracker, source)


def _check_zones(steps: Sequence[CheckedStep], source: Source, usual: Model | None) -> None:
    tracked = [step.model for step in model_steps(steps) if isinstance(step, ModelStep) and step.tracker]
    if not (tracked or user_stages(steps)):
        raise UsageError(
            f"The zones and lines of {source.label} need tracks, and there are none. Add track=True."
        )
    if isinstance(steps[0], ModelStep) and steps[0].tracker:
        for place in source.zones:
            try:
                choose_classes((source.model or usual or steps[0].model).labels, place.classes)
            except UsageError as error:
                raise UsageError(
                    f"{type(place).__name__} {place.name!r} of {source.label}: {error}"
                ) from None


class Performer(Protocol):
    """What a runner does for a replacement."""

    roster: Roster[Any]

    @property
    def sources(self) -> Mapping[str, Source]:
        """Of the streams that have not ended."""

    async def load(self, model: Model, score: float) -> object:
        """Compile it to report boxes from `score` on. It stays loaded while the returned value is kept."""

    async def switch(self, model: Model, names: Collection[str] | None) -> None:
        """Streams that are added from this call on count on the change."""


class Lineup:
    """It belongs to the pipeline's thread."""

    def __init__(self, plan: Plan, performer: Performer) -> None:
        self._plan, self._performer, self._turn = plan, performer, trio.Lock()
        self.replacement: Model | None = None  # of the plan's model

    def check(self, source: Source) -> None:
        check_source(self._plan.steps, source, self.replacement)

    async def replace(self, model: Model, names: Collection[str] | None) -> None:
        _check_model(model, "replace_model")
        for name in names or ():
            self._performer.roster.find(name)
        async with self._turn:
            score, loaded = math.nan, []
            # A stream that is added meanwhile may not suit the model, or may want a lower score.
            while not (needed := self._lowest_score(model, names)) >= score:
                loaded.append(await self._performer.load(model, score := needed))
            if names is None:
                self.replacement = model
            await self._performer.switch(model, names)

    def _lowest_score(self, model: Model, names: Collection[str] | None) -> float:
        """Raises unless the model suits the pipeline and the streams that would get it."""
        plan, sources = self._plan, self._performer.sources
        if not isinstance(step := plan.steps[0], ModelStep):
            raise UsageError(
                "A pipeline that starts with a Fork has no one model to replace. Open a new one."
            )
        if model.graph.states and not plan.has_state:
            raise UsageError(
                f"{model.name} carries state from frame to frame, and this pipeline was opened for a model "
                "without. Open a new one, or add the stream again with Source(model=)."
            )
        if names is None:
            check_wiring([model, *plan.chain[1:]], own_models(sources.values()))
            affected = [each for each in sources.values() if each.model is None and each.has_own_view]
        else:
            affected = [attrs.evolve(sources[name], model=None) for name in names if name in sources]
        return min(choose(model, step.tracker, source).score for source in [None, *affected])
