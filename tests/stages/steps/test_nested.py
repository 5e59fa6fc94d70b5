"""Crops inside crops, against OpenCV; and when their models are spared."""

import itertools
import json
import time

import attrs
import cv2
import numpy as np
import pytest

import headrace
from benchmarks.streams.faces import similarity
from headrace import Crops, Fork, Result, Source, Stage, Tracker, UsageError
from headrace.stages.steps.wiring import check_wiring
from tests.stages.models.networks import REFERENCE, blob_detector, colour_classifier, everywhere
from tests.stages.sources.clips import Run, echo
from tests.streaming.people import (
    PERSON,
    TEMPLATE,
    crowd,
    face_finder,
    person_finder,
    portraitist,
    portraits,
    read_face,
    read_portrait,
)


class Edit(Stage):
    def __init__(self, change):
        self.change = change

    def process(self, frame):
        return self.change(frame.value)


def counted(head, calls, fails_at=()):
    def counting(outputs, context):
        calls.append(None)
        if len(calls) in fails_at:
            raise RuntimeError("no luck")
        return head(outputs, context)

    return counting


def face_by_opencv(picture, left, top):
    crop = cv2.resize(np.float32(picture[top : top + PERSON, left : left + PERSON]), (32, 32))
    found = read_face({"seen": crop.transpose(2, 0, 1)[None] / 255}, None)
    points = (found.keypoints[0] * PERSON / 32 + (left, top)).round(2)
    return points, cv2.warpAffine(np.float32(picture), similarity(points, TEMPLATE), (16, 16))


@everywhere
def test_person_face_and_aligned_crop_are_what_opencv_makes_and_survive_json(backends):
    rng = np.random.default_rng(0)
    crowds = [
        [(64 * at + rng.integers(15), 20, rng.uniform(0, 360)) for at in range(n % 4)] for n in range(9)
    ]
    frames = [crowd(each) for each in crowds]
    sources = {"a": frames, "b": frames[::-1]}
    run = Run(person_finder(), sources, then=portraits(), batch=4, backends=backends, precision="fp32")
    for people, picture, result in zip(crowds, frames, run.results["a"], strict=True):
        for (left, top, _), person in zip(people, result.detections, strict=True):
            (face,), (points, portrait) = person.detections, face_by_opencv(picture, left, top)
            np.testing.assert_allclose(face.keypoints, points, atol=0.011)
            # OpenCV places its samples to a 32nd of a pixel.
            np.testing.assert_allclose(read_portrait(face.outputs, None), portrait, atol=255 / 32)
            assert person.value is None and not person.outputs
        assert Result.from_dict(json.loads(json.dumps(result.to_dict()))) == result
    assert run.field("b", "detections") == run.field("a", "detections")[::-1]


def test_a_tree_of_crops_answers_the_right_boxes_and_maps_an_aligned_detector_back():
    colours = headrace.load(colour_classifier(), preset="imagenet")
    again = Crops(face_finder(label="again"), align=np.multiply(TEMPLATE, 2), then=Crops(colours))
    steps = [
        Crops(face_finder(), then=[again, Crops(portraitist(), classes=0)]),
        Crops(face_finder(label="other")),
    ]
    (result,) = Run(person_finder(), {"a": [crowd([(8, 8, 30), (100, 8, None)])]}, then=steps).in_order
    (face, other), () = (person.detections for person in result.detections)
    assert (face.label, other.label, other.detections, other.value) == ("face", "other", (), None)
    assert face.value.shape == (16, 16, 3) and result.detections[0].value == (other,)
    (inner,) = face.detections
    assert inner.label == "again" and len(inner.classifications) == 3 and not face.classifications
    np.testing.assert_allclose(inner.keypoints, face.keypoints, atol=0.5)
    (x1, y1), (x2, y2) = inner.corners[:2]
    assert np.degrees(np.arctan2(y2 - y1, x2 - x1)) == pytest.approx(30, abs=3)


def test_align_passes_over_keypoints_without_a_place_and_boxes_that_have_no_shape():
    def people_with(*keypoints):
        return Edit(
            lambda result: attrs.evolve(
                result, detections=[attrs.evolve(result.detections[0], keypoints=each) for each in keypoints]
            )
        )

    picture, crops = crowd([(8, 8, 0)]), Crops(portraitist(), align=[(0, 0), None, (10, 0)])
    shifted, same = [(20, 30, 0.9), (np.nan, 0, 0), (30, 30, 0.9)], [(5, 5)] * 3
    edit = people_with(shifted, same, [(np.nan, 1), (2, 2), (3, 3)], [(np.inf, 1), (2, 2), (3, 3)])
    (result,) = Run(person_finder(), {"a": [picture]}, then=[edit, crops]).in_order
    np.testing.assert_allclose(result.detections[0].value, picture[30:46, 20:36], atol=1e-3)
    assert [each.value for each in result.detections[1:]] == [None] * 3
    run = Run(person_finder(), {"a": [picture]}, then=[people_with(same[:2]), crops])
    assert "align has 3 points, and a 'person' has 2 keypoints" in run.ends["a"].error


def test_an_aligned_models_own_points_and_segmentation_are_in_frame_pixels():
    own = portraitist(lambda outputs, context: context.to_frame(TEMPLATE))
    channels = headrace.load(echo([1, 3, 16, 16]), preset="segment", mean=0, std=255)
    steps = [Crops(face_finder(), then=Crops(each, align=TEMPLATE)) for each in (own, channels)]
    (result,) = Run(person_finder(), {"a": [crowd([(8, 8, 130)])]}, then=steps).in_order
    pointed, segmented = result.detections[0].detections
    np.testing.assert_allclose(pointed.value, pointed.keypoints, atol=1)
    classes = segmented.value.to_frame(result.width, result.height)
    assert [classes[int(y), int(x)] for x, y in segmented.keypoints] == [0, 1, 2] and classes[0, 0] == -1


def walking(count):
    return [(crowd([(8 + 2 * step, 8, 40)]), step / 10) for step in range(count)]


@pytest.mark.parametrize("batch", [1, 16])
@pytest.mark.parametrize("outer, inner, runs", [(0.4, None, (3, 3)), (None, 0.4, (9, 3))])
def test_refresh_spares_the_steps_inside_and_their_boxes_follow_the_track(batch, outer, inner, runs):
    faces, views = [], []
    second = Crops(portraitist(counted(read_portrait, views)), align=TEMPLATE, refresh=inner)
    crops = Crops(face_finder(counted(read_face, faces)), refresh=outer, then=second)
    results = Run(person_finder(), {"a": walking(9)}, track=True, then=crops, batch=batch).in_order
    assert (len(faces), len(views)) == runs and len(results) == 9
    (first,) = results[0].detections[0].detections
    for step, result in enumerate(results):
        (face,) = result.detections[0].detections
        np.testing.assert_allclose(face.keypoints, np.add(first.keypoints, (2 * step, 0)), atol=0.011)
        np.testing.assert_allclose(face.value, first.value, atol=2)


def test_refresh_does_not_mix_up_two_boxes_of_a_kind_inside_one_track():
    def two(outputs, context):
        return headrace.Candidates([[0, 0, 9, 9], [20, 20, 30, 30]], [0.9, 0.8])

    views = []
    crops = Crops(face_finder(two), then=Crops(portraitist(counted(read_portrait, views)), refresh=60))
    Run(person_finder(), {"a": walking(4)}, track=True, then=crops)
    assert len(views) == 8


def still_at(*frames):
    return Edit(lambda result: attrs.evolve(result, still=result.frame in frames))


@pytest.mark.parametrize("batch", [1, 3, 16])
@pytest.mark.parametrize("faces_fail, views_fail", [((), ()), ((1,), ()), ((), (1,))])
def test_still_frames_repeat_the_last_answers_unless_those_failed(batch, faces_fail, views_fail):
    faces, views = [], []
    second = Crops(portraitist(counted(read_portrait, views, views_fail)), align=TEMPLATE)
    steps = [still_at(1, 2, 3, 5, 6), Crops(face_finder(counted(read_face, faces, faces_fail)), then=second)]
    frames = [crowd([(8, 8, angle)]) for angle in [0] * 4 + [90] * 3]
    results = Run(person_finder(), {"a": frames}, then=steps, batch=batch).in_order
    failures = len(faces_fail + views_fail)
    assert (len(faces), len(views)) == (2 + len(faces_fail), 2 + len(views_fail))
    crops = Crops(face_finder(), then=Crops(portraitist(), align=TEMPLATE))
    expected = Run(person_finder(), {"a": frames}, then=crops).field("a", "detections")
    assert [result.detections for result in results] == expected[failures:]


def test_a_still_frame_asks_again_if_the_frame_that_changed_never_came():
    def lose(result):
        return result if result.frame != 1 else 1 / 0

    frames = [crowd([(8, 8, angle)]) for angle in (0, 90, 90)]
    results = Run(person_finder(), {"a": frames}, then=[still_at(2), Edit(lose), portraits()]).in_order
    (expected,) = Run(person_finder(), {"a": frames[2:]}, then=portraits()).in_order
    assert results[1].detections == expected.detections != results[0].detections


def test_motion_spares_every_step_of_a_cascade_on_a_stream_with_its_own_model():
    faces, views = [], []
    second = Crops(portraitist(counted(read_portrait, views)), align=TEMPLATE)
    crops = Crops(face_finder(counted(read_face, faces)), classes="visitor", then=second)
    frames = [(crowd([(8, 8, 0) if step < 6 else (20, 8, 90)]), step / 25) for step in range(12)]
    visitors = person_finder(labels=["visitor"])
    results = Run(
        person_finder(), {"a": Source(frames, model=visitors, motion=True)}, track=True, then=crops
    ).in_order
    assert len(faces) == len(views) == sum(not result.still for result in results) < 6
    expected = Run(visitors, {"a": frames}, track=True, then=crops).in_order
    assert [each.detections for each in results] == [each.detections for each in expected]


def test_single_pictures_pass_through_a_cascade_and_share_no_answers():
    pictures = [crowd([(8, 8, angle)]) for angle in (0, 90, 180)]
    expected = Run(person_finder(), {"a": pictures}, then=portraits()).field("a", "detections")
    crops = attrs.evolve(portraits(), refresh=60)
    with headrace.stream(person_finder(), track=True, then=crops, keep_open=True, **REFERENCE) as pipeline:
        assert [pipeline.predict(each).detections for each in pictures] == expected


def test_an_overloaded_cascade_drops_whole_frames_and_answers_the_rest():
    def slowly(outputs, context):
        time.sleep(0.005)
        return read_portrait(outputs, context)

    frames = [crowd([(8 + step, 8, 40), (100 + step, 30, 200)]) for step in range(5)]
    crops = Crops(face_finder(), then=Crops(portraitist(slowly), align=TEMPLATE))
    expected = Run(person_finder(), {"a": frames}, then=crops).field("a", "detections")
    sources = {name: Source(itertools.islice(itertools.cycle(frames), 300), mode="live") for name in "ab"}
    run = Run(person_finder(), sources, then=crops)
    for name, results in run.results.items():
        assert all(result.detections == expected[result.frame % 5] for result in results)
        assert 0 < len(results) == 300 - run.ends[name].dropped < 300


def test_classes_may_come_from_any_streams_model():
    plates, numbered = person_finder(labels=["plate"]), person_finder(labels=None)
    for first, classes, labels in [
        (person_finder(), ["plate", 0], {"plate", "person"}),
        (numbered, 3, {"3"}),
    ]:
        _, step = check_wiring([first, Crops(portraitist(), classes=classes)], [plates])
        assert step.labels == labels


MISTAKES = {
    "no class 'person'. Its nearest label is 'face'": lambda: Crops(
        face_finder(), then=Crops(portraitist(), classes="person")
    ),
    "finds 'face' inside other boxes. To crop those, nest": lambda: [
        Fork(Crops(face_finder()), []),
        Crops(portraitist(), classes="face"),
    ],
    "gives none. Put a detector before it": lambda: Crops(
        headrace.load(echo([1, 3, 2, 2]), preset="raw"), then=Crops(portraitist())
    ),
    "align takes keypoints": lambda: Crops(
        headrace.load(blob_detector()), then=Crops(portraitist(), align=TEMPLATE)
    ),
    "follows no tracker": lambda: Crops(face_finder(), then=Crops(portraitist(), refresh=1)),
    "further Crops, not a Model": lambda: Crops(face_finder(), then=[portraitist()]),
    "further Crops, not a Tracker": lambda: Crops(face_finder(), then=Tracker()),
    "for each keypoint, not True": lambda: Crops(portraitist(), align=True),
    "for each keypoint, not 'center'": lambda: Crops(portraitist(), align="center"),
    "for each keypoint, not .*nan": lambda: Crops(portraitist(), align=[(1, 2), (np.nan, 3)]),
    "two different points": lambda: Crops(portraitist(), align=[(4, 4), None, (4, 4)]),
    "in pixels of .* 16x16 input": lambda: Crops(portraitist(), align=np.divide(TEMPLATE, 16)),
    "margin has no effect": lambda: Crops(portraitist(), align=TEMPLATE, margin=0.1),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_refused_before_anything_starts(message):
    with pytest.raises(UsageError, match=message):
        headrace.stream(person_finder(), then=MISTAKES[message](), **REFERENCE)
