"""Compile a checked graph's models, and make its actors."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from headrace.pipeline.batch import Batch
from headrace.pipeline.batcher import Batcher
from headrace.pipeline.chain import Branches, Split, Step
from headrace.pipeline.loops import Loop
from headrace.pipeline.stage_actor import StageActor
from headrace.pipeline.supervisor import unique_name
from headrace.stages.execution.compiled import default_batch
from headrace.stages.execution.settings import ExecutionSettings
from headrace.stages.execution.watch import DeviceWatch
from headrace.stages.models.inference import Inference
from headrace.stages.sources.capture import Capture
from headrace.stages.steps.actors import Surroundings, model_actors
from headrace.stages.steps.cascade import cascade_steps
from headrace.stages.steps.frames import Frames
from headrace.stages.steps.reports import Reports
from headrace.stages.steps.upload import Upload
from headrace.stages.steps.wiring import CheckedStep, CropsStep, ForkStep, ModelStep, model_steps

if TYPE_CHECKING:
    from headrace.gpu.pictures.staging import Uploader

_STREAMS_IN_A_BATCH, _STREAMS_IN_A_TRACKED_BATCH = 2, 16  # at least, if there are so many


class Assembly:
    """Making one blocks while it compiles."""

    def __init__(self, steps: Sequence[CheckedStep], execution: Mapping[str, Any], batch: int | None) -> None:
        settings = ExecutionSettings(**execution, batch=1 if batch is None else batch)
        usual = default_batch(settings)
        self.batch = int(batch or usual)
        self._steps, self.inferences = steps, dict[ModelStep | CropsStep, Inference]()
        for step in model_steps(steps):
            # One frame may hold many crops, so a small batch of frames is no reason for a small one of crops.
            rows = max(self.batch, usual) if isinstance(step, CropsStep) else self.batch
            self.inferences[step] = Inference(
                step.model.feed, step.model.head, attrs.evolve(settings, batch=rows)
            )
        executions = [inference.execution for inference in self.inferences.values()]
        self.device = next((each.device for each in executions if each.device), None)
        self._is_one_model = len(executions) == 1
        # With several models a slot is the shared upload, which each further model holds for longer.
        self.slots = executions[0].slots + len(executions) - 1
        # A tracker takes one frame of every stream at a time, so it wants many streams in a batch.
        is_tracked = any(isinstance(step, ModelStep) and step.tracker for step in self.inferences)
        self.run = max(1, self.batch // (_STREAMS_IN_A_TRACKED_BATCH if is_tracked else _STREAMS_IN_A_BATCH))
        self._uploader: Uploader | None = None
        if self.device and not self._is_one_model:
            from headrace.gpu.pictures import staging

            if staging.needs_staging(self.device):
                self._uploader = staging.Uploader(self.device, self.slots)

    def steps(
        self, batcher: Batcher[Capture], watch: DeviceWatch, host: Loop, images: bool
    ) -> list[Step[Capture]]:
        names: set[str] = set()

        def on_collected(batch: Batch[Capture]) -> None:
            if self._is_one_model:
                batcher.free_slot(batch)

        upload = Upload(self._uploader, watch) if self._uploader else None
        shared = Surroundings(watch, upload, on_collected)

        def named(wanted: str) -> str:
            names.add(name := unique_name(wanted, names))
            return name

        def steps_of(step: CheckedStep) -> Sequence[Step[Capture]]:
            if isinstance(step, ModelStep):
                prefix = "" if step is self._steps[0] else f"{named(step.model.name)}/"
                frames = Frames(self.inferences[step])
                actors = model_actors(self.inferences[step], prefix, shared)
                return [Split(frames.split, actors), Reports(f"{prefix}head", frames, step.tracker, images)]
            if isinstance(step, CropsStep):
                return cascade_steps(step, self.inferences, named, shared)
            if isinstance(step, ForkStep):
                return [Branches(list(map(chain_of, step.branches)))]
            return [StageActor(step, host)]

        def chain_of(steps: Sequence[CheckedStep]) -> list[Step[Capture]]:
            return [each for step in steps for each in steps_of(step)]

        return [*([upload] if upload else []), *chain_of(self._steps)]
