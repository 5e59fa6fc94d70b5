"""A pipeline on an OpenCL device: queues joined by events, and work that fails or never ends."""

import contextlib
import gc
import itertools
import threading
import time

import numpy as np
import psutil
import pyopencl as cl
import pytest
from onnx import helper

import headrace
from headrace import Source
from headrace.stages.execution.opencl import DeviceExecutor
from headrace.stages.execution.trace import Trace
from tests.stages.models.networks import onnx_model
from tests.stages.sources.clips import Run, numbered
from tests.streaming.watching import leaving_nothing, wait_for

DEVICE = {"backends": ["opencl"], "precision": "fp32"}


def three_pools():
    names = ["images", "first", "second", "third"]
    nodes = [
        helper.make_node("MaxPool", [source], [result], kernel_shape=[3, 3], pads=[1] * 4)
        for source, result in itertools.pairwise(names)
    ]
    return headrace.load(onnx_model(nodes, [1, 3, 48, 64], ["third"]), preset="raw")


class Gate:
    """Holds back the first stage's queue with an event that only the test can complete."""

    def __init__(self, monkeypatch):
        self.event, self.parts_enqueued = None, []
        submit = DeviceExecutor.submit

        def gated(part, work):
            if self.event is None:
                self.event = cl.UserEvent(part.subgraph.queue.context)
                work.event = cl.enqueue_marker(part.subgraph.queue, [self.event, work.event])
            submit(part, work)
            self.parts_enqueued.append(part.name)

        monkeypatch.setattr(DeviceExecutor, "submit", gated)

    def open(self):
        self.event.set_status(cl.command_execution_status.COMPLETE)


def test_stages_have_queues_of_their_own_and_wait_on_each_others_events(monkeypatch, tmp_path):
    gate, batches = Gate(monkeypatch), []
    monkeypatch.setattr(Trace, "device", lambda self, execution, work: batches.append(work.kernel_events))
    frames = [numbered(number) for number in range(6)]
    with headrace.stream(
        three_pools(), frames, stages=3, batch=1, trace=tmp_path / "t", **DEVICE
    ) as pipeline:
        try:  # had the host waited between stages, the later ones could not have been enqueued
            wait_for(lambda: len(set(gate.parts_enqueued)) == 3)
            time.sleep(0.2)  # a GPU's driver stamps queueing and starting by two clocks
        finally:
            gate.open()
        results = list(pipeline)
    assert len(batches) == 6
    for batch in batches:
        stages = list(batch.values())
        assert len({events[0].command_queue.int_ptr for events in stages}) == len(stages) == 4
        assert all(a[-1].profile.end <= b[0].profile.start for a, b in itertools.pairwise(stages))
    _, first, *later = batches[0].values()
    assert all(events[0].profile.queued < first[0].profile.start for events in later)
    in_one_stage = Run(three_pools(), frames, **DEVICE).field("stream", "outputs")
    np.testing.assert_equal([result.outputs for result in results], in_one_stage)


@pytest.mark.parametrize(("status", "words"), [(-5, "ended with OpenCL error -5"), (1, "did not end within")])
def test_work_that_fails_or_never_ends_is_one_error_that_names_its_stage(status, words, monkeypatch, clips):
    class Faulty:
        command_execution_status = status

    submit = DeviceExecutor.submit

    def faulty(part, work):
        submit(part, work)
        work.event.wait()
        work.event = Faulty()

    monkeypatch.setattr(DeviceExecutor, "submit", faulty)
    model, source = three_pools(), Source(clips["a"], loop=True)
    with (
        pytest.raises(headrace.DeviceError) as caught,
        headrace.stream(model, source, device_timeout=1, stages=1, **DEVICE) as pipeline,
    ):
        next(pipeline)
    (part,) = set(pipeline.statistics().stages) - {"preprocess", "collect", "head"}
    assert f"at frame 0 of stream 'a': the work of {part!r} {words}" in str(caught.value)
    assert pipeline.statistics().free_slots == pipeline.statistics().slots
    assert pipeline.statistics().streams["a"].in_flight == 0


def test_closing_does_not_wait_for_a_transfer_that_is_stuck(monkeypatch):
    """Dropping its event would block for ever with the GIL held, so this test would never end."""
    Run(three_pools(), [numbered(0)], **DEVICE)  # the driver keeps some descriptors from its first use
    gate = Gate(monkeypatch)
    with leaving_nothing():
        with headrace.stream(three_pools(), itertools.repeat(numbered(0)), **DEVICE) as pipeline:
            wait_for(lambda: gate.parts_enqueued)
        del pipeline
        try:
            wait_for(lambda: "headrace preprocess" not in {each.name for each in threading.enumerate()})
            gc.collect()
            assert "headrace completion" in {each.name for each in threading.enumerate()}
        finally:
            gate.open()


def test_no_thread_of_an_idle_pipeline_ever_wakes():
    def switches():
        ours = [each for each in threading.enumerate() if each.name.startswith("headrace ")]
        return {each.name: psutil.Process(each.native_id).num_ctx_switches() for each in ours}

    def has_been_still():
        with contextlib.suppress(psutil.NoSuchProcess):  # the source's thread was just ending
            before = switches()
            time.sleep(0.5)
            return len(before) >= 4 and switches() == before

    with headrace.stream(three_pools(), [numbered(0)] * 5, stages=3, **DEVICE) as pipeline:
        assert len(list(pipeline)) == 5
        wait_for(has_been_still)
