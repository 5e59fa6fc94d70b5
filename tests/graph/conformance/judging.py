"""Runs cases, and finds each one passed, refused with a reason, or wrong."""

from typing import Literal, NamedTuple

import numpy as np

from headrace.errors import HeadraceError, ModelError
from headrace.graph.importers import read_model
from headrace.graph.ops.opaque import Opaque
from headrace.graph.passes import simplify
from tests.graph.importers.onnx.together import run_together


class Verdict(NamedTuple):
    """A folded case passed with nothing left to run: its outputs are constants or its own inputs."""

    outcome: Literal["passed", "folded", "refused", "wrong"]
    reason: str = ""


def judge(cases, **settings):
    """Each case's verdict, by name. The settings are Engine's."""
    verdicts, graphs = {}, {}
    for case in cases:
        try:
            graph = simplify(read_model(case.model))
        except ModelError as error:
            verdicts[case.name] = Verdict("refused", str(error))
            continue
        if opaque := [node.op.refusal for node in graph.nodes if isinstance(node.op, Opaque)]:
            verdicts[case.name] = Verdict("refused", opaque[0])
        else:
            graphs[case] = graph
    return verdicts | _run(list(graphs.items()), settings)


def _run(jobs, settings):
    if not jobs:
        return {}
    try:
        results = run_together([(graph, case.feeds) for case, graph in jobs], **settings)
    except HeadraceError as error:
        if len(jobs) > 1:
            return _run(jobs[: len(jobs) // 2], settings) | _run(jobs[len(jobs) // 2 :], settings)
        # A kernel that does not build is a fault, not a refusal.
        return {jobs[0][0].name: Verdict("refused" if isinstance(error, ModelError) else "wrong", str(error))}
    return {case.name: _compare(case, graph, got) for (case, graph), got in zip(jobs, results, strict=True)}


def _compare(case, graph, outputs):
    if case.op == "NonMaxSuppression":
        outputs = [outputs[0][(outputs[0] != -1).any(1)]]
    try:
        for actual, expected in zip(outputs, case.expected, strict=True):
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected, case.rtol, case.atol, strict=True)
            else:
                np.testing.assert_array_equal(actual, expected, strict=True)
    except AssertionError as error:
        return Verdict("wrong", str(error))
    return Verdict("passed" if graph.nodes else "folded")
