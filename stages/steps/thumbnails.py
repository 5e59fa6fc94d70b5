"""A tiny model that gives the mean colours of a view's cells, so that no frame has to move to be judged."""

import functools
from collections.abc import Sequence
from concurrent.futures import Future

import attrs
import numpy as np

from headrace.graph.layers.pooling import average_pool
from headrace.graph.ops.window import Window
from headrace.graph.tensor import Array, TensorType
from headrace.graph.writer import GraphWriter
from headrace.pipeline.actor import Actor
from headrace.pipeline.batch import Batch
from headrace.pipeline.loops import compiling_lane, result_of
from headrace.stages.execution.settings import ExecutionSettings
from headrace.stages.models.heads.custom import RawHead
from headrace.stages.models.inference import Inference
from headrace.stages.pictures.feed import Feed, picture_input
from headrace.stages.sources.capture import Capture
from headrace.stages.steps.actors import Surroundings, model_actors
from headrace.stages.steps.shots import Flight, Shot, flights_of

_COLUMNS, _ROWS = 80, 45  # a cell is about as large as the smallest object that a detector finds
_SAMPLES = 4  # along each side of a cell, to even out noise
_BATCH = 32


class Thumbnails:
    def __init__(self, settings: ExecutionSettings, shared: Surroundings) -> None:
        backends = (*settings.backends, "reference")  # other backends may run only the ops of imported files
        self._settings = attrs.evolve(settings, backends=backends, batch=_BATCH, stages=1, slots=1)
        self._shared = shared

    async def get_ready(self) -> None:
        self._model = await result_of(self._compiled)

    async def of(self, batch: Batch[Capture], shots: Sequence[Shot]) -> dict[Shot, Array]:
        """Of those that are still wanted. They have a queue of their own, and do not wait for the model."""
        cells: dict[Shot, Array] = {}
        for flight in flights_of(batch, self._model, shots):
            for actor in self._actors:
                await actor.handle(flight)
            if flight.outputs is not None:
                cells.update(zip(flight.shots, flight.outputs["cells"][:, 0], strict=True))
        return cells

    def close(self) -> None:
        for actor in vars(self).get("_actors", ()):
            actor.close()

    @functools.cached_property
    def _compiled(self) -> Future[Inference]:
        lane = compiling_lane()
        compiled = lane.submit(functools.partial(_compile, self._settings))
        lane.close()
        return compiled

    @functools.cached_property
    def _actors(self) -> Sequence[Actor[Flight]]:
        return model_actors(self._model, "motion/", self._shared)


def _compile(settings: ExecutionSettings) -> Inference:
    writer = GraphWriter()
    shape = (1, 3, _ROWS * _SAMPLES, _COLUMNS * _SAMPLES)
    picture = writer.input("picture", TensorType(shape, np.dtype(np.float32)))
    graph = writer.finish({"cells": average_pool(writer, picture, Window.square(_SAMPLES, _SAMPLES))})
    zeros, ones = (0.0,) * 3, (1.0,) * 3
    feed = Feed("picture", shape, picture_input(graph)[1], "rgb", "stretch", "center", zeros, ones, zeros)
    return Inference(feed, RawHead(graph), settings)
