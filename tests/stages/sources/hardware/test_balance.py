"""Simulated decoders on a simulated clock."""

import pytest
import trio
from trio.testing import MockClock

from headrace.stages.sources.pool.balance import Balance, Assignment

TICK, OPENING = 0.1, 0.2


def simulate(lengths, gpu, cores, model=float("inf"), refused=()):
    """Seconds until all files have ended, and their assignments. A side is its total rate, and one stream's."""
    balance, running = Balance(), set()
    assignments = [Assignment(total=length, suits_gpu=index not in refused) for index, length in enumerate(lengths)]

    def rate(assignment):
        total, single = gpu if assignment.on_gpu else cores
        return min(single, total / sum(each.on_gpu == assignment.on_gpu for each in running), model / len(running))

    async def play(assignment):
        done = 0
        while done < assignment.total:
            with balance.assigned(assignment):
                await trio.sleep(OPENING)
                assignment.may_move = True
                running.add(assignment)
                try:
                    while done < assignment.total:
                        await trio.sleep(TICK)
                        assignment.frame = done = done + rate(assignment) * TICK
                finally:
                    running.remove(assignment)

    async def main():
        async with trio.open_nursery() as outer:
            outer.start_soon(balance.run)
            async with trio.open_nursery() as nursery:
                for assignment in assignments:
                    nursery.start_soon(play, assignment)
            outer.cancel_scope.cancel()
        return trio.current_time()

    return trio.run(main, clock=MockClock(autojump_threshold=0)), assignments


@pytest.mark.parametrize(
    ("gpu", "cores"),
    [((7500, 1100), (5700, 2000)), ((7500, 1100), (1400, 1400)), ((800, 800), (12000, 3000))],
    ids=["alike", "few cores", "small GPU"],
)
@pytest.mark.parametrize("lengths", [[15000] * 16, [10000, 14000] * 8], ids=["equal", "unequal"])
def test_the_rates_add_up(gpu, cores, lengths):
    seconds, assignments = simulate(lengths, gpu, cores)
    assert sum(lengths) / seconds > 0.85 * (gpu[0] + cores[0])
    assert sum(assignment.moves for assignment in assignments) <= len(assignments)


def test_nothing_moves_while_the_model_is_the_limit():
    _, assignments = simulate([2000] * 16, (7500, 1100), (5700, 2000), model=3000)
    assert [assignment.moves for assignment in assignments] == [0] * 16
    assert sum(assignment.on_gpu for assignment in assignments) == 12


def test_a_file_alone_gets_the_cores():
    _, (assignment,) = simulate([9000], (7500, 1100), (5700, 3000))
    assert (assignment.on_gpu, assignment.moves) == (False, 0)


def test_what_the_gpu_has_refused_stays_on_the_cores():
    _, assignments = simulate([3000] * 8, (7500, 1100), (1000, 1000), refused=range(4))
    assert not any(assignment.on_gpu or assignment.moves for assignment in assignments[:4])
    assert any(assignment.on_gpu for assignment in assignments[4:])
