import io
import json

import numpy as np
from pycocotools.coco import COCO

from headrace import Detection, Mask, Result
from headrace.stages.sinks.coco import coco_lines
from headrace.stages.sinks.first_boxes import FirstBoxes
from headrace.stages.sinks.mot import mot_lines


def test_each_new_track_gets_its_own_first_box_in_a_crowd():
    random = np.random.default_rng(0)
    corners = np.mgrid[:6, :5].reshape(2, -1).T * 30 + random.uniform(-4, 4, (30, 2))
    boxes, ids = np.hstack([corners, corners + 40]), (random.permutation(30) + 1).tolist()
    moved = boxes + np.tile(random.uniform(-6, 6, (30, 2)), 2)
    stays = [place for place in random.permutation(30).tolist() if place % 4]  # the others are false alarms
    first = Result(detections=[Detection("a", 0, 0.9, box) for box in boxes])
    second = Result(frame=1, detections=[Detection("a", 0, 0.9, moved[place], ids[place]) for place in stays])
    held = FirstBoxes()
    assert [held.exchange(first), held.exchange(other := Result(stream="other"))] == [None, None]
    named = held.exchange(second)
    assert [each.track_id for each in named.detections] == [ids[x] if x in stays else None for x in range(30)]
    assert held.rest() == [second, other]
    assert len(mot_lines(named, is_tracked=True)) == len(stays)


def test_without_tracking_mot_has_the_form_of_public_detections():
    result = Result(frame=4, detections=[Detection("a", 0, 0.5, (1, 2, 11.5, 32))])
    assert mot_lines(result, is_tracked=False) == ["5,-1,1.00,2.00,10.50,30.00,0.5,-1,-1,-1"]


def test_pycocotools_reads_masks_keypoints_and_the_classes_of_two_models():
    pixels = np.tri(6, 8, dtype=bool)
    points = [(1, 2, 0.9), (3, 4, 0.1)]
    person = Detection('a "person"', 0, 0.9, (0, 0, 8, 6), mask=Mask.from_array(pixels), keypoints=points)
    results = [
        Result(stream="b", source="in/b.jpg", width=8, height=6, detections=[person]),
        Result(stream="a", source="a.jpg", detections=[Detection("face", 0, 0.5, (1, 1, 3, 4))]),
        Result(stream="c", source="empty.jpg"),
    ]
    lines = io.BytesIO("".join(json.dumps(each.to_dict()) + "\n" for each in results).encode())
    coco = COCO()
    coco.dataset = json.loads("\n".join(coco_lines(lines)))
    coco.createIndex()
    assert [each["file_name"] for each in coco.imgs.values()] == ["a.jpg", "b.jpg", "empty.jpg"]
    (face,), (found,) = coco.imgToAnns[1], coco.imgToAnns[2]
    assert [coco.cats[each["category_id"]]["name"] for each in (face, found)] == ["face", 'a "person"']
    assert (face["bbox"], face["area"], found["area"]) == ([1, 1, 2, 3], 6, pixels.sum())
    assert (coco.annToMask(found) == pixels).all()
    assert (found["keypoints"], found["num_keypoints"]) == ([1, 2, 2, 3, 4, 0], 1)
    assert json.loads("".join(coco_lines(io.BytesIO())))["annotations"] == []
