"""Compile a checked graph's models, and make its actors."""

import functools
from collections.abc import Sequence
from itertools import chain
from typing import TYPE_CHECKING

import attrs

from headrace.cores import usable_cores
from headrace.pipeline.actor import Actor
from headrace.pipeline.batch import Batch
from headrace.pipeline.batcher import Batcher
from headrace.pipeline.chain import Branches, Split, Step
from headrace.pipeline.loops import Loop
from headrace.pipeline.stage_actor import StageActor
from headrace.pipeline.stream import Stream
from headrace.pipeline.supervisor import unique_name
from headrace.stages.execution.compiled import bulk_batch, default_batch
from headrace.stages.execution.settings import ExecutionSettings
from headrace.stages.execution.watch import DeviceWatch
from headrace.stages.models.inference import Inference
from headrace.stages.models.model import Model
from headrace.stages.sources.capture import Capture
from headrace.stages.sources.source import Source
from headrace.stages.steps.actors import Surroundings, model_actors
from headrace.stages.steps.cascade import cascade_steps
from headrace.stages.steps.choices import choose
from headrace.stages.steps.events import Registrar
from headrace.stages.steps.frames import Frames
from headrace.stages.steps.library import Library, Loaded
from headrace.stages.steps.offloading import OffloadingReports, tracker_processes
from headrace.stages.steps.recognition import Recognition
from headrace.stages.steps.reports import Reports
from headrace.stages.steps.thumbnails import Thumbnails
from headrace.stages.steps.upload import Upload
from headrace.stages.steps.viewers import Viewers
from headrace.stages.steps.wiring import (
    CheckedStep,
    CropsStep,
    ForkStep,
    ModelStep,
    merge_results,
    model_steps,
    user_stages,
)
from headrace.streaming.plan import Plan

if TYPE_CHECKING:
    from headrace.gpu.pictures.staging import Uploader

_STREAMS_IN_A_BATCH, _STREAMS_IN_A_TRACKED_BATCH = 2, 16  # at least, if there are so many


def _settings_for(settings: ExecutionSettings, is_bulk: bool, model: Model) -> ExecutionSettings:
    """A stream's own model, or a replacement, may be too large for the batch that suits the first."""
    most = bulk_batch(settings, model.head.graph) if is_bulk else settings.batch
    return attrs.evolve(settings, batch=min(settings.batch, most))


class Assembly:
    """Making one blocks while it compiles."""

    def __init__(self, plan: Plan) -> None:
        self._steps, self._images = plan.steps, plan.images
        settings = ExecutionSettings(**plan.execution, batch=1 if plan.batch is None else plan.batch)
        usual = default_batch(settings)
        self.batch = int(plan.batch or usual)
        if plan.is_bulk:
            self.batch = bulk_batch(settings, model_steps(plan.steps)[0].model.head.graph)
        self._settings = attrs.evolve(settings, batch=self.batch)
        self._libraries: dict[ModelStep, Library] = {}
        self._preloaded: dict[ModelStep | Source, Loaded] = {}  # kept until they have a viewer
        self._viewers: list[Viewers] = []
        self._thumbnails: Thumbnails | None = None
        self._croppers: dict[CropsStep, Inference] = {}
        try:
            inferences = [self._compile(step, plan, usual) for step in model_steps(plan.steps)]
        except BaseException:
            self.close()
            raise
        executions = [inference.execution for inference in inferences]
        self.device = next((each.device for each in executions if each.device), None)
        self._is_one_model = len(executions) == 1
        # With several models a slot is the shared upload, which each further model holds for longer.
        self.slots = executions[0].slots + len(executions) - 1
        # A tracker takes one frame of every stream at a time, so it wants many streams in a batch.
        is_tracked = any(step.tracker for step in self._libraries)
        self.run = max(1, self.batch // (_STREAMS_IN_A_TRACKED_BATCH if is_tracked else _STREAMS_IN_A_BATCH))
        self.registrar = Registrar(has_tracker=is_tracked, has_stages=bool(user_stages(plan.steps)))
        self._uploader: Uploader | None = None
        if self.device:
            from headrace.gpu.pictures import staging

            if staging.needs_staging(self.device):
                self._uploader = staging.Uploader(self.device, self.slots)

    def _compile(self, step: ModelStep | CropsStep, plan: Plan, usual_batch: int) -> Inference:
        if isinstance(step, CropsStep):
            # One frame may hold many crops, so a small batch of frames is no reason for a small one of crops.
            settings = attrs.evolve(self._settings, batch=max(self.batch, usual_batch))
            self._croppers[step] = Inference(step.model.feed, step.model.head, settings)
            return self._croppers[step]
        self._libraries[step] = library = Library(
            functools.partial(_settings_for, self._settings, plan.is_bulk), plan.lowest_scores
        )
        self._preloaded[step] = library.load(choose(step.model, step.tracker))
        for source in plan.sources.values():
            if source.model is not None:
                self._preloaded[source] = library.load(choose(step.model, step.tracker, source))
        for loaded in self._preloaded.values():
            loaded.compiled.result()
        return self._preloaded[step].inference

    @property
    def inferences(self) -> list[Inference]:
        """Those that an ordinary frame may meet."""
        return [*(each.usual.loaded.inference for each in self._viewers), *self._croppers.values()]

    @property
    def viewers(self) -> Viewers:
        """Of the first model, which is the only one that can be replaced."""
        return self._viewers[0]

    def add(self, stream: Stream, source: Source) -> None:
        for viewers in self._viewers:
            viewers.add(stream, source)
        self._preloaded.pop(source, None)

    async def get_ready(self, stream: Stream) -> None:
        for viewers in self._viewers:
            await viewers.get_ready(stream)

    def close(self) -> None:
        for library in self._libraries.values():
            library.close()
        if self._thumbnails is not None:
            self._thumbnails.close()

    def steps(self, batcher: Batcher[Capture], watch: DeviceWatch, host: Loop) -> list[Step[Capture]]:
        names: set[str] = set()

        def on_collected(batch: Batch[Capture]) -> None:
            if self._is_one_model:
                batcher.free_slot(batch)

        uploader = self._uploader
        upload = Upload(uploader, watch, is_an_actor=not self._is_one_model) if uploader else None
        shared = Surroundings(watch, upload, on_collected)
        self._thumbnails = thumbnails = Thumbnails(self._settings, shared)

        def named(wanted: str) -> str:
            names.add(name := unique_name(wanted, names))
            return name

        def steps_of(step: CheckedStep, before: CheckedStep | None) -> Sequence[Step[Capture]]:
            if isinstance(step, ModelStep):
                prefix = "" if step is self._steps[0] else f"{named(step.model.name)}/"
                self._viewers.append(viewers := Viewers(step, self._libraries[step], thumbnails))
                frames = Frames(viewers, shared)
                actors = model_actors(self._preloaded.pop(step).inference, prefix, shared)
                shots: list[Step[Capture]] = [Split(frames.split, actors)]
                reports: Actor[Batch[Capture]]
                if step.tracker and step.appearance:
                    embedder = self._croppers[step.appearance]
                    reports = Recognition(f"{prefix}head", frames, step.tracker, self._images, embedder)
                    shots.append(Split(reports.split, model_actors(embedder, f"{prefix}appearance/", shared)))
                elif step.tracker and (processes := tracker_processes(usable_cores())):
                    reports = OffloadingReports(
                        f"{prefix}head", frames, step.tracker, self._images, processes
                    )
                else:
                    reports = Reports(f"{prefix}head", frames, step.tracker, self._images)
                if step is self._steps[0] and step.tracker:
                    reports = self.registrar.looking_after(reports)
                return [*shots, reports]
            if isinstance(step, CropsStep):
                return cascade_steps(step, self._croppers, named, shared)
            if isinstance(step, ForkStep):
                return [Branches(list(map(chain_of, step.branches)))]
            return [StageActor(step, host, merge_results if isinstance(before, ForkStep) else None)]

        def chain_of(steps: Sequence[CheckedStep]) -> list[Step[Capture]]:
            return list(chain.from_iterable(map(steps_of, steps, [None, *steps])))

        return [*([upload] if upload and upload.is_an_actor else []), *chain_of(self._steps)]
