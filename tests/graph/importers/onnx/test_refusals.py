"""What cannot run is refused with its reason, or goes to the onnxruntime backend."""

import numpy as np
import pytest
from onnx import helper

import headrace
from headrace.errors import ModelError
from headrace.graph.importers import read_model
from headrace.graph.importers.onnx.functions import LATEST_OPSET
from headrace.graph.writer import MAX_NODES
from tests.graph.importers.onnx.models import (
    assert_same,
    fixed,
    floats,
    one_node,
    parsed,
    weights,
    with_feeds,
)
from tests.graph.importers.onnx.op_cases import FAMILIES

RNG = np.random.default_rng(0)
IMAGE = floats(RNG, 1, 2, 4, 4)


def refusal(model, backends=("reference",)):
    with pytest.raises(ModelError) as caught:
        headrace.Engine(model, backends=backends)
    return str(caught.value)


def test_unsupported_ops_are_listed_at_once_even_behind_one_another():
    message = refusal(
        parsed("""(float[3,3] x) => (float y) {
            a = NonZero(x) b = Cast<to=1>(a) c = Det(b) d = local.Mystery(c) y = local.Mystery(d) }""")
    )
    assert "NonZero: the size of its output depends on data (node 'a')" in message
    assert "Det: the op is not implemented" in message
    assert "local.Mystery: the op is not implemented (node 'd' and 1 more)" in message
    assert "Cast" not in message


def test_ops_that_only_onnxruntime_runs_are_listed_at_once():
    message = refusal(parsed("(float[1,3,3] x) => (float[1] y) { a = Det(x) y = RandomNormalLike(a) }"))
    assert all(word in message for word in ("Det", "RandomNormalLike", "onnxruntime"))


def test_an_unsupported_op_that_no_output_needs_does_not_matter():
    model = parsed("(float[3] x) => (int64[1,n] y) { a = Relu(x) y = NonZero(a) }")
    assert [node.name for node in read_model(model, outputs=["a"]).nodes] == ["a"]


def test_no_op_ignores_an_unknown_attribute():
    examples = (each for family in FAMILIES for each in family(np.random.default_rng(0)))
    by_op = {each.model.graph.node[0].op_type: each.model for each in examples}
    assert len(by_op) > 50
    for op, model in by_op.items():
        model.graph.node[0].attribute.append(helper.make_attribute("novelty", 1))
        assert "the attribute 'novelty' is not implemented" in refusal(model), op


def test_a_function_of_the_model_refuses_an_attribute_that_it_does_not_declare():
    text = """(float[5] x) => (float[5] y) { y = local.Plain<novelty=1>(x) }
        <domain: "local", opset_import: ["": 21]> Plain (v) => (w) { w = Relu(v) }"""
    assert "the attribute 'novelty' is not implemented" in refusal(parsed(text))


STATISTICS = [weights(RNG, 2)] * 4
REFUSED = {
    "mode='lanczos'": one_node("Resize", IMAGE, None, fixed([1, 1, 2, 2], "f4"), mode="lanczos"),
    "must be a constant": one_node("Reshape", IMAGE, np.array([2, 16])),
    "calling eval()": one_node("BatchNormalization", IMAGE, *STATISTICS, training_mode=1),
    "element type bfloat16": one_node("Cast", IMAGE, to=16),
    f"only those up to {LATEST_OPSET}": one_node("Relu", IMAGE, opset=1000),
    "an input of 3 channels": one_node("Conv", IMAGE, weights(RNG, 4, 3, 1, 1)),
    "indices from -4 to 3": one_node("Gather", IMAGE, fixed([4]), axis=2),
    "at most 8 axes": one_node("Reshape", IMAGE, fixed([1] * 8 + [32])),
    "at most 2147483647 elements": one_node("Expand", IMAGE, fixed([2**27, 1, 1, 1])),
    "a computed constant of at most": one_node("ConstantOfShape", fixed([2**30])),
    "padded elements": one_node("MaxPool", IMAGE, kernel_shape=[2, 2], pads=[2**31] * 4, strides=[2**31] * 2),
    "at most 1048576 taps": one_node("MaxPool", IMAGE, kernel_shape=[9000, 9000], auto_pad="SAME_UPPER"),
    "too many to unroll": one_node("RNN", floats(RNG, 5000, 1, 1), *[weights(RNG, 1, 1, 1)] * 2),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refusal_gives_its_reason(reason):
    assert reason in refusal(REFUSED[reason].model)


MALFORMED = {
    "form a cycle": "{ a = Add(x, y) y = Relu(a) }",
    "nothing computes 'ghost'": "{ y = Add(x, ghost) }",
    "share a name": "{ y = Relu(x) y = Abs(x) }",
    "at most 32 deep": """{ y = local.Again(x) }
        <domain: "local", opset_import: ["local": 1]> Again (v) => (w) { w = local.Again(v) }""",
    "too many to unroll": """{ go = Constant<value=bool {1}>() y = Loop("", go, x) <body = b
        (int64 i, bool c, float[1] v) => (bool d, float[1] w) { d = Identity(c) w = Identity(v) }> }""",
    "condition depends on data": """{ c = IsNaN(x) y = If(c)
        <then_branch = a () => (float[1] z) { z = Abs(x) },
         else_branch = b () => (float[1] z) { z = Neg(x) }> }""",
}


@pytest.mark.parametrize("reason", MALFORMED)
def test_wiring_that_cannot_be_resolved(reason):
    assert reason in refusal(parsed(f"(float[1] x) => (float[1] y) {MALFORMED[reason]}"))


def test_too_many_nodes():
    model = parsed("(float[1] x) => (float[1] y) { y = Relu(x) }")
    model.graph.node.extend([helper.make_node("Relu", [], [])] * MAX_NODES)
    assert f"at most {MAX_NODES} nodes" in refusal(model)


@pytest.mark.parametrize("first", ["reference", "opencl"])
def test_onnxruntime_takes_only_the_ops_that_headrace_lacks(first):
    text = """(float[2,3,3] x) => (float[2] y) <float[2] smooth> {
        a = Tanh(x) det = Det(a) smooth = com.microsoft.FastGelu(det, bias) y = Add(smooth, det) }"""
    examples = [with_feeds(parsed(text, bias=np.float32([1, 2])), RNG) for _ in range(3)]
    engine = headrace.Engine(examples[0].model, backends=["onnxruntime", first], batch=2)
    assert engine.placement == {"a": first, "det": "onnxruntime", "smooth": "onnxruntime", "y": first}
    for outputs, example in zip(engine.run_batch([each.feeds for each in examples]), examples, strict=True):
        assert_same(outputs.values(), example)


def test_onnxruntime_runs_an_op_of_constants_and_a_branch_on_data():
    text = """(float[1] x) => (float[1] y) { det = Det(m) c = Less(x, det) y = If(c)
        <then_branch = a () => (float[1] z) { z = Add(x, det) },
         else_branch = b () => (float[1] z) { z = Neg(x) }> }"""
    engine = headrace.Engine(
        parsed(text, m=np.float32([[2, 0], [0, 3]])), backends=["reference", "onnxruntime"]
    )
    assert [engine.run({"x": [x]})["y"].item() for x in (1.0, 7.0)] == [7, -7]


def test_an_op_that_onnxruntime_lacks_too():
    model = parsed("(float[3] x) => (float[3] y) { y = local.Mystery(x) }")
    assert "ONNX Runtime cannot run local.Mystery" in refusal(model, ["reference", "onnxruntime"])
