"""A model that looks at frames: no shot of a still frame, one of an ordinary one, and many of a tiled one."""

import functools
import itertools
from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from headrace.errors import PipelineError
from headrace.graph.tensor import Array
from headrace.pipeline.batch import Batch, Send
from headrace.pipeline.item import Item
from headrace.pipeline.loops import Shortcut
from headrace.stages.models.heads.custom import UserHead
from headrace.stages.pictures.transform import PixelRectangle, Size
from headrace.stages.results.boxes import NO_BOXES, Span, joined
from headrace.stages.results.findings import Findings
from headrace.stages.sources.capture import Capture
from headrace.stages.steps.actors import Surroundings
from headrace.stages.steps.choices import ClassNumbers, filtered
from headrace.stages.steps.library import Loaded
from headrace.stages.steps.shots import Flight, Shot, completing, flights_of
from headrace.stages.steps.tiles import merged
from headrace.stages.steps.viewers import Found, Viewer, Viewers

_COST_OF_A_STILL_VIEW = 0.05  # in shots


@attrs.frozen(eq=False)
class Seen:
    """What was found in a batch, with a row for each frame. A stream's frames are in order."""

    items: Sequence[Item[Capture]]
    sizes: Sequence[Size]
    findings: Findings
    is_still: Sequence[bool]  # the model did not look, and the row repeats what it last found


@attrs.define(eq=False)
class _Look:
    """At one frame."""

    item: Item[Capture]
    viewer: Viewer
    views: Sequence[PixelRectangle]
    shots: dict[int, Shot]  # by view, of those that have changed


@attrs.frozen(eq=False)
class _Underway:
    flights: Sequence[Flight]
    usual: Viewer
    looks: Mapping[Item[Capture], _Look]  # empty if the frames are ordinary, and make one flight


class Frames:
    """`split` stands before the model's actors. `read` is for an actor after them, once for each batch."""

    def __init__(self, viewers: Viewers, shared: Surroundings) -> None:
        self._viewers, self._upload = viewers, shared.upload
        self._numbers = ClassNumbers(viewers.usual.choice.model)
        self._underway: dict[Batch[Capture], _Underway] = {}
        self._shortcut = Shortcut(shared.watch.enqueue)

    def may_block(self, batch: Batch[Capture]) -> bool:
        return any(isinstance(each.model.head, UserHead) for each in self._underway[batch].flights)

    async def split(self, batch: Batch[Capture], send: Send[Flight]) -> None:
        items, usual, special = batch.wanted(), self._viewers.usual, self._viewers.special
        looks: dict[Item[Capture], _Look] = {}
        is_one_flight = len(items) <= usual.loaded.inference.execution.batch
        if not is_one_flight or (special and any(item.stream in special for item in items)):
            looks = {item: _look(item, special.get(item.stream), usual) for item in items}
        if self._upload and not self._upload.is_an_actor:
            is_reread = any(len(each.shots) > 1 or each.viewer.judge for each in looks.values())
            await self._upload.bring(batch, is_reread)
        if looks:
            shots = await self._changed_shots(batch, list(looks.values()))
        else:
            shots = {usual.loaded: [Shot(item, item.original.source.roi) for item in items]}
        flights = [each for model, own in shots.items() for each in flights_of(batch, model.inference, own)]
        self._underway[batch] = _Underway(completing(batch, usual.loaded.inference, flights), usual, looks)
        for stream in batch.ended:
            self._viewers.forget(stream)
        for flight in self._underway[batch].flights:
            await send(flight)

    def collected(self) -> list[Batch[Capture]]:
        """Those that can be read, in order."""
        return [batch for batch, each in self._underway.items() if each.flights[-1].collected.is_set()]

    def read(self, batch: Batch[Capture]) -> Seen | None:
        underway = self._underway.pop(batch)
        if underway.looks:
            return self._read_looks(underway)
        (flight,) = underway.flights
        if (findings := self._findings(flight, [underway.usual] * len(flight.shots))) is None:
            return None
        sizes = [transform.frame_size for transform in flight.transforms]
        return Seen([shot.item for shot in flight.shots], sizes, findings, [False] * len(sizes))

    async def _changed_shots(self, batch: Batch[Capture], looks: Sequence[_Look]) -> dict[Loaded, list[Shot]]:
        if judged := [each for each in looks if each.viewer.judge and each.views]:
            cells = await self._viewers.thumbnails.of(batch, [s for each in judged for s in _judged(each)])
            await self._shortcut.run(functools.partial(_keep_changed, judged, cells))
        shots: dict[Loaded, list[Shot]] = {}
        for look in looks:
            shots.setdefault(look.viewer.loaded, []).extend(look.shots.values())
            cost = len(look.shots) or _COST_OF_A_STILL_VIEW * len(look.views)
            if look.item.stream in self._viewers.special:
                self._viewers.charge(look.item.stream, look.viewer, cost)
        return shots

    def _findings(self, flight: Flight, viewers: Sequence[Viewer]) -> Findings | None:
        """`viewers` has that of each shot."""
        findings = flight.read()
        if findings is None or (boxes := findings.boxes) is None:
            return findings
        if any(each.choice.class_ids or each.choice.score > each.loaded.score for each in set(viewers)):
            boxes = filtered(boxes, [each.choice for each in viewers])
        return Findings(findings.answers, self._numbers.renumbered(boxes, viewers[0].choice.model))

    def _read_looks(self, underway: _Underway) -> Seen:
        found: dict[Shot, Found] = {}
        for flight in underway.flights:
            viewers = [underway.looks[shot.item].viewer for shot in flight.shots]
            if (findings := self._findings(flight, viewers)) is not None:
                spans = (findings.boxes or NO_BOXES).spans(len(viewers), with_weak=True)
                found.update(zip(flight.shots, zip(findings.answers, spans, strict=True), strict=True))
        rows = {look: _frame_of(look, found) for look in underway.looks.values()}
        looks = [look for look in rows if look.item.is_wanted]
        return Seen(
            [look.item for look in looks],
            [look.item.original.picture.layout.upright_size for look in looks],
            Findings([rows[look][0] for look in looks], joined([rows[look][1] for look in looks])),
            [not look.shots for look in looks],
        )


def _look(item: Item[Capture], own: Viewer | None, usual: Viewer) -> _Look:
    picture, source = item.original
    views = own.views(picture, source) if own else []
    return _Look(
        item, own or usual, views, dict(enumerate(Shot(item, each) for each in (source.roi, *views[1:])))
    )


def _judged(look: _Look) -> list[Shot]:
    """Tiles cover the whole, which is then looked at whenever one of them is."""
    return list(look.shots.values())[1:] or [look.shots[0]]


def _keep_changed(looks: Sequence[_Look], cells: Mapping[Shot, Array]) -> None:
    for look in looks:
        item, judged, judge = look.item, _judged(look), look.viewer.judge
        if judge and all(shot in cells for shot in judged):
            scene = item.generation, item.original.picture.layout.upright_size
            changed = judge.changed(np.stack([cells[shot] for shot in judged]), item.time, scene)
            wanted = {look.shots[0], *itertools.compress(judged, changed)} if changed.any() else set()
            look.shots = {view: shot for view, shot in look.shots.items() if shot in wanted}


def _frame_of(look: _Look, found: Mapping[Shot, Found]) -> Found:
    """What a frame's views hold: those that were looked at now, and the others when they last were."""
    viewer, nothing = look.viewer, Span(NO_BOXES, 0, 0)
    known = viewer.found if viewer.judge else {}
    for view, shot in look.shots.items():
        known[view] = found.get(shot) or (look.item.error or PipelineError("the frame was dropped"), nothing)
    views = [known[view] for view in range(len(look.views) or 1)]
    if failure := next((each for each, _ in views if isinstance(each, Exception)), None):
        if viewer.judge:
            viewer.judge.forget()
        return failure, nothing
    if len(views) == 1:
        return views[0]
    boxes = merged(joined([span for _, span in views]), look.views)
    return views[0][0], Span(boxes, 0, len(boxes.owners))
