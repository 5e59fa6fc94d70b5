"""The default batch, on a device that passes for a large GPU."""

import types

import pytest

import headrace
from headrace import Source
from headrace.stages.execution import opencl
from headrace.stages.execution.opencl import OpenCLRuntime
from headrace.stages.execution.settings import ExecutionSettings
from tests.stages.sources.clips import counting, echo, number_reader, numbered

GIB = 2**30


def runtime_on(memory, *, is_gpu=True, is_integrated=False):
    runtime = OpenCLRuntime(ExecutionSettings())
    limits = types.SimpleNamespace(global_mem_size=memory, host_unified_memory=is_integrated)
    runtime.device = types.SimpleNamespace(is_gpu=is_gpu, cl_device=limits)
    return runtime


@pytest.fixture
def large_gpu(monkeypatch):
    """It has room for 128 frames of 1,000 bytes."""
    monkeypatch.setattr(OpenCLRuntime, "best_batch", 32)
    monkeypatch.setattr(opencl, "_BULK_OUTPUT_BYTES", 128_000)


@pytest.mark.parametrize(
    ("runtime", "side", "batch"),
    [
        (runtime_on(80 * GIB), 200, 128),
        (runtime_on(80 * GIB), 280, 64),  # its output is as large as its input
        (runtime_on(80 * GIB), 640, 32),
        (runtime_on(4 * GIB), 8, 8),
        (runtime_on(80 * GIB, is_integrated=True), 8, 8),
        (runtime_on(80 * GIB, is_gpu=False), 8, 2),
    ],
)
def test_recordings_get_the_largest_batch_whose_outputs_are_small(runtime, side, batch):
    assert runtime.bulk_batch(headrace.load(echo([1, 3, side, side]), "raw").graph) == batch


@pytest.mark.parametrize(("memory", "batch"), [(80, 128), (24, 64), (8, 32)])
def test_and_whose_tensors_suit_the_device(memory, batch, monkeypatch):
    monkeypatch.setattr(opencl, "_BULK_OUTPUT_BYTES", 80 * GIB)
    assert runtime_on(memory * GIB).bulk_batch(headrace.load(echo([1, 3, 640, 640]), "raw").graph) == batch


@pytest.mark.usefixtures("large_gpu")
@pytest.mark.parametrize(
    ("modes", "settings", "batch"),
    [
        (["lossless"], {}, 128),
        (["lossless", "live"], {}, 32),
        ([], {"keep_open": True}, 32),
        (["lossless"], {"images": True}, 32),
        (["lossless"], {"batch": 5}, 5),
    ],
)
def test_only_recordings_get_it(modes, settings, batch):
    sources = [Source(iter([numbered(0)]), mode=mode) for mode in modes]
    with headrace.stream(number_reader(), sources, **settings) as results:
        assert results.batch == batch


@pytest.mark.usefixtures("large_gpu")
def test_a_larger_model_that_takes_over_runs_smaller_batches_and_loses_no_frame(tmp_path):
    source = Source(counting(tmp_path / "a.mp4", 100), loop=True)
    larger = headrace.load(echo([1, 3, 64, 64]), head=lambda outputs, context: "larger")
    with headrace.stream(number_reader(), {"a": source, "b": source}) as results:
        found = [next(results)]
        results.replace_model(larger)
        while sum(each.value == "larger" for each in found[-300:]) < 300:
            found.append(next(results))
        assert (results.batch, results._core.runner.assembly.inferences[0].execution.batch) == (128, 32)
    for name in "ab":
        frames = [each.frame for each in found if each.stream == name]
        assert frames == list(range(len(frames)))
    assert all(each.value in ("larger", each.frame % 100) for each in found)
