"""The models that one step may run. They compile beside the streams, and go with their last user."""

import functools
import math
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future

import attrs

from headrace.errors import PipelineError
from headrace.graph.partition import cost
from headrace.pipeline.loops import compiling_lane
from headrace.pipeline.requests import CLOSED
from headrace.stages.execution.settings import ExecutionSettings
from headrace.stages.models.inference import Inference
from headrace.stages.models.model import Model
from headrace.stages.steps.choices import Choice


@attrs.frozen(eq=False)
class Loaded:
    score: float  # from which it reports boxes. Streams that want fewer share it, and filter.
    cost: float  # of one picture, in operations
    compiled: Future[Inference]

    @property
    def inference(self) -> Inference:
        return self.compiled.result()

    @property
    def has_failed(self) -> bool:
        return self.compiled.done() and self.compiled.exception() is not None


class Library:
    def __init__(
        self, settings_for: Callable[[Model], ExecutionSettings], lowest_scores: Mapping[bytes, float]
    ) -> None:
        """Knowing the lowest score that will be asked of a model, by its key, spares a second copy of it."""
        self._settings_for, self._lane, self._is_closed = settings_for, compiling_lane(), False
        self._loaded = weakref.WeakValueDictionary[bytes, Loaded]()
        self._lowest = lowest_scores

    def load(self, choice: Choice) -> Loaded:
        """Returns at once. The last model asked for is kept even with no user, as one is likely to come."""
        key = choice.model.key
        loaded = self._loaded.get(key)
        if loaded is None or loaded.score > choice.score or loaded.has_failed:
            score = min(choice.score, self._lowest.get(key, math.inf))
            compiled = self._lane.submit(functools.partial(self._compile, choice.model_at(score)))
            loaded = self._loaded[key] = Loaded(score, sum(map(cost, choice.model.graph.nodes), 1), compiled)
        self._latest = loaded
        return loaded

    def close(self) -> None:
        self._is_closed = True
        self._lane.close()

    def _compile(self, model: Model) -> Inference:
        if self._is_closed:
            raise PipelineError(CLOSED)
        return Inference(model.feed, model.head, self._settings_for(model))
