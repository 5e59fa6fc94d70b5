"""The judge tells right from wrong, and no case is wrong on the reference."""

import collections

import attrs
import pytest

from tests.graph.conformance.cases import load_cases
from tests.graph.conformance.judging import judge
from tests.graph.conformance.report import op_page


@pytest.fixture(scope="module")
def cases():
    return {each.name: each for each in load_cases()}


def test_no_case_is_wrong_on_the_reference(cases):
    verdicts = judge(list(cases.values()), backends=["reference"])
    assert {name: each.reason for name, each in verdicts.items() if each.outcome == "wrong"} == {}
    assert all(each.reason for each in verdicts.values() if each.outcome == "refused")
    assert collections.Counter(each.outcome for each in verdicts.values())["passed"] > len(cases) * 0.7


def test_each_outcome_is_told_apart_and_reported(cases):
    relu = cases["test_relu"]
    chosen = [
        relu,
        attrs.evolve(relu, name="value", expected=[relu.expected[0] * 1.01]),
        attrs.evolve(relu, name="dtype", expected=[relu.expected[0].astype("f8")]),
        *map(cases.get, ["test_shape", "test_det_2d", "test_max_float32", "test_max_float64"]),
    ]
    verdicts = judge(chosen, backends=["opencl"])
    outcomes = [verdicts[each.name].outcome for each in chosen]
    assert outcomes == ["passed", "wrong", "wrong", "folded", "refused", "passed", "refused"]
    page = op_page(chosen, verdicts, "opencl")
    assert "| Max | 1 | 1 | element types: float64 |" in page
    assert "Refused in every case: Det." in page
    assert "2 are wrong" in page
