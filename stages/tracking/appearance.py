"""Asks what the boxes look like that motion leaves in doubt, and matches again with the answers."""

import math
from collections.abc import Mapping

import numpy as np

from headrace.stages.pictures.overlap import Flags, Floats, Indices, touching
from headrace.stages.tracking.looks import Look, distance
from headrace.stages.tracking.matching import Pairs, best_of
from headrace.stages.tracking.step import Step

_CLOSE_CALL = 6.0  # nats between a pair and its rival
_EVIDENCE, _MOST_EVIDENCE = 4.0, 8.0  # nats for each factor of e in distance, and in all
_AWAY = 0.3  # the seconds without a box after which an object must be recognised
_YOUNG = 2.0  # the seconds for which a new track may turn out to be one that was away
_REFRESH_WHEN_YOUNG, _REFRESH = 0.5, 2.0  # the seconds between two embeddings of a track
_HIDDEN = 0.25  # the share of a box in another, from which its embedding is not remembered
_ROAMING = 3.0  # in sizes a second: how far from its expected place an object is recognised


class Doubts:
    """Of one step. Embed the sightings in `wanted`, and the frames of those in `backdrops`. Then `settle`."""

    def __init__(self, step: Step) -> None:
        self._step, seen, best = step, step.seen, step.best
        self._streams = streams = [step.streams[owner] for owner in step.owners.tolist()]  # of each track
        self._looks = [
            each.looks.by_id.get(id) for each, id in zip(streams, step.tracks.ids.tolist(), strict=True)
        ]
        self._has_look = np.array([each is not None for each in self._looks], bool)
        away = np.array([each.away if each else 0 for each in self._looks])
        self._away = np.maximum(away, step.tracks.unseen_for * step.expected.was_missed) * self._has_look
        self._is_away = (self._away > _AWAY) & (step.expected.frames >= 0)
        self._is_clear = _is_clear(step)

        is_wanted = np.isin(
            seen.frames, step.expected.frames[self._is_away]
        )  # a newcomer may be one who is back
        is_wanted[best.sightings] = self._is_away[best.tracks] | self._is_due(best)
        is_wanted[self._close_calls()] = True
        self.wanted: Indices = (is_wanted & ~seen.is_weak).nonzero()[0]
        firsts = self.wanted[np.unique(seen.frames[self.wanted], return_index=True)[1]]
        owners = dict(zip(step.frames, step.streams, strict=True))
        self._looks_of = {each: owners[seen.frames[each]].looks for each in firsts.tolist()}
        self.backdrops = [each for each, looks in self._looks_of.items() if looks.backdrop is None]

    def settle(self, embeddings: Mapping[int, Floats], backdrops: Mapping[int, Floats]) -> None:
        """Finishes the step. Both are by sighting, and what could not be embedded is left out."""
        step = self._step
        for each, backdrop in backdrops.items():
            self._looks_of[each].backdrop = backdrop
        pairs = self._with_returns(best_of(self._weighed(embeddings), step.owners), embeddings)
        step.finish(pairs)
        partners = dict(zip(pairs.tracks.tolist(), pairs.sightings.tolist(), strict=True))
        for track, (stream, look) in enumerate(zip(self._streams, self._looks, strict=True)):
            sighting = partners.get(track, -1)
            if look is not None:
                look.away = (
                    self._away[track] + stream.step if sighting < 0 or step.seen.is_weak[sighting] else 0
                )
            if sighting in embeddings and (
                look is None or (self._is_clear[sighting] and self._is_stale(track, look))
            ):
                stream.looks.add(int(step.tracks.ids[track]), embeddings[sighting], stream.clock)

    def _is_young(self, track: int) -> bool:
        look = self._looks[track]
        return look is None or self._streams[track].clock - look.first < _YOUNG

    def _is_stale(self, track: int, look: Look) -> bool:
        refresh = _REFRESH_WHEN_YOUNG if self._is_young(track) else _REFRESH
        return bool(self._streams[track].clock - look.latest > refresh - 1e-6)

    def _is_due(self, pairs: Pairs) -> Flags:
        return np.array(
            [
                (look := self._looks[track]) is None or (is_clear and self._is_stale(track, look))
                for track, is_clear in zip(
                    pairs.tracks.tolist(), self._is_clear[pairs.sightings], strict=True
                )
            ],
            bool,
        )

    def _close_calls(self) -> Indices:
        """The sightings of pairs that nearly displace others, and of those others."""
        step, (a, b, savings), best = self._step, self._step.possible, self._step.best
        of_track, of_sighting = np.zeros(len(step.owners)), np.zeros(len(step.seen.keys))
        of_track[best.tracks] = of_sighting[best.sightings] = best.savings
        partners = np.full(len(step.owners), -1)
        partners[best.tracks] = best.sightings
        is_close = savings + _CLOSE_CALL > np.maximum(of_track[a], of_sighting[b])
        is_close &= (partners[a] != b) & self._has_look[a] & ~step.seen.is_weak[b]
        displaced = partners[a[is_close]]
        return np.concatenate([b[is_close], displaced[displaced >= 0]])

    def _unlikeness(self, track: int, embedding: Floats) -> float:
        """Below 1 for the same object."""
        look = self._looks[track]
        assert look is not None
        return float(distance(look.mean, embedding) / self._streams[track].looks.limit)

    def _weighed(self, embeddings: Mapping[int, Floats]) -> Pairs:
        """The possible pairs, with what appearance says for or against them."""
        step, (a, b, savings) = self._step, self._step.possible
        is_carried = step.seen.is_weak[b] & ~step.expected.was_missed[a]
        weighed = np.where(self._is_away[a] & ~is_carried, 0, savings)
        for pair in (self._has_look[a] & np.isin(b, list(embeddings))).nonzero()[0].tolist():
            track = a[pair]
            unlikeness = self._unlikeness(track, embeddings[b[pair]])
            evidence = min(max(-_EVIDENCE * math.log(unlikeness), -_MOST_EVIDENCE), _MOST_EVIDENCE)
            # After a moment, motion still counts for much. After a second, only a likeness does.
            if not self._is_away[track] or unlikeness < max(2 - self._away[track], 1):
                weighed[pair] = max(savings[pair] + evidence, savings[pair] / 100)
        return Pairs(a, b, weighed).take((weighed > 0).nonzero()[0])

    def _with_returns(self, pairs: Pairs, embeddings: Mapping[int, Floats]) -> Pairs:
        """Tracks that are still away take the newcomers who look like them, as far as they could get."""
        step, tracks, seen = self._step, self._step.tracks, self._step.seen
        holders = dict(zip(pairs.sightings.tolist(), pairs.tracks.tolist(), strict=True))
        newcomers = np.array(
            [each for each in embeddings if each not in holders or self._is_young(holders[each])], int
        )
        away = np.setdiff1d(self._is_away.nonzero()[0], pairs.tracks)
        reach = step.expected.size[away] * (1 + _ROAMING * self._away[away])
        is_near = (step.expected.frames[away, None] == seen.frames[newcomers]) & (
            tracks.class_ids[away, None] == seen.class_ids[newcomers]
        )
        is_near &= np.hypot(*(tracks.box[:2, away, None] - seen.boxes[:2, None, newcomers])) < reach[:, None]
        found = []
        for row, column in np.argwhere(is_near).tolist():
            track, sighting = int(away[row]), int(newcomers[column])
            rival = self._looks[holders[sighting]] if sighting in holders else None
            came_later = rival is None or self._streams[track].clock - rival.first < self._away[track] - _AWAY
            if came_later and (unlikeness := self._unlikeness(track, embeddings[sighting])) < 1:
                found.append((track, sighting, 1 - unlikeness))
        if not found:
            return pairs
        a, b, savings = zip(*found, strict=True)
        returns = best_of(Pairs(np.array(a), np.array(b), np.array(savings)), step.owners)
        is_displaced = np.isin(pairs.sightings, returns.sightings)
        tracks.unseen_for[pairs.tracks[is_displaced]] = np.inf
        tracks.move(returns.tracks, seen.boxes[:, returns.sightings])
        kept = pairs.take((~is_displaced).nonzero()[0])
        return kept.joined(returns)


def _is_clear(step: Step) -> Flags:
    """Which sightings lie mostly outside every other strong one."""
    boxes, frames, strong = step.seen.boxes, step.seen.frames, (~step.seen.is_weak).nonzero()[0]
    sides = np.exp(boxes[2:])
    xyxy = np.concatenate([boxes[:2] - sides / 2, boxes[:2] + sides / 2]).T
    a, b = touching(xyxy, frames, xyxy[strong], frames[strong])
    a, b = a[a != strong[b]], strong[b][a != strong[b]]
    shared = (np.minimum(xyxy[a, 2:], xyxy[b, 2:]) - np.maximum(xyxy[a, :2], xyxy[b, :2])).prod(1)
    is_clear: Flags = np.bincount(a, shared, len(frames)) < _HIDDEN * sides.prod(0)
    return is_clear
