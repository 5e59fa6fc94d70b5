"""The tracker on made-up scenes, whose true identities are known."""

import collections
import itertools
import pickle

import attrs
import numpy as np
import pytest

import headrace
from headrace import Candidates, Detection, Result, Tracker, UsageError
from headrace.stages.results.boxes import Boxes
from headrace.stages.results.detection import detections_of
from headrace.stages.tracking import step, tracks
from headrace.stages.tracking.batch import BatchTracker
from headrace.stages.tracking.habits import Habits
from headrace.stages.tracking.matching import best_pairs
from headrace.stages.tracking.settings import prepare_model
from headrace.stages.tracking.tracks import Tracks
from tests.stages.models.networks import (
    REFERENCE,
    answering,
    blank,
    colour_classifier,
    echo,
    findings_of,
    yolo_table,
)


def thing(x, y=100, name="a", class_id=0, score=0.9, size=(40, 80)):
    """Its label is its true identity, which the tracker does not look at."""
    return Detection(name, class_id, score, (x, y, x + size[0], y + size[1]))


def frame(time, *detections, size=(1280, 720)):
    return Result(time=time, width=size[0], height=size[1], detections=detections)


def in_one_batch(tracker, frames, weak=None, generation=0):
    """The results with their ids. `weak` has the weak boxes of each."""
    rows = [
        (owner, each, is_weak)
        for owner, result in enumerate(frames)
        for is_weak, detections in enumerate([result.detections, weak[owner] if weak else ()])
        for each in detections
    ]
    boxes = Boxes(
        np.array([owner for owner, _, _ in rows], int),
        np.array([each.box for _, each, _ in rows]).reshape(-1, 4),
        np.array([each.score for _, each, _ in rows]),
        np.array([each.class_id for _, each, _ in rows], int),
        collections.defaultdict(str),
        np.array([is_weak for _, _, is_weak in rows], bool),
        [{"label": each.label} for _, each, _ in rows],
    )
    moments = [(each.stream, each.time, (each.width, each.height), generation, each.still) for each in frames]
    boxes, ended = tracker.update(moments, boxes)
    return [
        attrs.evolve(result, detections=detections_of(span), ended_tracks=ids)
        for result, span, ids in zip(frames, boxes.spans(len(frames)), ended, strict=True)
    ]


def tracked(frames, weak=None, **settings):
    return in_one_batch(BatchTracker(Tracker(**settings)), frames, weak)


def ids(results):
    return [[each.track_id for each in result.detections] for result in results]


def ids_by_name(results):
    seen = collections.defaultdict(list)
    for result in results:
        for each in result.detections:
            seen[each.label].append(each.track_id)
    return seen


def assert_each_keeps_one_id(results):
    seen = ids_by_name(results)
    for name, given in seen.items():
        assert given[0] is None and given[1] is not None, name
        assert set(given[1:]) == {given[1]}, name
    assert len({given[1] for given in seen.values()}) == len(seen)


def busy_scene(seed):
    """Things come, go, cross and flicker. With an odd seed, their classes waver too."""
    random = np.random.default_rng(seed)
    starts, speeds = random.uniform(0, 600, (12, 2)), random.uniform(-150, 150, (12, 2))
    spans = np.sort(random.uniform(0, 6, (12, 2)))
    return [
        frame(
            time,
            *(
                thing(
                    *starts[index] + speeds[index] * time + random.normal(0, 2, 2),
                    name=str(index),
                    class_id=seed % 2 * (index % 3 + (time % 1 > 0.75)),
                )
                for index in range(12)
                if spans[index, 0] <= time < spans[index, 1] and random.random() < 0.9
            ),
        )
        for time in np.arange(0, 8, 0.1)
    ]


def test_a_box_is_confirmed_at_its_second_sighting_and_nothing_else_changes():
    frames = [frame(0, thing(0)), frame(0.1, thing(500), thing(2)), frame(0.2, thing(4), thing(900))]
    results = tracked(frames)
    assert ids(results) == [[None], [None, 1], [1, None]]
    untracked = [[attrs.evolve(each, track_id=None) for each in result.detections] for result in results]
    assert [attrs.evolve(r, detections=d) for r, d in zip(results, untracked, strict=True)] == frames


@pytest.mark.parametrize("rate", [10, 30])
@pytest.mark.parametrize("speed", [0, 60, 200, 500])
def test_a_steady_object_keeps_its_id_with_a_variable_rate_and_70_percent_dropped(rate, speed):
    for seed in range(20):
        random = np.random.default_rng(seed)
        times = np.cumsum(random.uniform(0.5, 1.5, 200) / rate)[random.random(200) >= 0.7]
        frames = [frame(t, thing(*random.normal([speed * t, speed * t / 3], 1.5))) for t in times]
        results = tracked(frames)
        assert_each_keeps_one_id(results)
        assert not any(result.ended_tracks for result in results)


def test_objects_that_cross_keep_their_ids_with_70_percent_dropped():
    for seed in range(20):
        times = np.flatnonzero(np.random.default_rng(seed).random(180) >= 0.7) / 30
        frames = [frame(t, thing(150 * t), thing(900 - 150 * t, 110, name="b")) for t in times]
        assert_each_keeps_one_id(tracked(frames))


def test_an_object_that_turns_grows_and_stops_keeps_its_id():
    frames = [
        frame(t, thing(300 * np.cos(min(t, 5)), 300 * np.sin(min(t, 5)), size=(30 + 20 * t, 60 + 40 * t)))
        for t in np.arange(0, 8, 0.1)
    ]
    assert_each_keeps_one_id(tracked(frames))


@pytest.mark.parametrize("batch", [1, 5, 32])
def test_a_stream_has_the_same_tracks_alone_as_beside_seven_others(batch):
    films = [*map(busy_scene, range(6)), *map(filmed_by_hand, range(2))]
    scenes = [[attrs.evolve(each, stream=str(seed)) for each in film] for seed, film in enumerate(films)]
    turns = np.random.default_rng(batch).permutation(np.arange(8).repeat(list(map(len, scenes))))
    waiting, tracker = list(map(iter, scenes)), BatchTracker(Tracker())
    mixed = [next(waiting[turn]) for turn in turns]
    together = [
        each
        for first in range(0, len(mixed), batch)
        for each in in_one_batch(tracker, mixed[first : first + batch])
    ]
    for seed, scene in enumerate(scenes):
        assert [each for each in together if each.stream == str(seed)] == tracked(scene)


@pytest.mark.parametrize("seed", range(5))
def test_each_id_ends_once_and_is_never_used_again(seed):
    given, ended = set(), []
    for result in tracked(busy_scene(seed)):
        now = [each.track_id for each in result.detections if each.track_id is not None]
        ended += result.ended_tracks
        assert len(set(now)) == len(now) and set(now).isdisjoint(ended)
        given.update(now)
    assert sorted(ended) == sorted(given) == list(range(1, len(given) + 1))
    assert len(given) >= 8


@pytest.mark.parametrize("rate", [4, 30])
@pytest.mark.parametrize(("lost_seconds", "last_id", "ends"), [(3, 1, []), (1, 2, [2])])
def test_lost_seconds_counts_presentation_time(rate, lost_seconds, last_id, ends):
    times = np.arange(5 * rate) / rate
    frames = [frame(t) if 1 < t < 3.5 else frame(t, thing(80 * t)) for t in times]
    results = tracked(frames, lost_seconds=lost_seconds)
    assert ids(results)[-1] == [last_id]
    assert [result.time - 1 / rate for result in results if result.ended_tracks] == pytest.approx(ends)


@pytest.mark.parametrize("rate", [2, 5, 25])
def test_an_object_is_missing_from_the_first_frame_that_lacks_it(rate):
    def after(missed):
        return ids(
            tracked([frame(n / rate, *[thing(0)] * (not 1 < n < 2 + missed)) for n in range(3 + missed)])
        )

    assert (after(rate)[-1], after(rate + 1)[-1]) == ([1], [None])


def test_an_object_that_was_missed_is_not_waited_for_across_a_long_step():
    assert ids(tracked([frame(0, thing(0)), frame(0.2, thing(0)), frame(0.4), frame(1.5, thing(0))]))[-1] == [
        None
    ]


def test_with_no_lost_seconds_a_track_ends_at_its_first_miss():
    results = tracked([frame(0, thing(0)), frame(1, thing(0)), frame(2, thing(0)), frame(3)], lost_seconds=0)
    assert [result.ended_tracks for result in results] == [(), (), (), (1,)]


def test_frames_may_be_further_apart_than_lost_seconds():
    assert_each_keeps_one_id(tracked([frame(t, thing(20 * t)) for t in range(0, 30, 3)]))


def test_a_stall_or_a_reconnect_ends_every_track():
    results = tracked([frame(t, thing(0)) for t in (0, 0.1, 0.2, 60, 60.1)])
    assert (ids(results), results[3].ended_tracks) == ([[None], [1], [1], [None], [2]], (1,))

    tracker = BatchTracker(Tracker())
    in_one_batch(tracker, [frame(time, thing(0)) for time in (0, 0.1)])
    results = in_one_batch(tracker, [frame(time, thing(0)) for time in (0.2, 0.3)], generation=1)
    assert (ids(results), [each.ended_tracks for each in results]) == ([[None], [2]], [(1,), ()])


@pytest.mark.parametrize("times", [[0] * 60, [*range(30), *range(30)], [0, 1, np.nan, *range(3, 60)]])
def test_times_that_stand_still_or_go_back_count_as_usual_steps(times):
    frames = [frame(t / 25, *[thing(8 * index)] * (index < 33)) for index, t in enumerate(times)]
    results = tracked(frames)
    assert_each_keeps_one_id(results)
    assert [index for index, result in enumerate(results) if result.ended_tracks] == [58]


def test_tracks_follow_a_change_of_frame_size():
    def at(time, scale):
        things = [
            thing((x + 100 * time) * scale, 400 * scale, str(x), size=[60 * scale] * 2) for x in (0, 600)
        ]
        return frame(time, *things, size=(int(1280 * scale), int(720 * scale)))

    assert_each_keeps_one_id(tracked([at(index / 10, [1, 0.5, 1.5][index // 10]) for index in range(30)]))


def test_weak_boxes_carry_a_track_but_start_none_and_are_not_reported():
    frames, weak = [], []
    for index in range(40):
        box, is_faint = thing(5 * index), 5 <= index < 35
        frames.append(frame(index / 10, *[box] * (not is_faint)))
        weak.append([box] * is_faint + [thing(900, score=0.2)])
    results = tracked(frames, weak, lost_seconds=0.3)
    assert ids(results) == [[None], *[[1]] * 4, *[[]] * 30, *[[1]] * 5]
    assert ids(tracked(results, lost_seconds=0.3))[-1] == [2]


def test_a_start_score_gives_ids_at_once_and_fainter_boxes_only_carry_them():
    scores = [0.5, 0.5, 0.7, 0.5, 0.5]
    frames = [frame(n / 10, thing(2 * n, score=score)) for n, score in enumerate(scores)]
    assert ids(tracked(frames, start_score=0.7)) == [[None], [None], [1], [1], [1]]


def still(time, *detections):
    return attrs.evolve(frame(time, *detections), still=True)


def test_still_frames_repeat_the_ids_confirm_new_objects_and_let_nothing_drift():
    walk = [frame(n / 10, thing(20 * n)) for n in range(5)]
    things = thing(900, name="b"), thing(np.nan), thing(100)
    rest = [still(n / 10, *things) for n in range(6, 100)]
    results = tracked([*walk, frame(0.5, *things), *rest, frame(10, thing(400, name="c"), *things)])
    assert ids(results)[5:] == [[None, None, 1], *[[2, None, 1]] * 94, [None, 2, None, 1]]
    assert not any(each.ended_tracks for each in results)


def test_an_object_that_is_missed_between_still_frames_has_one_more_look():
    def looks(*times):
        return [(still if n % 20 else frame)(n / 10, *[thing(0)] * (n // 20 in times)) for n in range(61)]

    assert ids(tracked(looks(0, 1, 3)))[-1] == [1]
    ended = [(each.time, each.ended_tracks) for each in tracked(looks(0)) if each.ended_tracks]
    assert ended == [(4, (1,))]


def test_still_frames_beside_other_streams_start_no_tracks():
    scenes = {"a": frame, "b": still, "c": frame}
    frames = [
        attrs.evolve((kind if n else frame)(n / 10, thing(0)), stream=name)
        for n in range(4)
        for name, kind in scenes.items()
    ]
    assert ids(tracked(frames)) == [[None]] * 3 + [[1]] * 9


def filmed_by_hand(seed, jolt=60):
    """People who stand closer together than the camera jumps."""
    random = np.random.default_rng(seed)
    places = np.column_stack([np.arange(8) * 70, np.zeros(8)]) + random.uniform(0, [25, 200], (8, 2))
    speeds = random.normal(0, 5, (8, 2))
    frames = []
    for number in range(30):
        now = (
            places
            + speeds * number / 5
            + random.normal(0, jolt * (number > 3), 2)
            + random.normal(0, 1, (8, 2))
        )
        frames.append(frame(number / 5, *(thing(*place, name=str(index)) for index, place in enumerate(now))))
    return frames


@pytest.mark.parametrize("seed", range(5))
def test_ids_hold_while_the_camera_jumps_further_than_objects_are_apart(seed):
    assert_each_keeps_one_id(tracked(filmed_by_hand(seed)))


@pytest.mark.parametrize("pixels", [2, 8])
def test_a_stream_learns_how_much_its_detector_jitters(pixels):
    random, tracker = np.random.default_rng(0), BatchTracker(Tracker())
    shifts = random.normal(0, pixels, (200, 4)) + np.arange(4) * 300
    in_one_batch(tracker, [frame(n / 25, *map(thing, row)) for n, row in enumerate(shifts)])
    learnt = Tracks(tracker.streams[""].table).jitter[0] + step._LEAST_SPREAD
    assert np.sqrt(learnt * 40 * 80) == pytest.approx(pixels, rel=0.3)


def test_a_fast_newcomer_is_tracked_among_objects_that_have_long_been_parked():
    parked = [thing(100 * index, 500, name=str(index)) for index in range(8)]
    frames = [frame(n / 3, *parked, *[thing(130 * (n - 100), name="fast")] * (n >= 100)) for n in range(108)]
    assert_each_keeps_one_id(tracked(frames))


def test_a_wavering_class_keeps_its_id_and_a_neighbour_of_another_class_does_not_take_it():
    assert_each_keeps_one_id(tracked([frame(i / 10, thing(3 * i, class_id=i // 2 % 2)) for i in range(12)]))
    frames = [frame(0, thing(0)), frame(0.1, thing(0)), frame(0.2, thing(20, class_id=1))]
    assert ids(tracked(frames))[-1] == [None]


def test_a_box_that_changes_class_keeps_its_id_beside_a_weak_one_of_its_old_class():
    frames = [frame(n / 10, thing(0, class_id=7 if n < 5 else 2)) for n in range(8)]
    assert_each_keeps_one_id(
        tracked(frames, [[thing(1, class_id=7, score=0.2)] * (n >= 5) for n in range(8)])
    )


def test_a_crowd_of_300_an_empty_frame_and_boxes_without_area():
    def crowd(time):
        spots = itertools.product(range(20), range(15))
        return [thing(25 * x + 30 * time, 50 * y, name=f"{x} {y}") for x, y in spots]

    results = tracked([frame(t / 10, *crowd(t / 10) * (t != 4)) for t in range(8)])
    assert_each_keeps_one_id(results)
    odd = [thing(0, size=(0, 5)), thing(np.nan), thing(0, size=(np.inf, 5))]
    assert ids(tracked([frame(0, *odd), frame(1, *odd)]))[-1] == [None] * 3


@pytest.mark.parametrize("seed", range(40))
def test_pairing_is_the_best_of_all_pairings(seed):
    random = np.random.default_rng(seed)
    costs = {pair: random.random() for pair in itertools.product(range(5), repeat=2) if random.random() < 0.4}

    def saving(pairs):
        return sum(1 - costs.get(pair, 1) for pair in pairs)

    a, b = np.array(list(costs)).T
    chosen = best_pairs(a, b, 1 - np.array(list(costs.values())), np.zeros(5, int))
    assert len(set(a[chosen])) == len(set(b[chosen])) == chosen.sum()
    best = max(saving(enumerate(order)) for order in itertools.permutations(range(5)))
    assert saving(zip(a[chosen], b[chosen], strict=True)) == pytest.approx(best)


def test_motion_equals_the_textbook_kalman_filter():
    random, track = np.random.default_rng(0), Tracks(Habits().newcomer[:, None])
    jitter, agility = track.jitter[0, 0], track.agility[0, 0]
    state, covariance = np.zeros(2), np.diag([jitter, track.speed_variance[0, 0]])
    for seconds, miss in zip(random.uniform(0.01, 0.6, 30), random.normal(0, 30, 30), strict=True):
        motion = np.array([[1, seconds], [0, 1]])
        noise = agility * np.array([[seconds**3 / 3, seconds**2 / 2], [seconds**2 / 2, seconds]])
        state, covariance = motion @ state, motion @ covariance @ motion.T + noise
        covariance[0, 0] += tracks._WANDER[0, 0] * seconds
        track.advance(np.array([seconds]))
        assert track.box[0, 0] == pytest.approx(state[0], abs=1e-6)
        gain = covariance[:, 0] / (covariance[0, 0] + jitter)
        state, covariance = state + gain * miss, covariance - np.outer(gain, covariance[0])
        track.observe(np.full((4, 1), miss), np.full((4, 1), 1e6), np.array([True]))  # no miss is a wild one


def three_candidates(outputs, context):
    return Candidates([[0, 0, 4, 4], [5, 5, 9, 9], [9, 9, 12, 12]], np.float32([0.7, 0.3, 0.05]))


@pytest.mark.parametrize(
    ("load", "settings", "strong", "weak"),
    [
        (lambda: headrace.load(answering({"o": yolo_table().T[None]}), "yolo", score=0.9), {}, [0.9], [0.6]),
        (lambda: headrace.load(echo([1, 3, 16, 16]), head=three_candidates, score=0.7), {}, [0.7], [0.3]),
        (
            lambda: headrace.load(echo([1, 3, 16, 16]), head=three_candidates),
            {"low_score": 0.9},
            [0.7, 0.3],
            [],
        ),
    ],
)
def test_a_prepared_model_hands_over_weak_boxes_and_reports_the_same(load, settings, strong, weak):
    model = load()
    boxes = findings_of(prepare_model(model, Tracker(**settings)), blank(64, 64)).boxes
    assert (boxes.scores[~boxes.is_weak].tolist(), boxes.scores[boxes.is_weak].tolist()) == (strong, weak)
    assert detections_of(*boxes.spans(1)) == model.predict(blank(64, 64), **REFERENCE).detections
    assert not findings_of(model, blank(64, 64)).boxes.is_weak.any()


def test_a_model_without_boxes_cannot_be_tracked():
    with pytest.raises(UsageError, match=r"Tracking needs boxes.*'imagenet'"):
        prepare_model(headrace.load(colour_classifier(), "imagenet"), Tracker())


@pytest.mark.parametrize("value", [-1, np.nan, np.inf, "2", None, True])
@pytest.mark.parametrize("name", ["lost_seconds", "low_score", "recall_seconds"])
def test_bad_settings_are_refused(name, value):
    with pytest.raises(UsageError, match=f"{name} must be"):
        Tracker(**{name: value})


@pytest.mark.parametrize("value", [-1, 2, np.nan, "0.5", True])
def test_a_bad_start_score_is_refused(value):
    with pytest.raises(UsageError, match="start_score must be"):
        Tracker(start_score=value)


def test_settings_are_values():
    assert pickle.loads(pickle.dumps(Tracker(lost_seconds=2))) == Tracker(lost_seconds=2.0)
