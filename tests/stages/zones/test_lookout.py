"""Zones and lines, given the tracks."""

import math

import numpy as np
import pytest

from headrace import Clips, Event, Line, Result, Source, UsageError, Zone
from headrace.stages.zones.lookout import Lookout
from tests.stages.zones import walks

SIZE = (1000, 1000)
ROOM = Zone("room", [(400, 400), (600, 400), (600, 600), (400, 600)])
DOOR = Line("door", (400, 500), (600, 500))


def row(x, y, id=1, label="person"):
    """A box of 40 by 100 that stands at a point. Its margin is 15."""
    return label, 0, 0.9, (x - 20, y - 100, x + 20, y), id, None


def told(places, *points):
    """What happens to one track that is at a point each second, and then ends."""
    lookout, events = Lookout(places), []
    for time, point in enumerate(points):
        events += lookout.look(time, SIZE, [] if point is None else [row(*point)])
    due = lookout.tally.ended(len(points) - 1)[1]
    assert due == lookout.look(len(points), SIZE, [], [1])
    return [(each.direction or each.kind, round(each.time, 3)) for each in events + due]


@pytest.fixture(scope="module")
def crowd():
    return walks.walks(seed=1, count=50, spacing=0.35)


@pytest.mark.parametrize("dropped", [0, 0.5])
@pytest.mark.parametrize("rate", [25, 2])
def test_counts_are_exact_and_times_within_a_frame(crowd, rate, dropped):
    times = walks.frame_times(36, rate, dropped)
    lookout, events, before = Lookout(walks.PLACES), [], set()
    for time in times.tolist():
        present = {id for id, (walk, _) in enumerate(crowd, 1) if walk.is_on(time)}
        rows = [
            ("person", 0, 1, crowd[id - 1][0].box(time), id if id in before else None, None) for id in present
        ]
        events += lookout.look(time, walks.SIZE, rows, before - present)
        before = present
    errors = [
        error
        for id, (_, answers) in enumerate(crowd, 1)
        for error in walks.errors([each for each in events if each.track_id == id], answers, times)
    ]
    assert len(errors) > 80 and max(errors) <= 1
    for name, counts in lookout.tally.counts.items():
        own = [each.direction or each.kind for each in events if each.name == name]
        if name == "door":
            assert counts == {"in": own.count("in"), "out": own.count("out")}
        else:
            seconds = pytest.approx(sum(each.seconds or 0 for each in events if each.name == name))
            assert counts == {
                "inside": 0,
                "entered": len(own) / 2,
                "exited": len(own) / 2,
                "seconds": seconds,
            }


def test_someone_who_hovers_on_an_edge_makes_one_visit_and_one_crossing():
    jitter = np.random.default_rng(0).uniform(-12, 12, 500).tolist()
    on_the_edge = [(500, 600 + each) for each in jitter]
    assert [kind for kind, _ in told([ROOM], (500, 700), *on_the_edge, (500, 700))] == ["enter", "exit"]
    on_the_line = [(500, 500 + each) for each in jitter]
    assert [kind for kind, _ in told([DOOR], (500, 600), *on_the_line, (500, 400))] == ["in"]
    assert told([DOOR], (500, 600), *on_the_line, (500, 600)) == []
    assert told([DOOR], (500, 503), *on_the_line, (500, 497)) == []


@pytest.mark.parametrize(
    ("place", "points", "expected"),
    [
        (ROOM, [(300, 500), (700, 500)], [("enter", 0.25), ("exit", 0.75)]),
        (ROOM, [(300, 300), (700, 700)], [("enter", 0.25), ("exit", 0.75)]),  # through two corners
        (ROOM, [(500, 500), (510, 500), None, None], [("enter", 0), ("exit", 1)]),
        (ROOM, [(500, 500), None, None, None, (700, 500)], [("enter", 0), ("exit", 2)]),
        (ROOM, [(590, 500), (610, 500), (610, 500)], [("enter", 0), ("exit", 0.5)]),
        (ROOM, [(300, 500), (400, 500), (400, 500), (500, 500)], [("enter", 1), ("exit", 3)]),
        (ROOM, [(500, 500), (math.nan, 500), (700, 500)], [("enter", 0), ("exit", 1)]),
        (DOOR, [(500, 600), (500, 400), (500, 600)], [("in", 0.5), ("out", 1.5)]),
        (DOOR, [(500, 530), (500, 490)], [("in", 0.75)]),  # it vanishes just behind the door
        (DOOR, [(500, 600), (500, 500), (500, 400)], [("in", 1)]),
        (DOOR, [(700, 600), (700, 400), (500, 400), (500, 600)], [("out", 2.5)]),  # around its end
    ],
)
def test_awkward_paths(place, points, expected):
    assert told([place], *points) == expected


def test_a_box_that_the_frame_cuts_off_is_in_a_zone_that_reaches_the_border():
    floor = Zone("floor", [(0, 0.5), (1, 0.5), (1, 1), (0, 1)])
    assert told([floor], *[(x, 1000) for x in range(100, 900, 100)]) == [("enter", 0), ("exit", 7)]


def test_classes_and_anchors():
    cars, by_id = Zone("cars", ROOM.polygon, classes="car"), Zone("by id", ROOM.polygon, classes=[0])
    lookout = Lookout([cars, by_id, Zone("centres", ROOM.polygon, anchor="center")])
    labels = ["truck", "car", "truck"]
    events = [lookout.look(time, SIZE, [row(500, 420, label=each)]) for time, each in enumerate(labels)]
    assert [[each.name for each in own] for own in events] == [["by id"], ["cars"], []]


def test_fractions_follow_a_change_of_size():
    lookout = Lookout([Zone("right", [(0.5, 0), (1, 0), (1, 1), (0.5, 1)])])
    assert len(lookout.look(0, SIZE, [row(700, 500)])) == 1
    assert lookout.look(1, (500, 500), [row(350, 250)]) == []
    assert [each.kind for each in lookout.look(2, (500, 500), [row(100, 250)])] == ["exit"]


def test_a_track_that_nobody_ends_runs_out_of_patience():
    lookout = Lookout([ROOM], patience=5)
    lookout.look(0, SIZE, [row(500, 500)])
    assert lookout.look(5, SIZE, []) == []
    assert lookout.look(6, SIZE, []) == [Event("exit", "room", 1, "person", time=0, seconds=0)]


def test_events_go_through_json_and_are_left_out_when_there_are_none():
    result = Result(events=[Event("exit", "room", 1, "person", time=2.0, seconds=1.5, value={"n": 1})])
    assert Result.from_dict(result.to_dict()) == result and "events" not in Result().to_dict()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Zone("a", [(0, 0), (1, 1)]), "3 to 256 points"),
        (lambda: Zone("a", [(0, 0), (1, 1), (2, 2)]), "no area"),
        (lambda: Zone("a", [0, 0, 1, 1, 0, 1]), r"must be \(x, y\)"),
        (lambda: Zone("a", [(0, 0), (1, math.nan), (0, 1)]), r"must be \(x, y\)"),
        (lambda: Line("a", (1, 1), (1, 1)), "starts where it ends"),
        (lambda: Line("", (0, 0), (1, 1)), "name must be text"),
        (lambda: Line("a", (0, 0), (1, 1), anchor="feet"), "'bottom', 'center'"),
        (lambda: Source("a.mp4", zones=[ROOM, ROOM]), "named 'room'"),
        (lambda: Source("a.mp4", zones=ROOM.polygon), "list of headrace.Zone"),
        (lambda: Source("a.mp4", clips="clips"), "a headrace.Clips"),
        (lambda: Source([], clips=Clips("clips")), "clips has no meaning"),
        (lambda: Clips("clips", before=61), "from 0 to 60"),
        (lambda: Event("crowd", time=None), "seconds of the video"),
        (lambda: Result(events=["crowd"]), "list of headrace.Event"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(UsageError, match=message):
        make()
