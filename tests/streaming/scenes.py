"""Coloured squares on black, and a detector that finds them exactly."""

import cv2
import numpy as np

import headrace
from tests.stages.models.networks import colour_classifier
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


def _find_colours(outputs, context):
    found = []
    for colour, plane in enumerate(outputs["seen"][0]):
        _, _, blobs, centres = cv2.connectedComponentsWithStats((plane > 0.25).astype(np.uint8))
        for (left, top, width, height, _), centre in zip(blobs[1:], centres[1:], strict=True):
            if min(width, height) >= 6:
                score = plane[top : top + height, left : left + width].max()
                found.append(((left, top, left + width, top + height), score, colour, [centre]))
    return (
        headrace.Candidates(*map(np.array, zip(*found, strict=True)))
        if found
        else headrace.Candidates([], [])
    )


def colour_finder(channels="rgb", **settings):
    """A square's colour is its class. Like a real detector, it misses what is small in its input."""
    labels = COLOURS if channels == "rgb" else COLOURS[::-1]
    settings = {"labels": labels, "score": 0.5, "channels": channels, "fit": "stretch"} | settings
    return headrace.load(echo([1, 3, HEIGHT, WIDTH]), head=_find_colours, **settings)


def colour_namer():
    return headrace.load(colour_classifier(), "imagenet", labels=COLOURS, fit="stretch")


def labels(result):
    return sorted(each.label for each in result.detections)
