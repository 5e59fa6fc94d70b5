"""Coloured squares on black, and a detector that finds them exactly."""

import cv2
import numpy as np

import headrace
from tests.stages.sources.clips import echo

COLOURS = ["red", "green", "blue"]
WIDTH, HEIGHT, SIDE = 128, 64, 12


def scene(squares):
    """Each square is (left, top, colour), or (left, top, colour, brightness from 0 to 1)."""
    picture = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for left, top, colour, *brightness in squares:
        picture[top : top + SIDE, left : left + SIDE, colour] = round(255 * (brightness or [1])[0])
    return picture


def _find_squares(outputs, context):
    brightness = outputs["seen"][0].max(axis=0)
    _, _, blobs, centres = cv2.connectedComponentsWithStats((brightness > 0.1).astype(np.uint8))
    boxes = np.hstack([blobs[1:, :2], blobs[1:, :2] + blobs[1:, 2:4]])
    return headrace.Candidates(boxes, [brightness[int(y), int(x)] for x, y in centres[1:]])


def square_finder():
    """A square's brightness is its score."""
    return headrace.load(echo([1, 3, HEIGHT, WIDTH]), head=_find_squares, labels=["square"], score=0.5)
