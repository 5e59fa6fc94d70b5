"""Tracking by appearance in a pipeline. The squares are all one class, and a colour is an identity."""

import itertools

import numpy as np
import pytest

import headrace
from headrace import Source, Tracker, UsageError
from tests.stages.models.networks import REFERENCE, colour_classifier, everywhere
from tests.stages.sources.clips import Run
from tests.streaming.scenes import colour_namer, scene, square_finder

RATE = 10
RED, GREEN, BLUE = range(3)


def embedder(**settings):
    return headrace.load(colour_classifier(), **{"preset": "raw", "fit": "stretch"} | settings)


def film(*parts):
    """Each part is some seconds, and the squares that they show."""
    pictures = [scene(squares) for seconds, squares in parts for _ in range(round(seconds * RATE))]
    return [(picture, number / RATE) for number, picture in enumerate(pictures)]


def ids(results):
    return [[each.track_id for each in sorted(result.detections, key=lambda d: d.box)] for result in results]


def tracked(frames, backends=("reference",), **settings):
    tracker = Tracker(appearance=embedder(), **settings)
    return Run(square_finder(), {"a": frames}, track=tracker, backends=backends).in_order


@everywhere
def test_an_object_keeps_its_id_after_3_seconds_and_a_stranger_in_its_place_does_not_get_it(backends):
    red, blue = [(20, 20, RED)], [(20, 20, BLUE)]
    results = tracked(film((1, red), (3, []), (0.5, red), (3, []), (2.5, blue)), backends)
    assert ids(results) == [[None], *[[1]] * 9, *[[]] * 30, *[[1]] * 5, *[[]] * 30, [None], *[[2]] * 24]
    assert [(each.frame, each.ended_tracks) for each in results if each.ended_tracks] == [(95, (1,))]


def test_by_motion_alone_the_stranger_does_get_it():
    frames = film((1, [(20, 20, RED)]), (3, []), (0.2, [(20, 20, BLUE)]))
    assert ids(Run(square_finder(), {"a": frames}, track=Tracker(lost_seconds=5)).in_order)[-1] == [1]


def test_two_that_swap_places_out_of_sight_keep_their_ids():
    before, after = [(10, 20, RED), (70, 20, GREEN)], [(10, 20, GREEN), (70, 20, RED)]
    assert ids(tracked(film((1, before), (2, []), (0.2, after))))[-2:] == [[2, 1]] * 2


def test_two_that_meet_and_turn_back_keep_their_ids():
    gaps = [35, 21, 7, 7, 21, 35]
    frames = [(scene([(58 - gap, 20, RED), (58 + gap, 20, GREEN)]), n / 2) for n, gap in enumerate(gaps)]
    assert ids(Run(square_finder(), {"a": frames}, track=True).in_order)[-1] == [2, 1]
    assert ids(tracked(frames))[-1] == [1, 2]


def test_a_faint_stranger_does_not_carry_the_track_over():
    frames = film((1, [(20, 20, RED)]), (2, [(20, 20, BLUE, 0.3)]), (0.2, [(20, 20, BLUE)]))
    assert ids(tracked(frames))[-1] == [2]


def test_one_that_was_not_recognised_at_first_gets_its_id_back():
    frames = film((1, [(20, 20, RED)]), (2, []), (0.3, [(80, 20, BLUE)]), (1, [(80, 20, RED)]))
    results = tracked(frames)
    assert (ids(results)[32], ids(results)[-1]) == ([2], [1])
    assert sum((each.ended_tracks for each in results), ()) == (2,)


@pytest.mark.parametrize(("settings", "last"), [({}, 1), ({"lost_seconds": 4}, 1), ({"lost_seconds": 2}, 2)])
def test_an_object_is_waited_for_as_long_as_either_setting_says(settings, last):
    frames = film((0.3, [(20, 20, RED)]), (3, []), (0.2, [(20, 20, RED)]))
    assert ids(tracked(frames, **settings and {"recall_seconds": 0, **settings}))[-1] == [last]


def test_few_boxes_are_embedded_where_motion_leaves_no_doubt():
    embedded = []

    def head(outputs, context):
        embedded.append(outputs["logits"])
        return outputs["logits"]

    frames = film(*[(0.1, [(step, 8, RED), (step, 40, GREEN)]) for step in range(100)])
    results = Run(square_finder(), {"a": frames}, track=Tracker(appearance=embedder(head=head))).in_order
    assert ids(results)[1:] == [[1, 2]] * 99
    assert 2 <= len(embedded) <= 20


def comings_and_goings(seed):
    random = np.random.default_rng(seed)
    parts = []
    for _ in range(5):
        places, colours = random.permutation(3) * 30 + 10, random.permutation(3)[: random.integers(4)]
        parts.append(
            (random.uniform(0.3, 1), [(left, 20, each) for left, each in zip(places, colours, strict=False)])
        )
    return film(*parts)


def test_a_stream_has_the_same_tracks_alone_as_beside_others():
    films = {str(seed): comings_and_goings(seed) for seed in range(4)}
    among = Run(square_finder(), films, track=Tracker(appearance=embedder()), batch=7)
    for name, frames in films.items():
        alone = tracked(frames)
        assert ids(among.results[name]) == ids(alone)
        assert among.field(name, "ended_tracks") == [each.ended_tracks for each in alone]


def test_it_works_on_still_frames_tiles_and_crops():
    frames = film((1, [(20, 20, RED)]), (3, []), (1, [(40, 20, RED)]))
    source, tracker = Source(frames, motion=True, tiles=(2, 1)), Tracker(appearance=embedder())
    results = Run(square_finder(), {"a": source}, track=tracker, then=headrace.Crops(colour_namer())).in_order
    assert ids(results) == [[None], *[[1]] * 9, *[[]] * 30, *[[1]] * 10]
    assert sum(each.still for each in results) > 20
    assert results[-1].detections[0].classifications[0].label == "red"


def test_an_overloaded_camera_keeps_its_ids_and_its_account():
    pictures = itertools.cycle([scene([(20, 8, RED), (70, 40, GREEN)])])
    source = Source(((each, n / 100) for n, each in enumerate(pictures)), mode="live")
    with headrace.stream(
        square_finder(), {"a": source}, track=Tracker(appearance=embedder(), lost_seconds=1e6), **REFERENCE
    ) as pipeline:
        results = list(itertools.islice(pipeline, 30))
    assert ids(results)[1:] == [[1, 2]] * 29


def test_a_failing_head_fails_only_the_frames_that_asked_it():
    def head(outputs, context):
        return "blue" if outputs["logits"].argmax() == BLUE else outputs["logits"]

    films = {"good": film((0.5, [(20, 20, RED)])), "bad": film((0.5, [(20, 20, BLUE)]))}
    run = Run(square_finder(), films, track=Tracker(appearance=embedder(head=head)), batch=4)
    assert ids(run.results["good"]) == [[None], *[[1]] * 4]
    assert ids(run.results["bad"]) == [[None]] and run.ends["bad"].failed == 4


def test_an_embedding_without_a_direction_leaves_it_to_motion():
    tracker = Tracker(appearance=embedder(head=lambda outputs, context: np.float32([np.nan, 0])))
    assert ids(Run(square_finder(), {"a": film((0.3, [(20, 20, RED)]))}, track=tracker).in_order)[-1] == [1]


@pytest.mark.parametrize(
    ("model", "message"), [(lambda: "resnet18", "needs a model, not a str"), (colour_namer, "one embedding")]
)
def test_what_gives_no_embedding_is_refused(model, message):
    with pytest.raises(UsageError, match=message):
        Tracker(appearance=model())
