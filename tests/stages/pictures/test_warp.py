"""Aligned crops, and the way back from them, against OpenCV."""

import attrs
import cv2
import numpy as np
import pytest

from benchmarks.streams.faces import similarity
from headrace import Detection, Mask, Segmentation
from headrace.stages.pictures.picture import Picture
from headrace.stages.pictures.warp import Warp, warp_onto
from headrace.stages.results.unwarp import carried, detection_in_frame, segmentation_in_frame
from tests.stages.pictures.test_preprocess import WAYS, make_feed, noise, picture_of, preprocess, smooth_frame

SIZE = (21, 18)
FEED = make_feed(SIZE)
FEED = attrs.evolve(FEED, target=attrs.evolve(FEED.target, is_warped=True))


def as_complex(points):
    return [complex(x, y) for x, y in points]


def turned(degrees, scale, x, y):
    matrix = cv2.getRotationMatrix2D((0, 0), degrees, scale) + np.array([(0, 0, x), (0, 0, y)])
    return Warp(*map(tuple, matrix.tolist()))


def test_the_warp_is_the_least_squares_similarity():
    rng = np.random.default_rng(0)
    for count in range(2, 30):
        template, landmarks = rng.uniform(0, 112, (count, 2)), rng.uniform(0, 4000, (count, 2))
        warp = warp_onto(as_complex(template), as_complex(landmarks))
        np.testing.assert_allclose(
            warp, cv2.invertAffineTransform(similarity(landmarks, template)), atol=1e-6
        )


def test_a_face_in_narrow_pixels_keeps_its_shape():
    template = np.array([(4, 5), (12, 5), (8, 12)])
    stored = turned(30, 3, 50, 60).to_frame(template) / (2, 1)
    np.testing.assert_allclose(
        warp_onto(as_complex(template), as_complex(stored), 2).to_frame(template), stored
    )


@pytest.mark.parametrize("way", WAYS)
def test_a_warped_row_is_opencvs_in_any_orientation_and_past_the_edges(way):
    rng, rows, expected = np.random.default_rng(0), [], []
    for index in range(48):
        if index < 40:
            picture = Picture.from_rgb(noise(rng, 41, 30))
        else:
            picture = picture_of(smooth_frame(42, 30, ["nv12", "yuv420p10le"][index % 2]))
        stored = preprocess("numpy", make_feed(picture.layout.upright_size), [(picture, None)])[0]
        turns, mirrored = index % 4, bool(index & 4)
        upright = np.ascontiguousarray(np.rot90(stored, turns)[:, :: -1 if mirrored else 1])
        # On a grid of 32nds of a pixel, where OpenCV does not round its samples' places.
        matrix = np.round(np.array(turned(*rng.uniform((0, 0.3, -5, -5), (360, 2, 40, 40)))) * 32) / 32
        matrix[:, 2] += 1e6 * (index == 0)
        layout = attrs.evolve(picture.layout, quarter_turns=turns, mirrored=mirrored)
        rows.append((Picture(picture.data, layout), Warp(*map(tuple, matrix.tolist()))))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        expected.append(cv2.warpAffine(upright, matrix, SIZE, flags=flags, borderValue=FEED.pad))
    np.testing.assert_allclose(preprocess(way, FEED, rows), expected, atol=0.01)


def by_opencv(grid, warp, size):
    return cv2.warpAffine(grid, np.array(warp), size, flags=cv2.INTER_NEAREST) > 0


def overlap(a, b):
    return (a & b).sum() / (a | b).sum()


@pytest.mark.parametrize("degrees", [0, 35, 200])
def test_boxes_keypoints_masks_and_segmentations_come_back_to_the_frame(degrees):
    warp, size, grid = turned(degrees, 8, 160, 150), (320, 300), np.zeros(SIZE[::-1], np.uint8)
    grid[2:10, 4:16] = 1
    corners = cv2.transform(np.float64([[(4, 2), (16, 2), (16, 10), (4, 10)]]), np.array(warp))[0]
    found = Detection("a", 0, 1, (4, 2, 16, 10), keypoints=[(16, 2, 0.5)], mask=Mask.from_array(grid))
    mapped = detection_in_frame(found, warp, size)
    np.testing.assert_allclose(mapped.corners, corners, atol=0.01)
    np.testing.assert_allclose(mapped.box, [*corners.min(0), *corners.max(0)], atol=0.01)
    np.testing.assert_allclose(mapped.keypoints, [(*corners[1], 0.5)], atol=0.01)
    assert overlap(mapped.mask.to_array(), by_opencv(grid, warp, size)) > 0.995
    fine = Segmentation(grid.repeat(4, 0).repeat(4, 1), (0, 0, *SIZE))
    classes = segmentation_in_frame(fine, warp, SIZE).to_frame(*size)
    assert overlap(classes == 1, by_opencv(grid, warp, size)) > 0.96
    assert overlap(classes >= 0, by_opencv(np.ones_like(grid), warp, size)) > 0.96
    assert detection_in_frame(found, turned(degrees, 1, -50, 0), size) is None


def test_what_was_found_in_a_box_is_carried_with_it():
    def square(left, top, side):
        pixels = np.zeros((60, 80), bool)
        pixels[top : top + side, left : left + side] = True
        box = (left, top, left + side, top + side)
        return Detection("a", 0, 1, box, keypoints=[box[:2]], mask=Mask.from_array(pixels))

    old = (0, 0, 10, 10)
    assert carried(square(2, 4, 4), old, (30, 20, 50, 40), (80, 60)) == square(34, 28, 8)
    assert carried(square(2, 4, 4), old, (np.nan, 0, 0, 0), (80, 60)) == square(2, 4, 4)
    assert carried(square(2, 4, 4), old, (-9, 0, 1, 10), (80, 60)) is None
