import dataclasses
import json
import pickle
import subprocess
import sys

import attrs
import numpy as np
import pytest

import headrace
from headrace import Classification, Detection, Mask, Result, Segmentation, UsageError
from tests.stages.sources.clips import Run
from tests.streaming.scenes import scene, square_finder

FULL = Result(
    stream="yard",
    source="yard.mp4",
    frame=12,
    time=0.96,
    timestamp=1.7e9,
    width=8,
    height=4,
    detections=[
        Detection(
            "car", 2, 0.91, [1, 2, 3, 4], 7, keypoints=[[1.5, 2.0, 0.5]], mask=Mask.from_array(np.eye(4, 8))
        ),
        Detection(
            "bus",
            5,
            0.5,
            [0, 0, 8, 4],
            mask=Mask.from_array(np.ones((4, 8))),
            classifications=[Classification("red", 1, 0.75)],
            outputs={"embedding": np.array([[1, np.nan]], np.float32)},
            value=["AB 12", np.arange(2)],
        ),
    ],
    ended_tracks=[3, np.int64(5)],
    still=True,
    classifications=[Classification("café", 0, 0.5)],
    segmentation=Segmentation(np.array([[0, 0, 3], [3, 3, 1]], np.uint8), (2, 0, 8, 4)),
    outputs={
        "half": np.array([[1.5, np.nan, -np.inf]], np.float16),
        "empty": np.zeros((0, 4), np.int64),
        "flag": np.array(True),
    },
    value={"text": "hello", "points": np.eye(2)},
)


NESTED = Result(
    detections=[
        attrs.evolve(FULL.detections[0], detections=[attrs.evolve(each, detections=[each])], value=value)
        for each in FULL.detections
        for value in (FULL.detections, FULL.segmentation)
    ]
)


def with_mask(counts):
    detection = Detection("a", 0, 1, (0, 0, 1, 1)).to_dict() | {"mask": {"size": [2, 3], "counts": counts}}
    return Result().to_dict() | {"detections": [detection]}


def through_json(result):
    return Result.from_dict(json.loads(json.dumps(result.to_dict(), allow_nan=False)))


@pytest.mark.parametrize("copy", [through_json, lambda result: pickle.loads(pickle.dumps(result))])
@pytest.mark.parametrize("result", [FULL, NESTED, Result()])
def test_a_result_survives_storage(copy, result):
    restored = copy(result)
    assert restored == result
    assert hash(restored) == hash(result)
    assert [each.dtype for each in restored.outputs.values()] == [
        each.dtype for each in result.outputs.values()
    ]


def test_results_differ_by_the_content_of_their_arrays():
    assert attrs.evolve(FULL, outputs={**FULL.outputs, "flag": np.array(False)}) != FULL
    assert attrs.evolve(FULL, value={"text": "hello", "points": np.ones((2, 2))}) != FULL


def test_results_are_frozen():
    with pytest.raises(AttributeError):
        FULL.frame = 0
    assert isinstance(FULL.detections, tuple)


def test_the_shortest_documented_line_is_read_and_written_back():
    detection = {"label": "car", "class_id": 2, "score": 0.91, "box": [301.5, 88.0, 460.2, 371.9]}
    line = {
        "stream": "yard",
        "frame": 12,
        "time": 0.96,
        "width": 768,
        "height": 432,
        "detections": [detection],
    }
    written = Result.from_dict({**line, "from_the_future": 1}).to_dict()
    assert written == {**line, "version": 1, "source": "", "timestamp": None, "classifications": []}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"version": 2}, "format version 2.*Upgrade"),
        ({"stream": "a"}, "'frame' is missing"),
        *((with_mask(counts), "not a result") for counts in ["", "31", "P", "é", [4], "7O"]),
        ("a line that was never parsed", "json.loads"),
        (
            {**Result().to_dict(), "detections": [{"label": "a", "class_id": 0, "score": 1, "box": [1]}]},
            "not a result",
        ),
    ],
)
def test_other_data_is_refused(data, message):
    with pytest.raises(UsageError, match=message):
        Result.from_dict(data)


def test_a_users_value_becomes_plain_data():
    plate = dataclasses.make_dataclass("Plate", ["text", "score"])("AB 12", np.float32(0.5))
    assert Result(value=[plate, np.arange(2)]).to_dict()["value"] == [{"text": "AB 12", "score": 0.5}, [0, 1]]


def test_a_segmentation_spreads_over_its_box():
    expected = [[-1, -1, 0, 0, 0, 0, 3, 3]] * 2 + [[-1, -1, 3, 3, 3, 3, 1, 1]] * 2
    assert FULL.segmentation.to_frame(8, 4).tolist() == expected


def test_detections_convert_to_supervision():
    supervision = pytest.importorskip("supervision")
    converted = FULL.to_supervision()
    assert converted.xyxy.tolist() == [[1, 2, 3, 4], [0, 0, 8, 4]]
    assert converted.confidence == pytest.approx([0.91, 0.5])
    assert (converted.class_id.tolist(), converted.tracker_id.tolist()) == ([2, 5], [7, -1])
    assert (converted["class_name"].tolist(), converted.area.tolist()) == (["car", "bus"], [4, 32])
    assert Result().to_supervision().is_empty()

    line = supervision.LineZone(supervision.Point(0, 50), supervision.Point(100, 50))
    for y in (10, 20, 70, 80):
        boxes = [Detection("a", 0, 1, (x, y, x + 9, y + 9), track_id) for x, track_id in [(9, 1), (40, None)]]
        line.trigger(Result(detections=boxes).to_supervision())
        line.trigger(Result().to_supervision())
    assert line.in_count + line.out_count == 1


def test_without_supervision_the_remedy_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(UsageError, match=r"headrace\[supervision\]"):
        FULL.to_supervision()


def test_every_public_name_exists():
    lazy = {name for names in headrace._NAMES_BY_MODULE.values() for name in names}
    assert lazy <= set(headrace.__all__)
    assert [name for name in headrace.__all__ if not callable(getattr(headrace, name))] == []
    assert not hasattr(headrace, "lode")


def test_importing_the_package_loads_no_dependency():
    code = "import sys, headrace; print(list({'numpy', 'trio', 'onnx', 'av', 'pyopencl'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_a_pipelines_result_is_the_same_value_before_and_after_its_boxes_are_read():
    frames = [scene([(8 + step, 8, 0), (60, 30, 1, 0.7)]) for step in range(4)]
    unread, read = (Run(square_finder(), {"a": frames}, track=True, batch=4).in_order for _ in range(2))
    for lazy, other in zip(unread, read, strict=True):
        made = attrs.evolve(other, timestamp=lazy.timestamp, detections=map(attrs.evolve, other.detections))
        pickled = pickle.dumps(lazy)
        assert b"numpy" not in pickled  # nothing of the rest of its batch
        assert json.dumps(lazy.to_dict()) == json.dumps(made.to_dict())
        assert pickle.loads(pickled) == made and hash(pickle.loads(pickled)) == hash(made)
        assert repr(lazy) == repr(made) and lazy.detections is lazy.detections
        assert type(lazy.detections) is tuple and {type(each) for each in lazy.detections} == {Detection}
        with pytest.raises(AttributeError):
            lazy.detections[0].score = 0
