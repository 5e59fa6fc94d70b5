"""Simulated decoders on a simulated clock."""

import pytest
import trio
from trio.testing import MockClock

from headrace.stages.sources.pool.balance import Balance, Seat

TICK, OPENING = 0.1, 0.2


def simulate(lengths, gpu, cores, model=float("inf"), refused=()):
    """Seconds until all files have ended, and their seats. A side is its total rate, and one stream's."""
    balance, running = Balance(), set()
    seats = [Seat(total=length, suits_gpu=index not in refused) for index, length in enumerate(lengths)]

    def rate(seat):
        total, single = gpu if seat.on_gpu else cores
        return min(single, total / sum(each.on_gpu == seat.on_gpu for each in running), model / len(running))

    async def play(seat):
        done = 0
        while done < seat.total:
            with balance.seated(seat):
                await trio.sleep(OPENING)
                seat.may_move = True
                running.add(seat)
                try:
                    while done < seat.total:
                        await trio.sleep(TICK)
                        seat.frame = done = done + rate(seat) * TICK
                finally:
                    running.remove(seat)

    async def main():
        async with trio.open_nursery() as outer:
            outer.start_soon(balance.run)
            async with trio.open_nursery() as nursery:
                for seat in seats:
                    nursery.start_soon(play, seat)
            outer.cancel_scope.cancel()
        return trio.current_time()

    return trio.run(main, clock=MockClock(autojump_threshold=0)), seats


@pytest.mark.parametrize(
    ("gpu", "cores"),
    [((7500, 1100), (5700, 2000)), ((7500, 1100), (1400, 1400)), ((800, 800), (12000, 3000))],
    ids=["alike", "few cores", "small GPU"],
)
@pytest.mark.parametrize("lengths", [[15000] * 16, [10000, 14000] * 8], ids=["equal", "unequal"])
def test_the_rates_add_up(gpu, cores, lengths):
    seconds, seats = simulate(lengths, gpu, cores)
    assert sum(lengths) / seconds > 0.85 * (gpu[0] + cores[0])
    assert sum(seat.moves for seat in seats) <= len(seats)


def test_nothing_moves_while_the_model_is_the_limit():
    _, seats = simulate([2000] * 16, (7500, 1100), (5700, 2000), model=3000)
    assert [seat.moves for seat in seats] == [0] * 16
    assert sum(seat.on_gpu for seat in seats) == 12


def test_a_file_alone_gets_the_cores():
    _, (seat,) = simulate([9000], (7500, 1100), (5700, 3000))
    assert (seat.on_gpu, seat.moves) == (False, 0)


def test_what_the_gpu_has_refused_stays_on_the_cores():
    _, seats = simulate([3000] * 8, (7500, 1100), (1000, 1000), refused=range(4))
    assert not any(seat.on_gpu or seat.moves for seat in seats[:4])
    assert any(seat.on_gpu for seat in seats[4:])
