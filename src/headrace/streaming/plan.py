"""What a user has asked of a pipeline, once it has been checked."""

import math
import os
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any

import attrs

from headrace.log import get_logger
from headrace.pipeline.stage import closes_streams
from headrace.pipeline.stream import BATCH_WAIT, Policy
from headrace.stages.pictures.picture import Picture
from headrace.stages.results.result import Result
from headrace.stages.sources.source import Source
from headrace.stages.steps.wiring import CheckedStep, Step, model_steps, user_stages
from headrace.streaming.naming import takes_turns

log = get_logger(__name__)

_RETRIES_OF_A_RECORDING = 3
_BATCH_WAIT_OF_A_FILE = 0.05  # nobody waits for one of its frames in particular

Observer = Callable[[Result, Picture], None]  # called on the pipeline's thread, while the picture is on loan


@attrs.frozen(kw_only=True)
class Plan:
    chain: Sequence[Step]  # as the user gave it
    steps: Sequence[CheckedStep]
    sources: Mapping[str, Source]
    lowest_scores: Mapping[bytes, float]  # that those sources ask of each model, by its key
    execution: Mapping[str, Any]  # for ExecutionSettings, but for the batch
    batch: int | None
    images: bool
    observers: list[Observer]  # other threads may change it
    trace: str | os.PathLike[str] | None
    max_open: int
    device_timeout: float
    logs_failures: bool
    gives_results: bool = True  # or else they end at the last stage, and only their events come out

    @property
    def has_several_devices(self) -> bool:
        device = self.execution["device"]
        return device == "all" if isinstance(device, str) else isinstance(device, Sequence)

    @property
    def is_bulk(self) -> bool:
        """Whether a larger batch than usual would delay no camera, and multiply no pictures or models."""
        is_recorded = bool(self.sources) and not any(each.is_live for each in self.sources.values())
        return is_recorded and self.batch is None and not self.images and len(model_steps(self.steps)) == 1

    @property
    def has_state(self) -> bool:
        return any(step.model.graph.states for step in model_steps(self.steps))

    def policy(self, source: Source) -> Policy:
        default_retries = math.inf if source.may_be_a_camera else _RETRIES_OF_A_RECORDING
        in_flight = source.max_in_flight if source.is_live else math.inf
        has_state = self.has_state or bool(source.model and source.model.graph.states)
        for setting, reason in source.ignored_settings(has_state=has_state).items():
            log.warning("setting ignored", setting=setting, source=source.label, reason=reason)
        ends_with_events = bool(source.zones) or any(map(closes_streams, user_stages(self.steps)))
        # A generator might wait for one frame's result before it gives the next.
        is_all_there = (
            isinstance(source.target, Sized) if source.kind == "iterable" else not source.is_endless
        )
        return Policy(
            live=source.is_live,
            weight=source.weight,
            max_in_flight=1 if has_state else in_flight,
            max_age=source.max_age if source.is_live else math.inf,
            batch_wait=_BATCH_WAIT_OF_A_FILE if source.kind == "file" and not source.is_live else BATCH_WAIT,
            timeout=math.inf if source.kind == "iterable" else source.timeout,
            retries=default_retries if source.retries is None else source.retries,
            takes_turns=takes_turns(source),
            keeps_last=ends_with_events and is_all_there and not (source.is_live or has_state),
        )
