"""Runs a graph on the OpenCL backend and on the reference, and compares."""

import numpy as np

from headrace.gpu.compiler.target import families
from headrace.gpu.driver.devices import select_device
from headrace.graph.reference import Interpreter
from headrace.stages.execution.compiled import Execution
from headrace.stages.execution.settings import ExecutionSettings
from headrace.stages.execution.work import Work

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}


def device_families():
    """The kernel families that this machine's device can run."""
    return families(select_device())


def relative_error(found, expected):
    """The relative L2 error. Infinities and NaNs must match exactly."""
    found, expected = np.asarray(found, np.float64), np.asarray(expected, np.float64)
    assert found.shape == expected.shape
    finite = np.isfinite(expected)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return np.inf
    error = np.linalg.norm(found[finite] - expected[finite]) / max(np.linalg.norm(expected[finite]), 1e-30)
    return np.inf if np.isnan(error) else error


def random_feed(graph, rng):
    feed = {}
    for tensor in graph.inputs:
        if tensor.dtype.kind == "f":
            value = rng.standard_normal(tensor.shape)
        else:
            low, high = {"b": (0, 2), "u": (0, 256), "i": (-128, 128)}[tensor.dtype.kind]
            value = rng.integers(low, high, tensor.shape)
        feed[tensor.name] = np.asarray(value, tensor.dtype)
    return feed


def run_on_device(graph, feeds, **settings):
    """One dict of outputs for each feed. The batch has a row to spare, unless `batch` says otherwise."""
    settings = {"precision": "fp32", "batch": len(feeds) + 1, "slots": 2, "choices": {}, **settings}
    execution = Execution(graph, ExecutionSettings(**settings))
    inputs = {name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]}
    outputs = execution.finish(Work(execution.slots - 1, len(feeds), inputs))
    return [{name: frames[row] for name, frames in outputs.items()} for row in range(len(feeds))]


def assert_matches_reference(graph, feeds=None, *, seed=0, precision="fp32", **settings):
    """Floats must agree within the precision's tolerance, and other dtypes exactly."""
    rng = np.random.default_rng(seed)
    feeds = feeds or [random_feed(graph, rng) for _ in range(2)]
    wrong = {}
    for feed, found in zip(feeds, run_on_device(graph, feeds, precision=precision, **settings), strict=True):
        values = Interpreter(graph).run([feed[tensor.name] for tensor in graph.inputs])
        for name, expected in zip(graph.outputs, values, strict=True):
            assert found[name].dtype == expected.dtype, name
            if expected.dtype.kind == "f":
                error = relative_error(found[name], expected)
                if error > TOLERANCES["fp16" if expected.dtype == np.float16 else precision]:
                    wrong[name] = f"relative error {error:.2g}"
            elif not np.array_equal(found[name], expected):
                wrong[name] = f"{np.count_nonzero(found[name] != expected)} of {expected.size} differ"
    assert not wrong, wrong
