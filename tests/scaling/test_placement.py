"""The real placement code, with simulated cameras and nodes."""

import pytest
import trio

from tests.scaling.simulation import Node, World, come_and_go, simulate


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6))])
def test_a_thousand_cameras_stay_balanced_with_few_moves_while_nodes_come_and_go(seed):
    rows, faults = simulate(come_and_go, seed, [("join", 3), ("drain", 3), ("crash", 2)], 60)
    assert not faults
    for change, spread, moves, concerned in rows:
        assert spread < 0.2, change
        assert moves <= {"start": 150, "quiet": 10}.get(change, 1.5 * concerned), change


def test_cameras_that_take_one_connection_move_only_when_their_node_leaves():
    async def main():
        world = World(0, 20, 2, 1.2)
        world.one_connection = set(world.cameras)
        async with world.running():
            await trio.sleep(10)
            world.join()
            await trio.sleep(60)
            assert not world.moves
            (leaving := world.history[0]).is_leaving = True
            its_own = set(leaving.stays)
            await trio.sleep(20)
            assert (set(world.moves), leaving.is_open) == (its_own, False)
            assert not await world.faults()

    simulate(main)


@pytest.mark.parametrize(("load", "missing"), [(0.9, 0), (1.3, 2), (1.9, 4)])
def test_a_lasting_overload_asks_for_the_nodes_that_are_missing(load, missing):
    async def main():
        world = World(1, 80, 4, load)
        world.rng.uniform = lambda low, high: (low + high) / 2  # equal nodes
        async with world.running():
            await trio.sleep(30)
            assert world.asked_for == missing
            for _ in range(missing):
                world.join()
            await trio.sleep(40)
            assert world.asked_for == 0

    simulate(main)


def test_the_account_stays_exact_if_a_node_crashes_as_it_lets_a_camera_go(monkeypatch):
    release = Node._release

    def release_and_crash(node, name):
        node.world.crash(node)
        release(node, name)

    async def main():
        world = World(0, 40, 3, 0.85)
        async with world.running():
            await trio.sleep(30)
            monkeypatch.setattr(Node, "_release", release_and_crash)
            leaving = world.drain()
            await trio.sleep(10)
            monkeypatch.setattr(Node, "_release", release)
            await trio.sleep(20)
            assert leaving.has_crashed
            assert not await world.faults()

    simulate(main)
