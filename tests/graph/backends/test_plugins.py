"""Other packages' backends: finding them, and surviving their faults."""

import importlib.util
import sys

import numpy as np
import pytest

from headrace import Engine, GraphBuilder, ModelError, UsageError

FEED = {"x": np.float32([1, -2, 3])}


def doubling(dtype=np.float32):
    builder = GraphBuilder()
    x = builder.input("x", (3,), dtype)
    builder.output("y", builder.add(x, x, name="sum"))
    return builder.build()


def test_the_sample_takes_float32_additions(sample):
    engine = Engine(doubling(), backends=["addition", "reference"])
    assert engine.placement == {"sum": "addition"}
    assert engine.run(FEED)["y"].tolist() == [2, -4, 6]
    assert Engine(doubling(), backends=["reference", "addition"]).placement == {"sum": "reference"}


def test_the_sample_says_why_it_refuses(sample):
    assert Engine(doubling(np.int32), backends=["addition", "reference"]).placement == {"sum": "reference"}
    with pytest.raises(ModelError, match=r"Add \(addition: it adds only float32, not int32\): node 'sum'"):
        Engine(doubling(np.int32), backends=["addition"])


def test_an_unknown_name_lists_the_known_ones(sample):
    with pytest.raises(UsageError, match=r"named 'adition'.*opencl, reference, onnxruntime, .*addition"):
        Engine(doubling(), backends=["adition", "reference"])


def test_onnxruntime_names_its_extra_where_it_is_missing(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r"headrace\[onnxruntime\]"):
        Engine(doubling(), backends=["onnxruntime", "reference"])


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import their_missing_driver", "No module named 'their_missing_driver'"),
        ("class Backend(", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("", "no attribute 'Backend'"),
        ("class Backend(Sound): api_version = (2, 0)", "api_version is (2, 0), and this Headrace offers"),
        ("class Backend(Sound): api_version = (1, 1)", "api_version is (1, 1)"),
        ("class Backend(Sound): api_version = (0, 0)", "api_version is (0, 0)"),
        ("class Backend(ReferenceBackend): name = 'theirs'", "api_version is None"),
        ("class Backend(Sound): compile = None", "no method 'compile'"),
        ("class Backend(Sound): name = 'other'", "calls itself 'other'"),
        ("class Backend(Sound):\n  def __init__(self): raise OSError('no card')", "OSError: no card"),
    ],
)
def test_a_broken_plug_in_is_reported_and_skipped(source, reason, install, caplog):
    install(source)
    engine = Engine(doubling(), backends=["theirs", "reference"])
    assert engine.placement == {"sum": "reference"}
    assert engine.run(FEED)["y"].tolist() == [2, -4, 6]
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert reason in caplog.text and "their_package" in caplog.text
    with pytest.raises(UsageError, match="'theirs' from package 'their_package' cannot be loaded"):
        Engine(doubling(), backends=["theirs"])


def test_only_the_plug_ins_that_are_named_are_imported(install):
    install("class Backend(Sound): pass")
    install("class Backend(Sound): pass", "unused", "unused_package")
    assert Engine(doubling(), backends=["theirs"]).placement == {"sum": "theirs"}
    assert "their_package" in sys.modules and "unused_package" not in sys.modules


def test_a_name_that_is_taken_is_not_replaced(install, caplog):
    install("raise ImportError", "reference", "usurper")
    install("raise ImportError", "theirs", "z_package")
    install("class Backend(Sound): pass")
    assert Engine(doubling(), backends=["theirs", "reference"]).placement == {"sum": "theirs"}
    assert "package=usurper kept=headrace" in caplog.text
    assert "package=z_package kept=their_package" in caplog.text


@pytest.mark.parametrize(("answer", "reason"), [("1 / 0", "ZeroDivisionError"), ("True", "not a Support")])
def test_a_failed_answer_is_a_refusal(answer, reason, install, caplog):
    install(f"class Backend(Sound):\n  def supports(self, node): return {answer}")
    assert Engine(doubling(), backends=["theirs", "reference"]).placement == {"sum": "reference"}
    assert reason in caplog.text


def test_a_failure_to_compile_names_the_package(install):
    install("class Backend(Sound):\n  def compile(self, graph): raise MemoryError('card full')")
    with pytest.raises(ModelError, match=r"'their_package' failed to compile.*card full"):
        Engine(doubling(), backends=["theirs", "reference"])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise OSError('unplugged')", "'their_package' failed to run.*unplugged"),
        ("return None", "'their_package' failed to run"),
        ("inputs[0] *= 2; return inputs", "'their_package' failed to run.*read-only"),
        ("return [inputs[0][:2]]", r"'theirs' returned float32\[2\].*not float32\[3\]"),
        ("return [inputs[0].astype(float)]", r"'theirs' returned float64\[3\]"),
        ("return []", "'theirs' returned"),
    ],
)
def test_a_failure_to_run_names_the_backend(body, message, install):
    install(
        f"class Backend(Sound):\n  def compile(self, graph): return self\n  def run(self, inputs): {body}"
    )
    with pytest.raises(ModelError, match=message):
        Engine(doubling(), backends=["theirs", "reference"]).run(FEED)
