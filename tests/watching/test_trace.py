import collections
import itertools
import json

import pytest

import headrace
from tests.stages.models.networks import blob_frames
from tests.watching.running import pipeline_of


def test_the_timeline_has_actors_channels_and_each_queues_kernels_on_one_clock(tmp_path):
    path = tmp_path / "trace.json"
    with pipeline_of(blob_frames(9), backends=["opencl"], stages=2, batch=2, trace=path) as pipeline:
        list(pipeline)
    actors = list(pipeline.statistics().stages)
    events = json.loads(path.read_text())
    names = {(each["pid"], each["tid"]): each["args"]["name"] for each in events[1:] if each["ph"] == "M"}
    tracks = collections.defaultdict(list)
    for each in events:
        if each["ph"] == "X":
            tracks[names[each["pid"], 0], names[each["pid"], each["tid"]]].append(each)

    assert {each["name"] for each in events if each["ph"] == "C"} == set(actors)
    for actor in actors:
        assert sum(each["args"]["frames"] for each in tracks["Actors", actor]) == 9
    queues = [name for group, name in tracks if group == "OpenCL queues"]
    assert queues == actors[:3]  # preprocessing, and two subgraphs
    for queue in queues:
        kernels = tracks["OpenCL queues", queue]
        assert all(a["ts"] + a["dur"] <= b["ts"] + 0.01 for a, b in itertools.pairwise(kernels))
        slack = 50_000  # microseconds
        assert tracks["Actors", queue][0]["ts"] - slack < kernels[0]["ts"]
        assert kernels[-1]["ts"] < tracks["Actors", "head"][-1]["ts"] + slack
    assert tracks["OpenCL queues", queues[-1]][-1]["args"]["kernel"] == "select_rows.cl"


def test_a_trace_replaces_only_an_earlier_trace(tmp_path):
    path = tmp_path / "trace.json"
    for _ in range(2):
        with pipeline_of(blob_frames(1), trace=path) as pipeline:
            list(pipeline)
    assert json.loads(path.read_text())
    path.write_text("precious")
    with pytest.raises(headrace.UsageError, match="would overwrite"), pipeline_of([], trace=path):
        pass
    assert path.read_text() == "precious"
