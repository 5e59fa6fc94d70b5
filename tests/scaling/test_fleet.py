"""A real Ray cluster on loopback, whose nodes join and leave."""

import collections
import contextlib
import itertools
import os
import time

import attrs
import pytest
import ray

import headrace
from headrace import Result, Source, Stage, Zone
from tests.scaling.nodes import Nodes, actors_of
from tests.stages.models.networks import REFERENCE
from tests.stages.sources.clips import write
from tests.stages.sources.live.rtsp import MEDIAMTX, NEEDS_MEDIAMTX, Server
from tests.streaming.scenes import scene, square_finder
from tests.streaming.watching import wait_for

pytestmark = pytest.mark.usefixtures("private_ray")
EVERYWHERE = Zone("all", [(0, 0), (1, 0), (1, 1), (0, 1)])


class Slow(Stage[Result, Result]):
    """A worker can do 10 frames a second. Each result tells which worker did it."""

    def process(self, frame):
        time.sleep(0.1)
        return attrs.evolve(frame.value, value=os.getpid())


def pending_demands():
    return [each for each in ray.util.placement_group_table().values() if each["state"] == "PENDING"]


@pytest.mark.slow
@pytest.mark.skipif(MEDIAMTX is None, reason=NEEDS_MEDIAMTX)
def test_a_third_node_relieves_two_overloaded_ones_and_then_one_leaves(tmp_path):
    clip = write(tmp_path / "a.mp4", [scene([(9, 9, 0)])] * 40, rate=2, options={"g": "2", "bf": "0"})
    results, events, workers = collections.defaultdict(list), [], {}

    def read_until(condition):
        began = time.monotonic()
        while not condition():
            assert time.monotonic() - began < 90, shares()
            results[(result := next(cluster)).stream].append(result)
            workers[result.stream] = result.value
        return time.monotonic() - began

    def shares():
        return sorted(collections.Counter(workers.values()).values())

    with contextlib.closing(Nodes()) as nodes, Server(tmp_path, {"open": clip}) as server:
        nodes.add(), nodes.add()
        cameras = {str(number): Source(server.url(), zones=[EVERYWHERE]) for number in range(12)}
        settings = REFERENCE | {"track": headrace.Tracker(lost_seconds=5), "then": Slow(), "batch": 1}
        with headrace.open_cluster(
            square_finder(), cameras, address=nodes.address, on_event=events.append, **settings
        ) as cluster:
            read_until(lambda: len(workers) == 12 and pending_demands())
            third = nodes.add()
            seconds = read_until(lambda: shares() == [4, 4, 4])
            print(f"Balanced {seconds:.0f} s after the node had joined.")
            assert not pending_demands()
            nodes.drain(third)
            read_until(lambda: len(shares()) == 2)
            wait_for(lambda: not actors_of(third))
            assert collections.Counter(each.kind for each in events) == {"enter": 12}
    for name, own in results.items():
        assert {box.track_id for each in own[1:] for box in each.detections} == {1}
        assert all(a.frame < b.frame and a.time < b.time for a, b in itertools.pairwise(own))
        stream = cluster.statistics().streams[name]
        assert (stream.delivered, stream.in_flight, stream.reconnects) == (len(own), 0, 0)
        assert stream.received == stream.delivered + stream.dropped + stream.skipped
