"""docs/builder.md lists every layer, and its examples run."""

import re

from headrace import GraphBuilder
from tests.graph.builder.test_layers import CASES
from tests.support.paths import ROOT

PAGE = (ROOT / "docs" / "builder.md").read_text(encoding="utf-8")


def test_every_call_and_layer_is_on_the_page():
    calls = [name for name in dir(GraphBuilder) if not name.startswith("_")]
    assert [name for name in calls if not re.search(rf"[`.]{name}[`(]", PAGE)] == []
    assert {case.row for case in CASES if case.row not in PAGE} == {
        "MatMul",
        "LayerNormalization",
    }  # not Arm's


def test_the_examples_run_one_after_another():
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), names)
    assert names["scores"].shape == names["smooth"].shape == (1, 10)
