"""Speckled people whose faces are a red, a green and a blue dot, and models that find and show them."""

import cv2
import numpy as np

import headrace
from tests.stages.sources.clips import echo

WIDTH, HEIGHT, PERSON = 192, 96, 48
TEMPLATE = [(4.0, 5.0), (12.0, 5.0), (8.0, 12.0)]  # in a portrait of 16x16
_CLOTH = np.random.default_rng(0).integers(50, 110, (PERSON, PERSON, 3), np.uint8)


def crowd(people):
    """Each is (left, top, the face's angle in degrees or None for no face)."""
    picture = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for left, top, angle in people:
        picture[top : top + PERSON, left : left + PERSON] = _CLOTH
        for colour, dot in enumerate(() if angle is None else (-8 - 5j, 8 - 5j, 9j)):
            dot *= np.exp(1j * np.radians(angle))
            x, y = left + 22 + round(dot.real), top + 22 + round(dot.imag)
            picture[y : y + 4, x : x + 4] = 255 * np.eye(3)[colour]
    return picture


def read_people(outputs, context):
    _, _, blobs, _ = cv2.connectedComponentsWithStats((outputs["seen"][0].max(0) > 0.1).astype(np.uint8))
    boxes = np.hstack([blobs[1:, :2], blobs[1:, :2] + blobs[1:, 2:4]])
    return headrace.Candidates(boxes, np.ones(len(boxes)))


def read_face(outputs, context):
    dots = np.clip(outputs["seen"][0].astype(float) - 0.6, 0, None)
    if not dots.any(axis=(1, 2)).all():
        return headrace.Candidates([], [])
    y, x = np.indices(dots.shape[1:]) + 0.5
    points = np.array([(np.average(x, weights=dot), np.average(y, weights=dot)) for dot in dots])
    return headrace.Candidates([[*points.min(0) - 2, *points.max(0) + 2]], [0.9], keypoints=[points])


def read_portrait(outputs, context):
    return outputs["seen"][0].transpose(1, 2, 0) * 255


def person_finder(**settings):
    return headrace.load(echo([1, 3, HEIGHT, WIDTH]), head=read_people, **{"labels": ["person"], **settings})


def face_finder(head=read_face, label="face"):
    return headrace.load(echo([1, 3, 32, 32]), head=head, labels=[label])


def portraitist(head=read_portrait):
    return headrace.load(echo([1, 3, 16, 16]), head=head)


def portraits():
    """Each face's `outputs["seen"]` is its aligned crop."""
    raw = headrace.load(echo([1, 3, 16, 16]), preset="raw")
    return headrace.Crops(face_finder(), then=headrace.Crops(raw, classes="face", align=TEMPLATE))
