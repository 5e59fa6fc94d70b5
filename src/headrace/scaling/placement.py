"""Where a stream goes, which cameras should move, and how many replicas are missing. It only decides."""

import math
import statistics
import weakref
from collections.abc import Collection, Iterator, Sequence

from headrace.pipeline.supervisor import MAX_OPEN_STREAMS
from headrace.scaling.account import Account
from headrace.scaling.seat import Seat

LOOK_SECONDS = 1.0
_BUSY = 0.5  # a replica with less load keeps its cameras, however idle others are
_UNEVEN, _EVEN = 0.08, 0.03  # from the common load: where moving starts, and where it stops
# A replica's deviations at looks in a row must add up to this: three far ones, or nine slight ones.
_UNREST, _FAR = 0.7, 0.25
_FIRST_HELPING = 0.6  # of its share, for a replica whose speed is only a guess
_LEAST_GAIN = 0.5  # of a camera's own load. Or noise would send it to and fro
_REST_SECONDS, _REST_AFTER_A_FAILURE = 60.0, 600.0
_OVERLOADED, _OVERLOADED_LOOKS = 1.05, 10


def guess_speeds(seats: Sequence[Seat]) -> None:
    """A trial batch knows nothing of decoding and stages. The measured replicas tell how much that is."""
    trials = {seat: seat.capacity.frames_per_second for seat in seats if seat.capacity is not None}
    shares = [seat.measured_speed / trial for seat, trial in trials.items() if seat.measured_speed]
    share = statistics.median(shares or [1])
    for seat, trial in trials.items():
        seat.guessed_speed = trial * share


def best_seat(account: Account, seats: Sequence[Seat]) -> Seat | None:
    """A camera goes where the load will be lowest, and a file where the fewest streams share the speed."""

    def crowding(seat: Seat) -> float:
        return (seat.demand + account.demand if account.demand else len(seat.booked) + 1) / seat.speed

    return min((seat for seat in seats if seat.has_room_for(account.name)), key=crowding, default=None)


class Balancer:
    """It wants a look at the seats every `LOOK_SECONDS`."""

    def __init__(self) -> None:
        self._unrest: dict[Seat, float] = {}
        self._overloaded_looks = 0
        self._rests_until = weakref.WeakKeyDictionary[Account, float]()

    def moves(self, seats: Sequence[Seat], now: float) -> Iterator[tuple[Account, Seat, Seat]]:
        """Cameras, each with its origin and its target. Each must be booked before the next is asked for."""
        seats = [seat for seat in seats if seat.capacity is not None and not seat.replica.is_leaving]
        if not (demand := sum(seat.demand for seat in seats)):
            return
        common, before = demand / sum(seat.speed for seat in seats), self._unrest
        # What comes to a replica must have shown in its load, before more comes or any goes.
        known = [seat for seat in seats if not seat.guests and (seat.measured_speed or not seat.demand)]
        self._unrest = {
            seat: before.get(seat, 0) + min(deviation, _FAR) if seat.booked else _UNREST
            for seat in known
            if (deviation := abs(seat.load / common - 1)) > _UNEVEN
        }
        due = [seat for seat, unrest in self._unrest.items() if unrest >= _UNREST]
        origins = [seat for seat in known if seat.load > common]
        targets = [seat for seat in known if seat.load < common]
        while move := self._next_move(due, origins, targets, common, now):
            self._rests_until[move[0]] = now + _REST_SECONDS
            yield move

    def note_failure(self, account: Account, now: float) -> None:
        """It may take one connection only."""
        self._rests_until[account] = now + _REST_AFTER_A_FAILURE

    def _next_move(
        self, due: Collection[Seat], origins: list[Seat], targets: list[Seat], common: float, now: float
    ) -> tuple[Account, Seat, Seat] | None:
        """From the fullest to the emptiest that allow one. At least one of the two must be due."""
        pressing = {seat for seat in due if abs(seat.load / common - 1) > _EVEN}
        with_room = sorted(
            (seat for seat in targets if seat.load < common * (1 if seat.measured_speed else _FIRST_HELPING)),
            key=_load,
        )
        for origin in sorted(origins, key=_load, reverse=True) if pressing else ():
            for target in with_room if origin.load > max(common, _BUSY) else ():
                if pressing & {origin, target} and (account := self._camera(origin, target, common, now)):
                    return account, origin, target
        return None

    def _camera(self, origin: Seat, target: Seat, common: float, now: float) -> Account | None:
        """The largest that takes neither far past the common load, or else the smallest that helps."""
        helps = (origin.load - target.load) / (1 / target.speed + _LEAST_GAIN / origin.speed)
        fits = min(
            origin.demand - common * (1 - _EVEN) * origin.speed,
            common * (1 + _EVEN) * target.speed - target.demand,
        )
        least = origin.demand / len(origin.booked) / 10  # one that has fallen silent is not worth a move
        cameras = [
            each
            for each in origin.booked
            if least < each.demand <= helps
            and each.state == "running"
            and each.relay is None
            and self._rests_until.get(each, 0) <= now
            and target.has_room_for(each.name)
        ]
        fitting = [each for each in cameras if each.demand <= fits]
        return max(fitting, key=_demand) if fitting else min(cameras, key=_demand, default=None)

    def missing_replicas(self, seats: Sequence[Seat], homeless: Collection[Account]) -> int:
        """For the streams that have no replica to stay on, and for an overload that lasts."""
        is_open = [seat for seat in seats if seat.capacity is not None]
        staying = [seat for seat in is_open if not seat.replica.is_leaving]
        stranded = [*homeless, *(each for seat in is_open if seat.replica.is_leaving for each in seat.booked)]
        demand = sum(seat.demand for seat in staying) + sum(each.demand for each in stranded)
        supply = sum(seat.speed for seat in staying)
        self._overloaded_looks = self._overloaded_looks + 1 if demand > _OVERLOADED * supply else 0
        missing = math.ceil(len(stranded) / MAX_OPEN_STREAMS)
        speeds = [seat.measured_speed for seat in is_open if seat.measured_speed]
        if speeds and (stranded or self._overloaded_looks >= _OVERLOADED_LOOKS):
            return max(missing, math.ceil((demand - supply) / statistics.median(speeds)))
        return missing


def _load(seat: Seat) -> float:
    return seat.load


def _demand(account: Account) -> float:
    return account.demand
