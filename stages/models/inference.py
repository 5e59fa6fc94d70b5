"""A model made ready to run: pictures in, findings out."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from headrace.errors import SourceError
from headrace.graph.tensor import Array
from headrace.stages.execution.compiled import Execution
from headrace.stages.execution.settings import ExecutionSettings
from headrace.stages.execution.work import Work
from headrace.stages.models.heads.head import Head, without_spare_rows
from headrace.stages.pictures.feed import Feed
from headrace.stages.pictures.picture import Picture
from headrace.stages.pictures.preprocess import plan_row, sample
from headrace.stages.pictures.transform import Transform, View
from headrace.stages.results.findings import Findings

if TYPE_CHECKING:
    from headrace.gpu.pictures.preprocess import Preprocessor
    from headrace.gpu.pictures.staging import Uploaded


class Inference:
    """Preprocessing, the network with the device's part of its head, and the host's part of the head.

    Making one blocks while it compiles and warms up.
    """

    def __init__(self, feed: Feed, head: Head, settings: ExecutionSettings) -> None:
        self._feed, self.head = feed, head
        self.execution = Execution(head.graph, settings)
        self._preprocessor = self._make_preprocessor(settings.profile)
        if self._preprocessor is not None:  # some drivers finish compiling at the first launch
            work = Work(0, 1)
            self.preprocess(work, [(Picture.from_rgb(np.zeros((2, 2, 3), np.uint8)), None)])
            work.wait()

    def transform(self, picture: Picture, rectangle: View = None) -> Transform:
        """The transform of one row. It raises for a rectangle that would fail its whole batch."""
        return plan_row(self._feed, picture.layout, rectangle)[0]

    def preprocess(
        self, work: Work, rows: Sequence[tuple[Picture, View]], uploaded: "Uploaded | None" = None
    ) -> Sequence[Transform]:
        """Make the model's input for `work`, from a rectangle of each picture or from all of it.

        On a device this only enqueues, and the pictures' bytes are free once `work.event` has completed.
        Otherwise it blocks. `uploaded` says where the pictures lie on the device already.
        """
        transforms, jobs, layout, planned = [], [], None, None
        for picture, rectangle in rows:
            if picture.layout is not layout or rectangle is not planned:
                layout, planned = picture.layout, rectangle
                transform, sampling = plan_row(self._feed, layout, rectangle)
            if picture.data.size < sampling.extent:
                raise SourceError(f"A picture has {picture.data.size} bytes, too few for {picture.layout}.")
            transforms.append(transform)
            jobs.append((picture.data, sampling))
        if self._preprocessor is None:
            batch = np.stack([sample(data, sampling, self._feed.target) for data, sampling in jobs])
            work.inputs[self._feed.name] = batch.reshape(len(jobs), *self._feed.shape)
        else:
            work.event, in_use = self._preprocessor.enqueue(work.slot, jobs, uploaded)
            work.transfers.extend(in_use)
        return transforms

    def outputs(self, work: Work) -> dict[str, Array]:
        """Copies of what the head will read of a finished batch, frames first."""
        lent = {name: work.value(tensor) for name, tensor in self.execution.graph.outputs.items()}
        return {name: np.array(frames) for name, frames in without_spare_rows(lent).items()}

    def read(self, outputs: Mapping[str, Array], transforms: Sequence[Transform]) -> Findings:
        return self.head.read(outputs, transforms)

    def run(self, pictures: Sequence[Picture]) -> Findings:
        """One batch from start to end in the first slot, blocking, with any recurrent state at its start."""
        work = Work(0, len(pictures), self.execution.graph.initial_states(len(pictures)))
        transforms = self.preprocess(work, [(picture, None) for picture in pictures])
        return self.read(self.execution.finish(work), transforms)

    def _make_preprocessor(self, profile: bool) -> "Preprocessor | None":
        execution = self.execution
        destinations = execution.input_buffers(self._feed.name)
        if execution.device is None or not destinations:
            return None
        from headrace.gpu.pictures.preprocess import Preprocessor  # only a device needs pyopencl

        return Preprocessor(execution.device, self._feed.target, destinations, profile=profile)
