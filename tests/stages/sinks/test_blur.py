"""Videos without boxes, and with some classes hidden."""

import av
import numpy as np
import pytest

from headrace import Detection, Result, UsageError, VideoWriter

NOISE = np.random.default_rng(0).integers(0, 2, (30, 40), np.uint8).repeat(4, 0).repeat(4, 1) * 255
PICTURE = np.dstack([NOISE] * 3)
FACE = Detection("face", 1, 0.9, (10, 10, 70, 70))
CAR = Detection("car", 2, 0.9, (100, 60, 170, 130))  # partly outside
AREAS = {"face": NOISE[10:70, 10:70], "car": NOISE[60:, 100:]}


def likeness(folder, frames, rate=25, **settings):
    """How much of the face's and of the car's detail each frame of the video holds, from 0 to 1."""
    with VideoWriter(folder, annotate=False, **settings) as videos:
        for frame, detections in enumerate(frames):
            result = Result(stream="a", time=frame / rate, detections=detections, image=PICTURE)
            path = videos.write(result)
            assert np.array_equal(result.image[..., 0], NOISE)
    with av.open(path) as video:
        pictures = [each.to_ndarray(format="gray") for each in video.decode()]
    return [
        (_shared(each[10:70, 10:70], AREAS["face"]), _shared(each[60:, 100:], AREAS["car"]))
        for each in pictures
    ]


def _shared(one, other):
    return np.corrcoef(one.ravel(), other.ravel())[0, 1] ** 2


def test_without_annotation_nothing_is_drawn(tmp_path):
    assert min(likeness(tmp_path, [[FACE, CAR]])[0]) > 0.99


@pytest.mark.parametrize(("blur", "hides_the_car"), [("face", False), ([1], False), (True, True)])
def test_chosen_classes_are_hidden_also_inside_other_boxes(tmp_path, blur, hides_the_car):
    car = Detection("car", 2, 0.9, CAR.box, detections=[FACE, Detection("face", 1, 1, (500, 5, 500, 5))])
    ((face, car),) = likeness(tmp_path, [[car]], blur=blur)
    assert face < 0.15 and (car < 0.15 if hides_the_car else car > 0.99)


@pytest.mark.parametrize(("rate", "hidden"), [(25, 13), (1, 2)])
def test_a_missed_frame_shows_no_face(tmp_path, rate, hidden):
    faces = [face for face, _ in likeness(tmp_path, [[FACE]] + [[]] * 16, rate, blur=["face"])]
    assert max(faces[:hidden]) < 0.15 and min(faces[hidden:]) > 0.9


def test_a_class_that_never_came_is_warned_of(tmp_path, caplog):
    likeness(tmp_path, [[FACE]], blur=["face", "Car"])
    assert "nothing blurred classes=Car " in caplog.text
    with pytest.raises(UsageError, match="blur must be labels"):
        VideoWriter(tmp_path, blur=0.5)
