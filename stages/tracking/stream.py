"""The tracks of one stream."""

import collections
import itertools
from collections.abc import Sequence

import attrs

from headrace.stages.results.result import Detection, Result
from headrace.stages.tracking.matching import Boxes, Costs, best_pairs
from headrace.stages.tracking.settings import Tracker
from headrace.stages.tracking.track import Track

_LEAST_IOU, _LEAST_IOU_WHEN_WEAK, _LEAST_IOU_WHEN_NEW = 0.2, 0.5, 0.3  # ByteTrack's
_FIRST_STEP = 1 / 25
_STEPS_REMEMBERED = 16
_STEPS_IN_A_STALL = 20


class StreamTracker:
    """Takes one stream's results in order. Ids count from 1, and it never gives one out twice."""

    def __init__(self, settings: Tracker) -> None:
        self._lost_seconds = settings.lost_seconds
        self._ids = itertools.count(1)
        self._tracks: list[Track] = []
        self._ended: list[int] = []
        self._clock = 0.0  # follows presentation time, but always goes forward
        self._steps: collections.deque[float] = collections.deque(maxlen=_STEPS_REMEMBERED)
        self._previous: tuple[float, int, int] | None = None  # time, width and height

    def update(self, result: Result, weak_detections: Sequence[Detection] = ()) -> Result:
        """`result` with `track_id`s and `ended_tracks`. Weak detections only keep tracks going."""
        previous_clock = self._clock
        self._advance(result)
        if not (self._tracks or self._ended or result.detections or result.ended_tracks):
            return result  # as for most frames of most cameras
        strong, ids = Boxes(result.detections), {}

        def match(boxes: Boxes, costs: Costs) -> None:
            for track, index in best_pairs(costs):
                track.observe(boxes.detections[index], self._clock)
                track.id = track.id or next(self._ids)
                boxes.free.remove(index)
                if boxes is strong:
                    ids[index] = track.id

        confirmed = [track for track in self._tracks if track.id is not None]
        match(strong, strong.overlap_costs(confirmed, _LEAST_IOU))
        if weak_detections and (recent := [each for each in confirmed if each.last_seen == previous_clock]):
            weak = Boxes(weak_detections)
            match(weak, weak.overlap_costs(recent, _LEAST_IOU_WHEN_WEAK))
        if strong.free:
            new = [track for track in self._tracks if track.id is None]
            match(strong, strong.overlap_costs(new, _LEAST_IOU_WHEN_NEW))
        if strong.free:  # after dropped frames, an object may no longer overlap its expected place
            match(
                strong, strong.distance_costs([each for each in self._tracks if each.last_seen < self._clock])
            )

        self._end([each for each in self._tracks if each.id is None or self._is_overdue(each)])
        self._tracks += [Track(result.detections[index], self._clock) for index in sorted(strong.free)]
        ended, self._ended = sorted(self._ended), []
        detections = [
            each if each.track_id == ids.get(index) else attrs.evolve(each, track_id=ids.get(index))
            for index, each in enumerate(result.detections)
        ]
        return attrs.evolve(result, detections=detections, ended_tracks=ended)

    def end_tracks(self) -> None:
        """End every track, as after a reconnect. The next result lists them."""
        self._end(self._tracks)

    def _advance(self, result: Result) -> None:
        previous, self._previous = self._previous, (result.time, result.width, result.height)
        if previous is None:
            return
        time, width, height = previous
        step = result.time - time
        usual_step = sum(self._steps) / len(self._steps) if self._steps else None
        if not step > 1e-6:
            step = usual_step or _FIRST_STEP
        # What was there in the last frame is not missing just because frames are far apart.
        has_stalled = usual_step is not None and step > _STEPS_IN_A_STALL * usual_step
        missing = [each for each in self._tracks if has_stalled or each.last_seen < self._clock]
        self._steps.append(step)
        self._clock += step
        self._end([each for each in missing if self._is_overdue(each)])
        is_resized = (width, height) != (result.width, result.height)
        for track in self._tracks:
            if is_resized and min(width, height, result.width, result.height) > 0:
                track.rescale(result.width / width, result.height / height)
            track.advance(step)

    def _is_overdue(self, track: Track) -> bool:
        return self._clock - track.last_seen > self._lost_seconds + 1e-9

    def _end(self, tracks: Sequence[Track]) -> None:
        if tracks:
            ending = set(tracks)
            self._ended += [track.id for track in tracks if track.id is not None]
            self._tracks = [track for track in self._tracks if track not in ending]
