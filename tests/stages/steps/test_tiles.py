"""Tiles find what the whole frame is too coarse for, and each object once."""

import numpy as np
import pytest

import headrace
from headrace import Crops, Mask, Source, Tiles
from headrace.stages.models.inference import Inference
from headrace.stages.results.boxes import Boxes
from headrace.stages.results.masks import union
from headrace.stages.steps.tiles import merged, tiles_of
from tests.stages.models.networks import everywhere
from tests.stages.sources.clips import Run
from tests.streaming.scenes import COLOURS, colour_finder, colour_namer

WIDTH, HEIGHT = 512, 256
TILES = Tiles(4, 4)


def painted(boxes):
    picture = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for x1, y1, x2, y2, colour in boxes:
        picture[y1:y2, x1:x2, colour] = 255
    return picture


def scattered(seed):
    """Small, long and large boxes, which do not touch."""
    random, boxes = np.random.default_rng(seed), []
    sizes = [(200, 110), (230, 14), (14, 150), *random.integers(12, 18, (25, 2))]
    for width, height in sizes:
        x, y = random.integers(0, (WIDTH - width, HEIGHT - height))
        if all(x > b[2] + 8 or x + width < b[0] - 8 or y > b[3] + 8 or y + height < b[1] - 8 for b in boxes):
            boxes.append((x, y, x + width, y + height, random.integers(3)))
    return boxes


def assert_found(result, boxes, within=4):
    assert len(result.detections) == len(boxes)
    for *box, colour in boxes:
        errors = [np.abs(np.subtract(each.box, box)).max() for each in result.detections]
        assert min(errors) <= within and result.detections[np.argmin(errors)].label == COLOURS[colour]


@pytest.mark.parametrize("seed", range(20))
def test_tiles_cover_the_frame_and_overlap(seed):
    random = np.random.default_rng(seed)
    (x, y), (width, height) = random.integers(0, 50, 2).tolist(), random.integers(200, 900, 2).tolist()
    settings = Tiles(*random.integers(2, 7, 2).tolist(), overlap=random.uniform(0.05, 0.5))
    tiles, cover = tiles_of((x, y, x + width, y + height), settings), np.zeros((1000, 1000), int)
    for x1, y1, x2, y2 in tiles:
        cover[y1:y2, x1:x2] += 1
    assert len(tiles) == settings.columns * settings.rows
    assert cover[y : y + height, x : x + width].all() and np.count_nonzero(cover) == width * height
    assert tiles[0][2] - tiles[1][0] == pytest.approx(settings.overlap * (tiles[0][2] - x), abs=2)


@everywhere
def test_every_object_is_found_once_wherever_the_seams_fall(backends):
    scenes = [scattered(seed) for seed in range(15)]
    frames = list(map(painted, scenes))
    run = Run(
        colour_finder(), {"tiled": Source(frames, tiles=TILES), "whole": frames}, backends=backends, batch=5
    )
    for tiled, whole, boxes in zip(run.results["tiled"], run.results["whole"], scenes, strict=True):
        assert_found(tiled, boxes)
        assert len(whole.detections) <= 1 and (tiled.width, tiled.height) == (WIDTH, HEIGHT)


def test_tiles_lie_inside_the_roi():
    inside, outside = (300, 100, 310, 110, 0), (40, 40, 90, 90, 1)
    source = Source([painted([inside, outside])], roi=(256, 0, 600, 256), tiles=(2, 4))
    assert_found(Run(colour_finder(), {"s": source}).results["s"][0], [inside])


def test_an_object_keeps_its_track_across_seams_and_is_cropped():
    frames = [painted([(x, 20 + x // 4, x + 14, 34 + x // 4, 1)]) for x in range(90, 290, 4)]
    crops = Crops(colour_namer())
    run = Run(colour_finder(), {"s": Source(frames, tiles=TILES)}, track=True, then=crops, batch=8)
    told = {(each.track_id, each.classifications[0].label) for (each,) in run.field("s", "detections")[1:]}
    assert told == {(1, "green")} and len(run.results["s"]) == len(frames)


def test_with_motion_only_changed_tiles_run(monkeypatch):
    regions, read = [], Inference.read

    def noted(self, outputs, transforms):
        regions.extend(each.region for each in transforms)
        return read(self, outputs, transforms)

    monkeypatch.setattr(Inference, "read", noted)
    scenes = [[(x, 10, x + 14, 24, 0), (480, 230, 494, 244, 2)] for x in (10, 20, 20, 30)]
    run = Run(colour_finder(), {"s": Source(list(map(painted, scenes)), tiles=TILES, motion=True)}, batch=3)
    whole = (0, 0, WIDTH, HEIGHT)
    assert regions[17:] == [whole, tiles_of(whole, TILES)[0]] * 2
    assert run.field("s", "still") == [False, False, True, False]
    for result, boxes in zip(run.results["s"], scenes, strict=True):
        assert_found(result, boxes)


def test_the_parts_of_a_long_object_share_their_masks_keypoints_and_corners():
    pixels = np.zeros((3, 40, 200), bool)
    pixels[0, 10:20, 20:110] = pixels[1, 10:20, 90:180] = pixels[2, 10:20, 20:180] = True
    details = [
        {"keypoints": ((25, 15, 0.9), (105, 15, 0.1)), "corners": ((110, 20), (110, 10), (20, 10), (20, 20))},
        {"keypoints": ((95, 15, 0.2), (175, 15, 0.8)), "corners": ((180, 20), (180, 10), (90, 10), (90, 20))},
    ]
    details = [each | {"mask": Mask.from_array(part)} for each, part in zip(details, pixels, strict=False)]
    xyxy, scores = np.array([(20, 10, 110, 20), (90, 10, 180, 20)], float), np.array([0.6, 0.7])
    parts = Boxes(np.array([1, 2]), xyxy, scores, np.zeros(2, int), {0: "rod"}, np.zeros(2, bool), details)
    views = [(0, 0, 200, 40), (0, 0, 110, 40), (90, 0, 200, 40)]
    ((_, _, score, box, _, whole),) = merged(parts, views).rows(slice(None))
    assert (score, box) == (0.7, (20, 10, 180, 20))
    assert whole == {
        "mask": Mask.from_array(pixels[2]),
        "keypoints": ((25, 15, 0.9), (175, 15, 0.8)),
        "corners": ((180, 20), (180, 10), (20, 10), (20, 20)),
    }


@pytest.mark.parametrize("density", [0, 0.1, 0.6, 1])
@pytest.mark.parametrize("count", [1, 3])
def test_a_union_of_masks_is_that_of_their_pixels(density, count):
    for pixels in np.random.default_rng(0).random((20, count, 5, 4)) < density:
        assert union(list(map(Mask.from_array, pixels))) == Mask.from_array(pixels.any(0))


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: Source("a.mp4", tiles=3), r"\(columns, rows\)"),
        (lambda: Source("a.mp4", tiles=(0, 2)), "columns must be"),
        (lambda: Tiles(2, 2.5), "rows must be"),
        (lambda: Tiles(10**9, 10**9), "at most 256"),
        (lambda: Tiles(2, 2, overlap=0), "from 0.05 to 0.5"),
        (lambda: headrace.stream(colour_namer(), Source("a.mp4", tiles=(2, 2))), "none"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(headrace.UsageError, match=message):
        make()


@pytest.mark.parametrize(("score", "objects"), [(0.3, 1), (0.8, 2)])
def test_a_faint_box_inside_a_cut_one_makes_no_second_object(score, objects):
    views = [(0, 0, 200, 400), (0, 0, 200, 220), (0, 180, 200, 400)]
    xyxy = np.array([(60, 130, 140, 220), (20, 180, 170, 390), (62, 180, 140, 224)], float)
    scores, zeros = np.array([0.85, 0.9, score]), np.zeros(3, int)
    found = merged(Boxes(np.array([1, 2, 2]), xyxy, scores, zeros, {0: "person"}, zeros > 0), views)
    assert len(found.xyxy) == objects and found.xyxy[0, 3] == 390
