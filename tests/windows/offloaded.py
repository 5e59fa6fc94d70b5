"""Tracks two standing boxes here, then in a process, then after killing that. Prints the ids that it saw."""

import itertools

import numpy as np

import headrace
from headrace.stages.steps import offloading
from headrace.stages.tracking.remote import RemoteTracker
from headrace.streaming import assembly

askers, ask = [], RemoteTracker.ask
RemoteTracker.ask = lambda self, question: askers.append(self) or ask(self, question)
assembly.tracker_processes, offloading._BUSY_SHARE = lambda cores: 1, 0


def two_boxes(outputs, context):
    return headrace.Candidates([[0, 0, 2, 2], [4, 4, 7, 7]], [0.9, 0.9])


model = headrace.load("colours.onnx", head=two_boxes, labels=["box"])
frames, ids = itertools.repeat(np.zeros((64, 64, 3), np.uint8)), set()
with headrace.stream(model, [frames], track=True, backends=["reference"]) as results:
    for questions in (20, 40):
        while len(askers) < questions:
            ids.update(each.track_id for each in next(results).detections)
        askers[0]._process.kill()
print(*sorted(ids - {None}))
