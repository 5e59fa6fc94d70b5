"""Measure how many frames a second a compiled pipeline's models can take."""

import time
from collections.abc import Iterable

import numpy as np

from headrace.stages.execution.watch import driver_errors
from headrace.stages.execution.work import Work
from headrace.stages.models.inference import Inference
from headrace.stages.pictures.picture import Picture

_SECONDS = 0.1  # for each model, or one batch if that takes longer


def frames_per_second(inferences: Iterable[Inference]) -> float:
    """Blocks, and uses each model's first slot. A model of crops counts as one crop a frame."""
    with driver_errors():
        return 1 / sum(map(_seconds_a_frame, inferences))


def _seconds_a_frame(inference: Inference) -> float:
    rows = inference.execution.batch
    picture = Picture.from_rgb(np.zeros((2, 2, 3), np.uint8))
    states = inference.execution.graph.initial_states(rows)
    times: list[float] = []
    while sum(times) < _SECONDS:
        started = time.perf_counter()
        work = Work(0, rows, dict(states))
        inference.preprocess(work, [(picture, None)] * rows)
        inference.execution.finish(work)
        times.append(time.perf_counter() - started)
    return min(times) / rows  # other work on the machine only ever adds time
