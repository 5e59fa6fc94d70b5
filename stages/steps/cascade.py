"""The actor behind `Crops`: it batches the boxes of many frames and streams through a second model."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set

import attrs
import trio

from headrace.errors import DeviceError
from headrace.graph.tensor import Array
from headrace.pipeline.actor import Actor, first_of
from headrace.pipeline.batcher import Batch
from headrace.pipeline.loops import Lane
from headrace.pipeline.stream import Item, Stream
from headrace.stages.pictures.transform import Transform
from headrace.stages.results.result import Detection, Findings, Result
from headrace.stages.steps.crops import Crops, rectangle_of, with_answer
from headrace.stages.steps.runs import Flight, ModelRun, Shot

_ROUNDING = 1e-6  # of presentation times


@attrs.define(eq=False)
class _Question:
    """One crop. With `refresh`, later frames of its track wait for the same answer."""

    item: Item | None  # None once it is answered, so that a remembered answer holds no frame
    shot: Shot | None
    time: float
    answer: Findings | None = None
    error: Exception | None = None


class Cascade(Actor):
    def __init__(self, run: ModelRun, crops: Crops, labels: Set[str] | None) -> None:
        self.name, self._run, self._crops, self._labels = run.prefix.rstrip("/"), run, crops, labels
        self._remembered: defaultdict[Stream, dict[int, _Question]] = defaultdict(dict)
        self._lane, self._host_lane = Lane(self.name), Lane(f"{self.name} network")

    async def handle(self, batch: Batch) -> None:
        items = batch.wanted()
        while items:
            # Off the pipeline's thread: a batch may hold thousands of boxes.
            asked, fresh = await self._lane.run(functools.partial(self._ask, items))
            await self._answer(fresh, batch)
            items = await self._lane.run(functools.partial(self._apply, asked, fresh))
        for stream in batch.ended:
            self._remembered.pop(stream, None)

    def close(self) -> None:
        self._lane.close()
        self._host_lane.close()

    def _ask(self, items: Sequence[Item]) -> tuple[dict[Item, list[_Question | None]], list[_Question]]:
        """Each frame's question for each of its detections, and those that the model has yet to see."""
        asked, fresh = {}, list[_Question]()
        for item in items:
            result = item.value
            if not isinstance(result, Result):
                item.fail(TypeError(f"it takes a Result, and was given {type(result).__name__}"))
                continue
            remembered = self._recall(item, result)
            asked[item] = [self._question(item, each, remembered, fresh) for each in result.detections]
        return asked, fresh

    def _recall(self, item: Item, result: Result) -> dict[int, _Question]:
        if not self._crops.refresh:
            return {}
        oldest = item.time - self._crops.refresh + _ROUNDING
        self._remembered[item.stream] = remembered = {
            track: question
            for track, question in self._remembered[item.stream].items()
            if oldest < question.time <= item.time and not question.error and track not in result.ended_tracks
        }
        return remembered

    def _question(
        self, item: Item, detection: Detection, remembered: dict[int, _Question], fresh: list[_Question]
    ) -> _Question | None:
        if self._labels is not None and detection.label not in self._labels:
            return None
        if detection.track_id in remembered:
            return remembered[detection.track_id]
        picture = item.original[0]
        rectangle = rectangle_of(detection, self._crops, picture.layout.upright_size)
        if rectangle is None:
            return None
        fresh.append(question := _Question(item, (picture, rectangle), item.time))
        if detection.track_id is not None and self._crops.refresh:
            remembered[detection.track_id] = question
        return question

    async def _answer(self, questions: Sequence[_Question], batch: Batch) -> None:
        """However many boxes there are, the device holds only as many as fit the cascade's own slots."""
        size = self._run.inference.execution.batch
        to_reader, launched = trio.open_memory_channel[tuple[Flight, Sequence[_Question]]](
            self._run.inference.execution.slots
        )
        try:
            async with trio.open_nursery() as nursery, to_reader:
                nursery.start_soon(self._collect, launched)
                for first in range(0, len(questions), size):
                    group = questions[first : first + size]
                    await to_reader.send((await self._launch(group, batch), group))
        except* DeviceError as errors:
            error = first_of(errors)
            raise error from error.__cause__

    async def _launch(self, group: Sequence[_Question], batch: Batch) -> Flight:
        flight = await self._run.begin(len(group))
        try:
            await self._run.preprocess(flight, [each.shot for each in group if each.shot], batch.shared)
            for part in self._run.inference.execution.parts:
                await self._run.submit(flight, part, self._host_lane)
        except DeviceError:
            raise
        except Exception as error:
            for question in group:
                question.error = error
        return flight

    async def _collect(self, launched: trio.MemoryReceiveChannel[tuple[Flight, Sequence[_Question]]]) -> None:
        async for flight, group in launched:
            if outputs := await self._run.end(flight, is_wanted=group[0].error is None):
                await self._lane.run(functools.partial(self._read, group, outputs, flight.transforms))

    def _read(
        self, group: Sequence[_Question], outputs: Mapping[str, Array], transforms: Sequence[Transform]
    ) -> None:
        for row, (question, transform) in enumerate(zip(group, transforms, strict=True)):
            try:
                own = {name: frames[row, ...] for name, frames in outputs.items()}
                question.answer = self._run.inference.read(own, transform)
            except Exception as error:
                question.error = error

    def _apply(
        self, asked: Mapping[Item, Sequence[_Question | None]], fresh: Sequence[_Question]
    ) -> list[Item]:
        """Returns the frames that must ask again, as they counted on another frame's crop and it failed."""
        for question in fresh:
            if question.item and question.error:
                question.item.fail(question.error)
            question.item = question.shot = None
        let_down = []
        for item, questions in asked.items():
            if not item.is_wanted or not any(questions):
                continue
            if any(question and question.error for question in questions):
                let_down.append(item)
                continue
            detections = [
                with_answer(detection, question.answer) if question and question.answer else detection
                for detection, question in zip(item.value.detections, questions, strict=True)
            ]
            item.value = attrs.evolve(item.value, detections=detections)
        return let_down
