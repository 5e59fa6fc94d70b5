"""Tracks, crops and pictures in a pipeline, against plain loops over the same frames."""

import random

import attrs
import numpy as np
import pytest

import headrace
from headrace import Crops, Detection, Source, Stage, Tracker
from tests.stages.models.networks import REFERENCE, colour_classifier, everywhere
from tests.stages.sources.clips import Run, echo, mirror, number_reader
from tests.streaming.scenes import COLOURS, SIDE, scene, square_finder


class Boxes(Stage):
    """Gives frame n the nth list of (label, box)."""

    def __init__(self, lists):
        self.lists = lists

    def process(self, frame):
        detections = [Detection(label, 0, 1.0, box) for label, box in self.lists[frame.index]]
        return attrs.evolve(frame.value, detections=detections)


def colours():
    return headrace.load(colour_classifier(), preset="imagenet", labels=COLOURS)


def random_box(rng):
    x, y = rng.uniform(0, 280), rng.uniform(0, 160)
    return x, y, min(x + rng.uniform(2, 90), 300), min(y + rng.uniform(2, 90), 180)


def ids(results):
    return [[each.track_id for each in result.detections] for result in results]


@everywhere
def test_frames_of_0_and_300_boxes_give_what_a_script_that_crops_one_at_a_time_does(backends):
    rng, model = random.Random(0), mirror((8, 8))
    boxes = [[("thing", random_box(rng)) for _ in range(count)] for count in (0, 300, 1, 0, 7)]
    pictures = np.random.default_rng(0).integers(0, 256, (2, 5, 180, 300, 3), np.uint8)
    sources = {"a": pictures[0], "b": pictures[1]}
    settings = {"backends": backends, "precision": "fp32"}
    run = Run(number_reader(), sources, then=[Boxes(boxes), Crops(model, margin=0.1)], batch=4, **settings)
    for name, frames in sources.items():
        assert [len(result.detections) for result in run.results[name]] == [0, 300, 1, 0, 7]
        for picture, result in zip(frames, run.results[name], strict=True):
            for detection in result.detections:
                x1, y1, x2, y2 = detection.box
                grown = np.array(detection.box) + 0.1 * np.array([x1 - x2, y1 - y2, x2 - x1, y2 - y1])
                left, top, right, bottom = np.rint(grown.clip(0)).astype(int)
                expected = model.predict(picture[top:bottom, left:right], **REFERENCE).value
                np.testing.assert_allclose(detection.value, expected, atol=0.05)


def test_crops_of_many_frames_and_streams_share_batches_in_a_fixed_number_of_slots(monkeypatch):
    from headrace.stages.models.inference import Inference

    model, seen, preprocess = colours(), [], Inference.preprocess

    def noted(self, work, rows, uploaded=None):
        if self.head is model.head:
            seen.append((work.slot, {int(picture.data[0]) for picture, _ in rows}, len(rows)))
        return preprocess(self, work, rows, uploaded)

    monkeypatch.setattr(Inference, "preprocess", noted)
    sources = {str(shade): [np.full((20, 20, 3), shade, np.uint8)] * 30 for shade in range(4)}
    boxes = Boxes([[("thing", (0, 0, 9, 9))] * count for count in [300] + [1] * 29])
    Run(number_reader(), sources, then=[boxes, Crops(model)], batch=8)
    slots, streams, rows = zip(*seen, strict=True)
    assert sum(rows) == 4 * 329 and max(rows) == 8 and max(slots) < 3 and max(map(len, streams)) > 1


def test_classes_and_min_size_choose_the_boxes_and_answers_of_two_cascades_add_up():
    labelled = headrace.load(echo([1, 3, 2, 2]), head=lambda *_: None, labels=["car", "tree"])
    listed = [("car", (8, 8, 20, 20)), ("tree", (8, 8, 20, 20)), ("car", (8, 8, 20, 11))]
    strays = [("car", (500, 8, 520, 20)), ("car", (np.nan, 8, 20, 20))]
    steps = [
        Boxes([listed + strays]),
        Crops(colours(), classes="car", min_size=4),
        Crops(headrace.load(echo([1, 3, 1, 1]), preset="raw")),
    ]
    (result,) = Run(labelled, {"a": [scene([(8, 8, 2)])]}, then=steps).in_order
    best = [[each.label for each in found.classifications[:1]] for found in result.detections]
    assert best == [["blue"], [], [], [], []]
    assert [list(found.outputs) for found in result.detections] == [["seen"]] * 3 + [[]] * 2


def test_a_second_detectors_boxes_are_in_frame_pixels():
    steps = [Boxes([[("area", (32, 16, 96, 48))]]), Crops(square_finder())]
    (result,) = Run(number_reader(), {"a": [scene([(8, 8, 0), (50, 20, 1)])]}, then=steps).in_order
    (square,) = result.detections[0].detections
    assert result.detections[0].value == (square,)
    assert square.box == pytest.approx((50, 20, 50 + SIDE, 20 + SIDE), abs=0.6)


@pytest.mark.parametrize("batch", [1, 16])
def test_refresh_reuses_a_tracks_answer_for_so_many_seconds(batch):
    frames = [(scene([(8 + step, 8, step % 3)]), step / 10) for step in range(12)]
    crops = Crops(colours(), refresh=0.4)
    run = Run(square_finder(), {"a": frames, "b": frames[1:]}, track=True, then=crops, batch=batch)
    # A new track has no id in its first frame, so its first lasting answer comes from its second.
    for name, asked in {
        "a": [0] + [1] * 4 + [5] * 4 + [9] * 3,
        "b": [1] + [2] * 4 + [6] * 4 + [10] * 2,
    }.items():
        labels = [result.detections[0].classifications[0].label for result in run.results[name]]
        assert labels == [COLOURS[step % 3] for step in asked]


@pytest.mark.parametrize("batch", [1, 16])
def test_a_crop_that_fails_costs_only_its_frame_even_if_others_counted_on_it(batch):
    def not_green(outputs, context):
        return 1 // int(outputs["seen"][0, 1, 0, 0] < 0.5)

    frames = [scene([(8 + step, 8, int(step == 1))]) for step in range(6)]
    crops = Crops(headrace.load(echo([1, 3, 1, 1]), head=not_green), refresh=60)
    run = Run(square_finder(), {"a": frames}, track=True, then=crops, batch=batch)
    assert [(result.frame, result.detections[0].value) for result in run.in_order] == [
        (frame, 1) for frame in (0, 2, 3, 4, 5)
    ]
    assert "Stage 'crops' failed at frame 1 of stream 'a': ZeroDivisionError" in run.ends["a"].error


def walk(seed):
    rng = random.Random(seed)
    lanes = [(top, rng.randrange(10), rng.randint(20, 40), rng.randint(1, 2)) for top in (4, 24, 44)]
    return [
        scene([(4 + speed * step, top, 0) for top, first, last, speed in lanes if first <= step < last])
        for step in range(50)
    ]


def test_a_stream_has_the_same_tracks_alone_as_beside_seven_others():
    tracker = Tracker(lost_seconds=0.2)
    alone = Run(square_finder(), {"0": walk(0)}, track=tracker)
    among = Run(square_finder(), {str(seed): walk(seed) for seed in range(8)}, track=tracker, batch=5)
    assert alone.field("0", "detections") == among.field("0", "detections")
    assert alone.field("0", "ended_tracks") == among.field("0", "ended_tracks")
    assert sorted(sum(alone.field("0", "ended_tracks"), ())) == [1, 2, 3]


@pytest.mark.parametrize("seed", range(5))
def test_a_steady_object_keeps_its_id_with_70_percent_of_frames_dropped(seed):
    steps = sorted(random.Random(seed).sample(range(110), 33))
    frames = [(scene([(step, 8, 0), (110 - step, 40, 1)]), step / 25) for step in steps]
    results = Run(square_finder(), {"a": frames}, track=True).in_order
    assert len({(each.box[1], each.track_id) for result in results[1:] for each in result.detections}) == 2
    assert None not in ids(results)[1]


def test_a_box_below_the_threshold_keeps_its_track_but_is_not_reported():
    frames = [scene([(8 + step, 8, 0, 0.3 if 3 <= step < 13 else 1)]) for step in range(15)]
    results = Run(square_finder(), {"a": frames}, track=Tracker(lost_seconds=0.1)).in_order
    assert ids(results) == [[None], [1], [1]] + [[]] * 10 + [[1], [1]]


def test_a_new_lap_ends_the_tracks_and_never_reuses_an_id():
    source = Source([scene([(8, 8, 0)])] * 3, loop=True)
    with headrace.stream(square_finder(), source, track=True, **REFERENCE) as pipeline:
        results = [next(pipeline) for _ in range(6)]
    assert ids(results) == [[None], [1], [1], [None], [2], [2]] and results[3].ended_tracks == (1,)


def test_an_image_outlives_its_lease_and_is_there_only_if_asked_for(clips):
    reader = number_reader()
    results = Run(reader, {"a": clips["a"]}, images=True).in_order
    assert [reader.predict(result.image, **REFERENCE).value for result in results] == list(range(40))
    assert Run(reader, clips["c"]).in_order[0].image is None
