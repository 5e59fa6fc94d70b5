"""The steps behind `Crops`: a shot of each detection, batched over many frames and streams."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import attrs
import trio

from headrace.pipeline.actor import Actor
from headrace.pipeline.batch import Batch, Send
from headrace.pipeline.chain import Split, Step
from headrace.pipeline.item import Item
from headrace.pipeline.loops import Lane
from headrace.pipeline.stream import Stream
from headrace.stages.models.inference import Inference
from headrace.stages.pictures.transform import Size
from headrace.stages.results.result import Result
from headrace.stages.sources.capture import Capture
from headrace.stages.steps.actors import Surroundings, model_actors
from headrace.stages.steps.crops import view_of
from headrace.stages.steps.shots import Flight, Shot, completing, flights_of
from headrace.stages.steps.subjects import Known, Question, Subject, Track, Tree
from headrace.stages.steps.wiring import CropsStep

_ROUNDING = 1e-6  # of presentation times


def cascade_steps(
    first: CropsStep, models: Mapping[Any, Inference], named: Callable[[str], str], shared: Surroundings
) -> list[Step[Capture]]:
    """A tree of `Crops` runs as a row, with each after the one that finds its boxes."""
    levels, steps = list(_levels(first, None)), list[Step[Capture]]()
    for step, parent in levels:
        level = _Level(named("crops"), models[step], step, parent, is_last=step is levels[-1][0])
        steps += [Split(level.split, model_actors(models[step], f"{level.name}/", shared)), level]
    return steps


def _levels(step: CropsStep, parent: CropsStep | None) -> Iterator[tuple[CropsStep, CropsStep | None]]:
    yield step, parent
    for each in step.then:
        yield from _levels(each, step)


@attrs.define(eq=False)
class _Inquiry:
    """All that is asked about one batch."""

    asked: dict[Item[Capture], list[tuple[Subject, Question]]] = attrs.field(factory=dict)
    unanswered: dict[Shot, Question] = attrs.field(factory=dict)
    unread: list[Flight] = attrs.field(factory=list)
    errors: dict[Item[Capture], Exception] = attrs.field(factory=dict)
    is_in_debt: bool = False  # a frame counts on a crop that may yet fail with another frame


class _Level(Actor[Batch[Capture]]):
    """`split` stands before the model's actors, and the actor itself after them.

    Both work on one thread of their own, as a batch may hold thousands of boxes.
    """

    def __init__(
        self, name: str, model: Inference, step: CropsStep, parent: CropsStep | None, is_last: bool
    ) -> None:
        self.name, self._model, self._step, self._parent, self._is_last = name, model, step, parent, is_last
        self._inquiries: dict[Batch[Capture], _Inquiry] = {}
        self._by_track: defaultdict[Stream, dict[Track, Question]] = defaultdict(dict)
        self._last_frames: dict[Stream, dict[object, Known]] = {}
        self._all_collected = trio.Event()
        self._lane = Lane(name)

    async def split(self, batch: Batch[Capture], send: Send[Flight]) -> None:
        inquiry = self._inquiries[batch] = _Inquiry()
        items = batch.items
        while items:
            shots = await self._lane.run(functools.partial(self._ask, items, inquiry))
            for flight in flights_of(batch, self._model, shots):
                inquiry.unread.append(flight)
                self._all_collected = flight.collected
                await send(flight)
            if not inquiry.is_in_debt:
                break
            await self._all_collected.wait()
            items = await self._lane.run(functools.partial(self._let_down, list(self._inquiries.values())))
        for stream in batch.ended:
            self._by_track.pop(stream, None)
            self._last_frames.pop(stream, None)
        await send(*completing(batch, self._model, ()))

    async def handle(self, batch: Batch[Capture]) -> None:
        try:
            if batch.items:
                await self._lane.run(functools.partial(self._apply, self._inquiries[batch]))
        finally:
            del self._inquiries[batch]

    def close(self) -> None:
        self._lane.close()

    def _ask(self, items: Sequence[Item[Capture]], inquiry: _Inquiry) -> list[Shot]:
        inquiry.is_in_debt = False
        for item in items:
            if not item.is_wanted:  # it may have shown a change, which the next frame will not
                self._last_frames.pop(item.stream, None)
                continue
            try:
                if self._parent is None and item not in inquiry.asked:
                    item.value = self._tree(item)
                tree = cast(Tree, item.value)
                recent = self._recall(item, tree.result)
                inquiry.asked[item] = [
                    (subject, question)
                    for subject in tree.found_by[self._parent]
                    if (question := self._question(item, subject, recent, inquiry))
                ]
            except Exception as error:  # a user's stage may have made anything of the frame
                inquiry.errors[item] = error
        return list(inquiry.unanswered)

    def _tree(self, item: Item[Capture]) -> Tree:
        """A still frame knows of its boxes what the frame before it does."""
        before = self._last_frames.pop(item.stream, {})
        if not isinstance(result := item.value, Result):
            raise TypeError(f"it takes a Result, and was given {type(result).__name__}")
        subjects, self._last_frames[item.stream] = [], (latest := {})
        for each in result.detections:
            place = each.label, each.box, each.keypoints
            latest[place] = known = before.get(place, {}) if result.still else {}
            subjects.append(Subject(each, None if each.track_id is None else (each.track_id,), known))
        return Tree(result, {None: subjects})

    def _recall(self, item: Item[Capture], result: Result) -> dict[Track, Question]:
        if not (refresh := self._step.crops.refresh):
            return {}
        self._by_track[item.stream] = recent = {
            track: question
            for track, question in self._by_track[item.stream].items()
            if item.time - refresh + _ROUNDING < question.time <= item.time
            and not (question.has_failed or track[0] in result.ended_tracks)
        }
        return recent

    def _question(
        self, item: Item[Capture], subject: Subject, recent: dict[Track, Question], inquiry: _Inquiry
    ) -> Question | None:
        step, detection = self._step, subject.detection
        if step.labels is not None and detection.label not in step.labels:
            return None
        track, question = subject.track if step.crops.refresh else None, subject.known.get(step)
        if question is None or question.has_failed:
            question = recent.get(track) if track else None
        if question is not None:
            inquiry.is_in_debt |= question.answer is None
        elif (view := view_of(detection, step.crops, item.original.picture.layout)) is None:
            return None
        else:
            question = inquiry.unanswered[Shot(item, view)] = Question(item.time, detection.box)
        subject.known[step] = question
        if track:
            recent.setdefault(track, question)
        return question

    def _read(self, inquiry: _Inquiry) -> None:
        unread, unanswered, inquiry.unread, inquiry.unanswered = inquiry.unread, inquiry.unanswered, [], {}
        try:
            for flight in unread:
                if (findings := flight.read()) is None:
                    continue
                rows = zip(flight.shots, findings.answers, findings.boxes_by_row(), strict=True)
                for shot, answer, boxes in rows:
                    if isinstance(answer, Exception):
                        inquiry.errors.setdefault(shot.item, answer)
                    else:
                        sizes = self._step.model.input_size, _size(shot.item)
                        unanswered[shot].settle(answer, boxes, shot.rectangle, *sizes)
        finally:
            for question in unanswered.values():
                question.has_failed = question.answer is None

    def _let_down(self, inquiries: Sequence[_Inquiry]) -> list[Item[Capture]]:
        """The last inquiry's frames that must ask again, as the crop that they counted on has failed."""
        for inquiry in inquiries:
            self._read(inquiry)
        return [
            item
            for item, asked in inquiry.asked.items()
            if item.is_wanted and item not in inquiry.errors and any(each.has_failed for _, each in asked)
        ]

    def _apply(self, inquiry: _Inquiry) -> None:
        self._read(inquiry)
        for item, error in inquiry.errors.items():
            if item.is_wanted:
                item.fail(error)
        for item, asked in inquiry.asked.items():
            if item.is_wanted:
                tree, size = cast(Tree, item.value), _size(item)
                tree.found_by[self._step] = [
                    each for subject, question in asked for each in subject.learn(question, self._step, size)
                ]
                if self._is_last:
                    item.value = tree.finished()


def _size(item: Item[Capture]) -> Size:
    return item.original.picture.layout.upright_size
