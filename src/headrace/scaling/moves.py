"""Streams on their way from one working replica to another.

A camera is first connected to from its target, where it is a guest. Once video arrives there, its origin
releases it. So it is unwatched only while its tracks cross over, and stays put if the target cannot reach it.
A recording can wait, and is released at once.
"""

import attrs
import trio

from headrace.log import get_logger
from headrace.scaling.account import Account
from headrace.scaling.placement import Balancer, best_seat
from headrace.scaling.replica import Prepare, Release, Remove, Report
from headrace.scaling.seat import Seat

log = get_logger(__name__)

_CONNECTING_SECONDS = 10.0


@attrs.define(eq=False)
class _Move:
    origin: Seat
    target: Seat
    deadline: float
    has_guest: bool
    is_released: bool = False


class Moves:
    def __init__(self, balancer: Balancer) -> None:
        self._balancer = balancer
        self._moves: dict[Account, _Move] = {}

    def look(self, seats: list[Seat]) -> None:
        now = trio.current_time()
        for account, move in list(self._moves.items()):
            if not move.is_released and (now > move.deadline or move.target.replica.is_leaving):
                self._give_up(account)
        for origin in (seat for seat in seats if seat.replica.is_leaving):
            for account in [each for each in origin.booked if each.name in origin.streams]:
                if not account.is_removed and (target := best_seat(account, seats)):
                    self._begin(account, origin, target)
        for account, origin, target in self._balancer.moves(seats, now):
            self._begin(account, origin, target)

    def hear(self, seat: Seat, report: Report) -> None:
        if not (report.ready_guests or report.gone_guests):
            return
        waiting = {
            account.name: account
            for account, move in self._moves.items()
            if move.target is seat and not move.is_released
        }
        for name in report.gone_guests:
            if name in waiting:
                self._give_up(waiting.pop(name))
            seat.guests.discard(name)
        for name in waiting.keys() & report.ready_guests:
            self._release(waiting[name])

    def arrive(self, account: Account) -> Seat | None:
        """The seat that expects a stream which has none, if there is one."""
        move = self._moves.get(account)
        if move is None or move.target.replica.is_leaving:
            self.call_off(account)
            return None
        del self._moves[account]
        move.target.guests.discard(account.name)
        return move.target

    def call_off(self, account: Account) -> None:
        if (move := self._moves.pop(account, None)) is None:
            return
        move.target.unbook(account)
        if move.has_guest and account.name in move.target.guests:
            move.target.tell(Remove(account.name))  # the name is free once it has reported that
        else:
            move.target.guests.discard(account.name)
        if not move.is_released and move.origin.streams.get(account.name) is account:
            move.origin.book(account)

    def forget(self, lost: Seat) -> None:
        """After its `clear`."""
        for account in [account for account, move in self._moves.items() if move.target is lost]:
            self.call_off(account)

    def _begin(self, account: Account, origin: Seat, target: Seat) -> None:
        log.info("moving", stream=account.name, origin=origin.replica.name, to=target.replica.name)
        has_guest = account.is_camera and account.state == "running"
        self._moves[account] = _Move(origin, target, trio.current_time() + _CONNECTING_SECONDS, has_guest)
        origin.unbook(account)
        target.book(account)
        target.guests.add(account.name)
        if has_guest:
            target.tell(Prepare(account.order()))
        else:
            self._release(account)

    def _release(self, account: Account) -> None:
        move = self._moves[account]
        move.is_released = True
        move.origin.tell(Release(account.name))

    def _give_up(self, account: Account) -> None:
        move = self._moves[account]
        if move.origin.replica.is_leaving:  # it may accept the second connection once the first has closed
            return self._release(account)
        if not move.target.replica.is_leaving:
            reason = f"{move.target.replica.name} got no video from it. It may take only one connection"
            log.warning("camera not moved", stream=account.name, reason=reason)
            self._balancer.note_failure(account, trio.current_time())
        return self.call_off(account)
