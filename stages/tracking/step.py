"""One frame of each of many streams, in few calls: NumPy's cost for each call is what limits a pipeline."""

from collections.abc import Sequence

import numpy as np

from headrace.stages.pictures.overlap import Flags, Floats, Indices
from headrace.stages.results.boxes import NO_TRACK
from headrace.stages.tracking.camera import jolt
from headrace.stages.tracking.ledger import Ledger
from headrace.stages.tracking.matching import GOOD_SAVING, Expectations, Pairs, best_of, possible_pairs
from headrace.stages.tracking.settings import Tracker, patience
from headrace.stages.tracking.sightings import Sightings
from headrace.stages.tracking.stream import StreamTracks
from headrace.stages.tracking.tracks import TAIL, Tracks, size_of

_ROUNDING = 1e-9  # of presentation times
_LONGEST_STEP = 4.0  # over a longer one, a speed says little, and what stands still must yet be found
_LEAST_SPREAD = 0.001  # a variance, for detectors that have seemed exact
_SHAKY = 0.004  # from this shake on, every frame is searched for a jolt
_PAN, _PAN_SECONDS = 0.5, 0.2  # how much of a jolt goes on as speed
_LEAST_WITNESSES = 3  # of a jolt


class Step:
    """Making one moves the tracks on, and finds the `possible` pairs and the `best`. Then `finish` it."""

    def __init__(
        self,
        streams: Sequence[StreamTracks],
        frames: Sequence[int],
        seen: Sightings,
        ids: Indices,
        settings: Tracker,
        ledger: Ledger,
    ) -> None:
        self.streams, self.frames, self.seen = streams, frames, seen
        self._ids, self._settings, self._lost_seconds = ids, settings, patience(settings) + _ROUNDING
        self._ledger = ledger
        ledger.gather(streams)
        self.tracks = tracks = ledger.tracks
        self.owners = ledger.owners
        clocks = np.array([frames, [each.step for each in streams], [each.unwatched for each in streams]])
        clocks = clocks.take(self.owners, 1)
        in_order, steps, unwatched = clocks[0], clocks[1], clocks[2]
        # What was there in the last frame is not missing just because frames are far apart.
        was_missed = tracks.unseen_for > 0
        tracks.missing_for[:] = (tracks.missing_for + steps) * was_missed
        own_frames = np.where(tracks.missing_for > self._lost_seconds, -1.0, in_order)
        tracks.unseen_for += np.where(was_missed, unwatched, steps)  # still frames went on showing the others
        tracks.advance(seconds := np.minimum(steps, _LONGEST_STEP))
        size, spread = size_of(tracks.box), tracks.variance + tracks.jitter + _LEAST_SPREAD
        self._pixels = spread.copy()
        self._pixels[:2] *= size * size
        self.expected = Expectations(
            in_order, own_frames, seconds, was_missed, size, spread, 1 / TAIL / self._pixels
        )
        self._match()
        if self._follow_cameras():
            self._match()

    def finish(self, pairs: Pairs) -> None:
        """Writes the ids of the batch's boxes, and gives the streams their tracks back."""
        tracks, seen, (a, b, _) = self.tracks, self.seen, pairs
        is_seen = np.zeros(len(self.owners), bool)
        if len(a):
            partners = np.zeros(len(is_seen), np.intp)
            is_seen[a], partners[a] = True, b
            tracks.observe((seen.boxes.take(partners, 1) - tracks.box) * is_seen, self._pixels, is_seen)
            tracks.class_ids[a], tracks.unseen_for[a] = seen.class_ids[b], 0
        is_lost = tracks.unseen_for > self._lost_seconds
        if len(lost := is_lost.nonzero()[0]):
            for owner, id in zip(self.owners[lost].tolist(), tracks.ids[lost].tolist(), strict=True):
                if id:
                    self.streams[owner].ended.append(int(id))
        if len(unconfirmed := (tracks.ids == NO_TRACK).nonzero()[0]):
            is_lost[unconfirmed] = ~(is_confirmed := is_seen[unconfirmed])
            confirmed = unconfirmed[is_confirmed]
            tracks.ids[confirmed] = [self.streams[each].new_id() for each in self.owners[confirmed].tolist()]
        self._ids[seen.indices[b]] = tracks.ids[a]
        is_taken = seen.is_weak.copy()
        is_taken[b] = True
        self._hand_back(is_lost, (~is_taken).nonzero()[0])

    def _match(self) -> None:
        self.possible = possible_pairs(self.tracks, self.expected, self.seen)
        self.best = best_of(self.possible, self.owners)

    def _follow_cameras(self) -> bool:
        """Looks for a jolt where a camera is known to shake, or where half the tracks found no good box."""
        tracks, count = self.tracks, len(self.streams)
        is_witness = (tracks.matches > 0) > self.expected.was_missed
        is_let_down = is_witness.copy()
        is_let_down[self.best.tracks[self.best.savings > GOOD_SAVING]] = False
        witnesses = np.bincount(self.owners[is_witness], minlength=count).tolist()
        let_down = np.bincount(self.owners[is_let_down], minlength=count).tolist()
        has_moved = False
        for place, (stream, asked, failed) in enumerate(zip(self.streams, witnesses, let_down, strict=True)):
            has_failed = failed >= _LEAST_WITNESSES and 2 * failed >= asked
            if has_failed or (stream.habits.shake > _SHAKY and asked >= _LEAST_WITNESSES):
                has_moved |= self._follow_camera(place, is_witness)
        return has_moved

    def _follow_camera(self, place: int, is_witness: Flags) -> bool:
        tracks, habits, frame = self.tracks, self.streams[place].habits, self.frames[place]
        seen, own = self.seen.in_frames([frame]), slice(*self.owners.searchsorted((place, place + 1)))
        if (boxes := seen.boxes[:, ~seen.is_weak]).shape[1] < 2:
            return False
        asked = own.start + is_witness[own].nonzero()[0]
        shift, habits.shake = jolt(
            tracks.box[:, asked], self.expected.sharpness[:, asked], boxes, habits.shake
        )
        if shift is not None:
            tracks.box[:2, own] += shift[:, None]
            tracks.speed[:2, own] += shift[:, None] * (_PAN / (self.streams[place].step + _PAN_SECONDS))
        return shift is not None

    def _hand_back(self, is_lost: Flags, new: Indices) -> None:
        if len(new):
            new = new[np.lexsort((self.seen.indices[new], self.seen.frames[new]))]
            self._ledger.add(self.streams, (~is_lost).nonzero()[0], *self._born(new))
        elif np.count_nonzero(is_lost):
            self._ledger.keep(self.streams, (~is_lost).nonzero()[0])
        for stream in self.streams:
            stream.unwatched = 0.0
            if stream.habits.is_due():
                stream.habits.learn(Tracks(stream.table))

    def _born(self, new: Indices) -> tuple[Floats, Indices]:
        parents = np.array(self.frames).searchsorted(self.seen.frames[new])
        born = Tracks(np.array([each.habits.newcomer for each in self.streams]).take(parents, 0).T)
        born.box[:], born.class_ids[:] = self.seen.boxes.take(new, 1), self.seen.class_ids[new]
        born.speed[:2] *= size_of(born.box)
        if self._settings.start_score is not None:
            ids = [self.streams[each].new_id() for each in parents.tolist()]
            born.ids[:] = self._ids[self.seen.indices[new]] = ids
        return born.table, parents
