"""Each rule leaves the expected ops, and the result still matches ONNX Runtime on the original model."""

import attrs
import numpy as np
import pytest

from headrace.graph.importers import read_model
from headrace.graph.passes import simplify
from headrace.graph.reference import Interpreter
from tests.graph.importers.onnx.models import assert_same, floats, parsed, with_feeds

RNG = np.random.default_rng(0)
CONSTANTS = {
    "w": floats(RNG, 3, 3, 3, 3),
    "b": floats(RNG, 3),
    "variance": np.float32([0.5, 1, 2]),
    "matrix": floats(RNG, 6, 6),
    "channels": floats(RNG, 3, 1, 1),
    "columns": floats(RNG, 6),
    "gap": np.float32([1, 0, 1]).reshape(3, 1, 1),
    "one": np.float32(1),
    "two": np.float32(2),
    "lowest": np.float32(-np.inf),
    "pads": np.int64([0, 0, 1, 2, 0, 0, 0, 1]),
    "flat": np.int64([1, -1]),
    "same": np.int64([1, 3, 5, 6]),
    **{f"n{number}": np.int64([number]) for number in range(6)},
}
CONV = "c = Conv<pads=[1,1,1,1]>(x, w)"
NORM = "BatchNormalization(c, b, b, b, variance)"
LAST, FIRST = "Transpose<perm=[0,2,3,1]>", "Transpose<perm=[0,3,1,2]>"
CENTRED = "m = ReduceMean(x, n3) d = Sub(x, m) s = Pow(d, two)"
SHIFTED = "m = ReduceMax(x, n1) d = Sub(x, m) e = Exp(d)"

# name: (the body of a model from x [1, 3, 5, 6] to y, the ops that remain)
CASES = {
    "batch norm into convolution": (f"{CONV} y = {NORM}", "Conv"),
    "a shared result stays": (f"{CONV} n = {NORM} y = Max(n, c)", "Conv Mul Add Max"),
    "scale and offset": (f"{CONV} d = Div(c, two) y = Sub(d, channels)", "Conv"),
    "a scale along columns stays": (f"{CONV} y = Mul(c, columns)", "Conv Mul"),
    "a subtraction from a constant stays": (f"{CONV} y = Sub(channels, c)", "Conv Sub"),
    "infinite weights are not made": (f"{CONV} y = Div(c, gap)", "Conv Div"),
    "scale into matrix product": ("p = MatMul(x, matrix) y = Mul(columns, p)", "MatMul"),
    "pad into convolution": ("p = Pad(x, pads) y = Conv<pads=[1,0,1,0], strides=[2,2]>(p, w, b)", "Conv"),
    "a pad of ones stays": ("p = Pad(x, pads, one) y = Conv(p, w)", "Pad Conv"),
    "a reflection stays": ('p = Pad<mode="reflect">(x, pads) y = Conv(p, w)', "Pad Conv"),
    "pad into average pool": ("p = Pad(x, pads) y = AveragePool<kernel_shape=[3,3]>(p)", "SumPool Mul"),
    "pad into max pool": ("p = Pad(x, pads, lowest) y = MaxPool<kernel_shape=[3,3]>(p)", "MaxPool"),
    "zeros before a max pool stay": ("p = Pad(x, pads) y = MaxPool<kernel_shape=[3,3]>(p)", "Pad MaxPool"),
    "inverse transposes": (f"t = {LAST}(x) y = {FIRST}(t)", ""),
    "two transposes": (f"t = {LAST}(x) y = {LAST}(t)", "Transpose"),
    "transposes around other ops": (
        f"t = {LAST}(x) a = Add(t, b) p = Pad(a, pads) s = Softmax(p) y = {FIRST}(s)",
        "Add Pad Softmax",
    ),
    "inverse reshapes": ("f = Reshape(x, flat) y = Reshape(f, same)", ""),
    "a transpose that moves nothing": ("t = Transpose<perm=[1,0,2,3]>(x) y = Reshape(t, flat)", "Reshape"),
    "two slices": ("s = Slice(x, n1, n5, n3) y = Slice(s, n1, n4, n3, n2)", "Slice"),
    "a slice of one joined part": (
        "a = Abs(x) j = Concat<axis=1>(x, a) y = Slice(j, n3, n5, n1)",
        "Abs Slice",
    ),
    "split and joined again": ("l, r = Split<axis=3, num_outputs=2>(x) y = Concat<axis=3>(l, r)", ""),
    "neutral arithmetic": ("m = Mul(one, x) y = Div(m, one)", ""),
    "a widening cast and back": ("d = Cast<to=11>(x) y = Cast<to=1>(d)", ""),
    "a narrowing cast stays": ("i = Cast<to=6>(x) y = Cast<to=1>(i)", "Cast Cast"),
    "repeated work": ("a = Add(x, two) c = Add(x, two) y = Mul(a, c)", "Add Mul"),
    "layer norm spelt out": (
        f"{CENTRED} v = ReduceMean(s, n3) e = Add(v, one) r = Sqrt(e) y = Div(d, r)",
        "Standardize",
    ),
    "a variance along another axis leaves the mean apart": (
        f"{CENTRED} v = ReduceMean(s, n2) e = Add(v, one) r = Sqrt(e) y = Div(d, r)",
        "ReduceMean Sub Standardize",
    ),
    "softmax spelt out": (f"{SHIFTED} t = ReduceSum(e, n1) y = Div(e, t)", "Softmax"),
    "log softmax spelt out": (f"{SHIFTED} t = ReduceSum(e, n1) l = Log(t) y = Sub(d, l)", "Softmax"),
}


def model_of(body):
    model = parsed(f"(float[1,3,5,6] x) => (float y) {{ {body} }}", **CONSTANTS)
    model.graph.output[0].ClearField("type")
    return model


def kinds(graph):
    return " ".join(node.op.kind for node in graph.nodes)


@pytest.mark.parametrize("name", CASES)
def test_rule(name):
    body, remaining = CASES[name]
    example = with_feeds(model_of(body), np.random.default_rng(0))
    graph = simplify(read_model(example.model))
    assert kinds(graph) == remaining
    assert_same(Interpreter(graph).run([example.feeds["x"]]), example)


def test_a_result_that_is_also_an_output_is_not_folded_away():
    graph = simplify(read_model(model_of(f"{CONV} y = {NORM}"), outputs=["c", "y"]))
    assert (kinds(graph), list(graph.outputs)) == ("Conv Mul Add", ["c", "y"])


def test_a_folded_convolution_keeps_its_name():
    assert [node.name for node in simplify(read_model(model_of(f"{CONV} y = {NORM}"))).nodes] == ["c"]


def test_a_pinned_node_stays_as_it_is():
    graph = read_model(model_of(f"{CONV} y = Mul(c, two)"))
    for pinned in graph.nodes:
        nodes = tuple(
            attrs.evolve(each, backend="reference") if each is pinned else each for each in graph.nodes
        )
        simplified = simplify(attrs.evolve(graph, nodes=nodes))
        assert [(each.name, each.backend) for each in simplified.nodes] == [
            (n.name, n.backend) for n in nodes
        ]
