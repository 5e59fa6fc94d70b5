"""Compile a checked graph's models, and make its actors."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from headrace.pipeline.actor import Actor
from headrace.pipeline.batcher import Batch, Batcher
from headrace.pipeline.fork import Branches
from headrace.pipeline.loops import Loop
from headrace.pipeline.stage_actor import StageActor
from headrace.pipeline.supervisor import unique_name
from headrace.stages.execution.compiled import ExecutionSettings, default_batch
from headrace.stages.models.inference import Inference
from headrace.stages.steps.actors import Upload, model_actors
from headrace.stages.steps.cascade import Cascade
from headrace.stages.steps.runs import DeviceWatch, ModelRun
from headrace.stages.steps.wiring import CheckedStep, CropsStep, ForkStep, ModelStep, model_steps

if TYPE_CHECKING:
    from headrace.gpu.pictures.staging import Uploader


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
            self.inferences[step] = Inference(step.model, attrs.evolve(settings, batch=rows))
        executions = [inference.execution for inference in self.inferences.values()]
        self.device = next((each.device for each in executions if each.device), None)
        self._is_one_model = len(executions) == 1
        # With several models a slot is the shared upload, which each further model holds for longer.
        self.slots = executions[0].slots + len(executions) - 1
        self.has_state = any(step.model.graph.states for step in self.inferences)
        self._uploader: Uploader | None = None
        if self.device and not self._is_one_model:
            from headrace.gpu.pictures import staging

            if staging.needs_staging(self.device):
                self._uploader = staging.Uploader(self.device, self.slots)

    def actors(
        self, batcher: Batcher, watch: DeviceWatch, host: Loop, images: bool
    ) -> list[Actor | Branches]:
        names: set[str] = set()

        def on_collected(batch: Batch) -> None:
            if self._is_one_model:
                batcher.free_slot(batch)

        def run_of(step: ModelStep | CropsStep, name: str | None) -> ModelRun:
            if name is not None:
                names.add(name := unique_name(name, names))
            return ModelRun(self.inferences[step], watch, "" if name is None else f"{name}/")

        def actors_of(step: CheckedStep) -> Sequence[Actor | Branches]:
            if isinstance(step, ModelStep):
                run = run_of(step, None if step is self._steps[0] else step.model.name)
                return model_actors(run, step.tracker, images, on_collected)
            if isinstance(step, CropsStep):
                return [Cascade(run_of(step, "crops"), step.crops, step.labels)]
            if isinstance(step, ForkStep):
                return [Branches(list(map(chain_of, step.branches)))]
            return [StageActor(step, host)]

        def chain_of(steps: Sequence[CheckedStep]) -> list[Actor | Branches]:
            return [actor for step in steps for actor in actors_of(step)]

        return [*([Upload(self._uploader, watch)] if self._uploader else []), *chain_of(self._steps)]
