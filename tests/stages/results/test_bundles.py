"""Results come out of a bundle as they would out of a plain pickle."""

import pickle

import attrs
import numpy as np
import pytest

from headrace import Classification, Detection, Event, Result
from headrace.stages.results.boxes import Boxes, Span
from headrace.stages.results.bundles import Bundle
from headrace.stages.results.findings import BLANK
from headrace.stages.results.result import new_result, track_ids_of, unread_rows


def batch(rng):
    """With a model's own labels, some weak boxes, and now and then tracks and keypoints."""
    frames = int(rng.integers(1, 9))
    owners = np.sort(rng.integers(frames, size=(count := int(rng.integers(30)))))
    is_last = np.diff(owners, append=frames) > 0

    def perhaps(value):
        return value if rng.random() < 0.5 else None

    boxes = Boxes(
        owners,
        rng.random((count, 4)).astype(rng.choice([np.float32, np.float64])),
        rng.random(count, np.float32),
        rng.integers(3, size=count),
        dict(enumerate(rng.choice(list("abcdef"), 3).tolist())),
        is_last & (rng.random(count) < 0.5),
        perhaps([perhaps({"keypoints": ((float(each), 2.0),)}) for each in range(count)]),
        perhaps(rng.integers(5, size=count)),
        perhaps(rng.integers(100, size=count)),
    )
    return [
        new_result("a", "a.mp4", frame, frame / 25, None, (4, 3), BLANK, span)
        for frame, span in enumerate(boxes.spans(frames))
    ]


@pytest.mark.parametrize("seed", range(10))
def test_any_mix_of_batches_comes_out_equal_and_unread(seed):
    rng = np.random.default_rng(seed)
    results = [each for _ in range(20) for each in batch(rng) if rng.random() < 0.8]
    for each in results[::5]:
        assert each.detections is not None  # a stage has looked at them
    found = pickle.loads(pickle.dumps(Bundle(results)))
    assert all(isinstance(unread_rows(each), Span) for each in found)
    ids = list(map(track_ids_of, found))
    assert [each.to_dict() for each in found] == [each.to_dict() for each in results]
    assert found == results
    assert ids == [[box.track_id for box in each.detections if box.track_id] for each in results]


@attrs.frozen
class Own(Detection):
    colour: str = "red"


def test_whatever_a_stage_has_made_keeps_its_types():
    box = Detection("a", 1, 0.5, (0, 0, 1, 1))
    changes = [
        {"track_id": 0},
        {"track_id": 2**70},
        {"track_id": "x7"},
        {"score": np.float32(0.1)},
        {"class_id": np.int8(1)},
        {"value": 0},
        {"corners": ()},
        {"classifications": [Classification("b", 2, 0.25)], "detections": [box]},
    ]
    boxes = [Own("a", 1, 0.5, (0, 0, 1, 1)), *(attrs.evolve(box, **each) for each in changes)]
    values = [Result(detections=[box, each], events=[Event("own", time=1.0)]) for each in boxes]
    values += [Result(), {"not": "a result"}, None]
    assert repr(pickle.loads(pickle.dumps(Bundle(values)))) == repr(values)


@pytest.mark.parametrize("seed", range(10))
def test_a_batch_too_large_to_keep_its_rows_gives_the_same_results(seed, monkeypatch):
    kept = [each.to_dict() for each in batch(np.random.default_rng(seed))]
    monkeypatch.setattr("headrace.stages.results.boxes._MOST_ROWS_KEPT", 0)
    assert [each.to_dict() for each in batch(np.random.default_rng(seed))] == kept
