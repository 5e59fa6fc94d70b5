"""Results for another process. Their boxes travel together as arrays, and stay arrays until they are read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from headrace.stages.pictures.overlap import Floats, Indices
from headrace.stages.results.boxes import NO_BOXES, NO_TRACK, Boxes, Details, Span
from headrace.stages.results.detection import Detection
from headrace.stages.results.result import Result, fields_but_boxes, from_fields, unread_rows

_RESULTS_IN_A_TABLE = 32  # a result that is kept keeps its whole table
_BEYOND_ANY_ID = 2**63
_OPTIONAL = [field.name for field in attrs.fields(Detection) if field.kw_only and field.default is None]
_COLLECTIONS = [each.name for each in attrs.fields(Detection) if each.kw_only and each.name not in _OPTIONAL]


class _Table(NamedTuple):
    values: list[Any]  # a result is here as its fields, and any other value as itself
    counts: list[int | None]  # of each result's boxes; None for another value
    numbers: Floats  # x1, y1, x2, y2 and score
    ids: Indices  # place in `labels`, class and track
    labels: list[str]
    details: list[Details | None] | None


class Bundle(list[object]):
    """Its pickle gives a plain list of equal values."""

    def __reduce__(self) -> tuple[Callable[..., list[object]], tuple[list[_Table]]]:
        starts = range(0, len(self), _RESULTS_IN_A_TABLE)
        return _unpacked, ([_packed(self[start : start + _RESULTS_IN_A_TABLE]) for start in starts],)


def _packed(given: Sequence[object]) -> _Table:
    values, counts, spans = list[object](), list[int | None](), list[Span]()
    for value in given:
        if type(value) is Result and (span := _span_of(value)) is not None:
            values.append(fields_but_boxes(value))
            counts.append(span.stop - span.start)
            spans.append(span)
        else:
            values.append(value)
            counts.append(None)
    total = sum(filter(None, counts))
    numbers, ids = np.empty((total, 5)), np.zeros((total, 3), np.intp)
    labels, details, start = list[str](), list[Details | None](), 0
    for boxes, own in _runs(spans):
        to = slice(start, start := start + own.stop - own.start)
        numbers[to, :4], numbers[to, 4] = boxes.xyxy[own], boxes.scores[own]
        ids[to, 1] = (boxes.class_ids if boxes.own_ids is None else boxes.own_ids)[own]
        ids[to, 2] = NO_TRACK if boxes.track_ids is None else boxes.track_ids[own]
        labels += map(boxes.labels.__getitem__, boxes.class_ids[own].tolist())
        details += boxes.details[own] if boxes.details else [None] * (own.stop - own.start)
    places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
    ids[:, 0] = list(map(places.__getitem__, labels))
    return _Table(values, counts, numbers, ids, list(places), details if any(details) else None)


def _runs(spans: Iterable[Span]) -> list[tuple[Boxes, slice]]:
    """Neighbours in a batch are copied at once."""
    runs: list[tuple[Boxes, slice]] = []
    for span in spans:
        if runs and runs[-1][0] is span.boxes and runs[-1][1].stop == span.start:
            runs[-1] = span.boxes, slice(runs[-1][1].start, span.stop)
        elif span.start < span.stop:
            runs.append((span.boxes, slice(span.start, span.stop)))
    return runs


def _span_of(result: Result) -> Span | None:
    """None if a stage has given it boxes that would not come out of arrays as they went in."""
    if isinstance(rows := unread_rows(result), Span):
        return rows
    if not (found := result.detections):
        return Span(NO_BOXES, 0, 0)
    if not all(map(_is_plain, found)):
        return None
    boxes = Boxes(
        NO_BOXES.owners,
        np.array([each.box for each in found]),
        np.array([each.score for each in found]),
        np.arange(len(found)),
        dict(enumerate(each.label for each in found)),
        NO_BOXES.is_weak,
        list(map(_details_of, found)),
        np.array([each.track_id or NO_TRACK for each in found]),
        np.array([each.class_id for each in found]),
    )
    return Span(boxes, 0, len(found))


def _is_plain(each: Detection) -> bool:
    return (
        type(each) is Detection
        and (type(each.label), type(each.class_id), type(each.score)) == (str, int, float)
        and abs(each.class_id) < _BEYOND_ANY_ID
        and (each.track_id is None or (type(each.track_id) is int and 0 < each.track_id < _BEYOND_ANY_ID))
    )


def _details_of(each: Detection) -> Details | None:
    details = {name: value for name in _OPTIONAL if (value := getattr(each, name)) is not None}
    return details | {name: value for name in _COLLECTIONS if (value := getattr(each, name))} or None


def _unpacked(tables: Iterable[_Table]) -> list[object]:
    return [value for table in tables for value in _values_in(table)]


def _values_in(table: _Table) -> Iterator[object]:
    values, counts, numbers, ids, labels, details = table
    boxes = Boxes(
        np.arange(len(counts)).repeat([count or 0 for count in counts]),
        numbers[:, :4],
        numbers[:, 4],
        ids[:, 0],
        dict(enumerate(labels)),
        np.zeros(len(ids), bool),
        details,
        ids[:, 2] if ids[:, 2].any() else None,
        ids[:, 1],
    )
    start = 0
    for value, count in zip(values, counts, strict=True):
        yield value if count is None else from_fields(value, Span(boxes, start, start := start + count))
