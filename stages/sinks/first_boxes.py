"""Give each track's first box its id. A tracker gives the id only at the second sighting, one frame later."""

from collections.abc import Sequence

import attrs
import numpy as np

from headrace.stages.results.detection import Detection
from headrace.stages.results.result import Result

# In sizes of the box.
_CLASS_CHANGE_COST, _FARTHEST = 0.5, 5.0


class FirstBoxes:
    """Holds back the latest result of each stream."""

    def __init__(self) -> None:
        self._held: dict[str, Result] = {}
        self._last_ids: dict[str, int] = {}

    def exchange(self, result: Result) -> Result | None:
        """The result before this one, with the ids of the tracks that began in it."""
        earlier, self._held[result.stream] = self._held.get(result.stream), result
        last_id = self._last_ids.get(result.stream, 0)
        begun = [each for each in result.detections if (each.track_id or 0) > last_id]
        if not begun:
            return earlier
        self._last_ids[result.stream] = max(each.track_id or 0 for each in begun)
        return earlier and attrs.evolve(earlier, detections=_with_ids(earlier.detections, begun))

    def end(self, stream: str) -> Result | None:
        self._last_ids.pop(stream, None)
        return self._held.pop(stream, None)

    def rest(self) -> list[Result]:
        return list(filter(None, map(self.end, list(self._held))))


def _with_ids(earlier: Sequence[Detection], begun: Sequence[Detection]) -> list[Detection]:
    """Each new track came from one of the earlier boxes that have no id, and the nearest ones are taken."""
    from lap import lapjv

    named, free = list(earlier), [place for place, each in enumerate(earlier) if each.track_id is None]
    if not free:
        return named
    firsts, seconds = np.array([earlier[place].box for place in free]), np.array([each.box for each in begun])
    sizes = np.maximum((seconds[:, 2:] - seconds[:, :2]).mean(1), 1)
    is_other_class = np.array([[earlier[place].label != each.label for each in begun] for place in free])
    costs = np.abs(firsts[:, None] - seconds).mean(2) / sizes + _CLASS_CHANGE_COST * is_other_class
    partners = lapjv(np.fmin(costs, 2 * _FARTHEST), extend_cost=True, cost_limit=_FARTHEST)[1]
    for place, partner in zip(free, partners.tolist(), strict=True):
        if partner >= 0:
            named[place] = attrs.evolve(earlier[place], track_id=begun[partner].track_id)
    return named
