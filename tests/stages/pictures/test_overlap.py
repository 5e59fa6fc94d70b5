"""The sweep against a test of every pair, and suppression of whole batches against OpenCV's."""

import cv2
import numpy as np
import pytest

from headrace.stages.pictures.overlap import survivors, touching


def scattered(random, count):
    """On whole pixels, so that many boxes share an edge."""
    corners = random.integers(-20, 200, (count, 2))
    return np.hstack([corners, corners + random.integers(1, 60, (count, 2))]).astype(float)


@pytest.mark.parametrize("seed", range(10))
def test_the_sweep_finds_every_pair_of_one_group_that_intersects(seed):
    random = np.random.default_rng(seed)
    areas, boxes = (scattered(random, random.integers(0, 80)) for _ in range(2))
    area_groups, box_groups = (random.integers(0, 3, len(each)) for each in (areas, boxes))
    sides = np.minimum(areas[:, None, 2:], boxes[:, 2:]) - np.maximum(areas[:, None, :2], boxes[:, :2])
    expected = np.argwhere((sides > 0).all(2) & (area_groups[:, None] == box_groups))
    assert (
        sorted(np.column_stack(touching(areas, area_groups, boxes, box_groups)).tolist()) == expected.tolist()
    )


@pytest.mark.parametrize("enough", [5, 10_000])
@pytest.mark.parametrize("seed", range(5))
def test_each_frames_survivors_start_with_opencvs(seed, enough):
    random = np.random.default_rng(seed)
    counts = [400, 0, 3, 90]
    boxes, owners = scattered(random, sum(counts)), np.arange(4).repeat(counts)
    classes = random.integers(0, 2, len(boxes))
    kept = survivors(boxes, owners, classes.astype(float), 0.31, np.ones(len(boxes), bool), enough)
    for frame in (0, 2, 3):
        own = np.flatnonzero(owners == frame)
        sized = np.hstack([boxes[own, :2], boxes[own, 2:] - boxes[own, :2]])
        expected = own[cv2.dnn.NMSBoxesBatched(sized, np.linspace(1, 0.5, len(own)), classes[own], 0, 0.31)]
        assert kept[owners[kept] == frame][:enough].tolist() == expected[:enough].tolist()
