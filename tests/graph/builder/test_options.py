"""What any layer can be given: a name, a backend, hints. And what lasts: printing, and state."""

import io

import numpy as np
import pytest

import headrace
from headrace import Engine, GraphBuilder, ModelError
from headrace.graph.ops.products import Conv
from headrace.graph.passes import simplify
from tests.graph.builder.case import evaluate, seeded
from tests.graph.builder.recurrent_cases import (
    CELLS,
    EVERYTHING,
    litert_lstm,
    lstm_weights,
    quantized_lstm_weights,
)

X = np.float32([[-1, 0, 4]])


def finished(builder, y):
    builder.output("y", y)
    return builder.build()


def pinned_in_the_middle():
    builder = GraphBuilder()
    x = builder.activation(builder.input("x", X.shape), "relu", name="first")
    x = builder.activation(x, "linear", 2, 1, name="pinned", backend="reference")
    return finished(builder, builder.unary(x, "sqrt", name="last"))


def test_all_nodes_of_a_pinned_layer_run_on_its_backend():
    engine = Engine(pinned_in_the_middle(), backends=["opencl", "reference"])
    placed = {(name.partition("#")[0], backend) for name, backend in engine.placement.items()}
    assert placed == {("first", "opencl"), ("pinned", "reference"), ("last", "opencl")}
    np.testing.assert_allclose(engine.run({"x": X})["y"], [[1, 1, 3]], 1e-6)


def test_a_pin_to_a_backend_that_was_not_chosen_is_refused():
    with pytest.raises(ModelError, match=r"reference: it is not among the backends.*'pinned'"):
        Engine(pinned_in_the_middle(), backends=["opencl"])


def test_no_pass_folds_a_layer_into_one_on_another_backend():
    builder = GraphBuilder(lambda _, shape: np.abs(seeded(*shape)))
    x = builder.pad(builder.input("x", (1, 2, 3, 3)), [(0, 0), (0, 0), (1, 1), (1, 1)], backend="a")
    x = builder.batch_normalization(builder.convolution(x, 2, 3, backend="b"), backend="c")
    assert {node.backend for node in simplify(finished(builder, x)).nodes} == {"a", "b", "c"}


def test_hints_outlast_the_folding_of_batch_normalization():
    builder = GraphBuilder(lambda _, shape: np.abs(seeded(*shape)))
    x = builder.convolution(builder.input("x", (1, 2, 3, 3)), 2, 3, method="direct", fast_math=True)
    (node,) = simplify(finished(builder, builder.batch_normalization(x))).nodes
    assert (type(node.op), node.op.method, node.op.fast_math) == (Conv, "direct", True)


def test_print_alone_runs_on_the_host_and_writes_each_frame():
    stream, builder = io.StringIO(), GraphBuilder()
    x = builder.unary(builder.input("x", X.shape), "neg")
    x = builder.print(x, stream=stream, format="{name} {values:.1f};", transform=np.sum, name="{total}")
    engine = Engine(finished(builder, builder.unary(x, "abs")), batch=2)
    results = engine.run_batch([{"x": X}, {"x": 2 * X}])
    assert [each["y"].tolist() for each in results] == [[[1, 0, 4]], [[2, 0, 8]]]
    assert stream.getvalue() == "{total} -3.0;{total} -6.0;"
    assert [name for name, backend in engine.placement.items() if backend != "opencl"] == ["{total}"]


def test_print_of_a_constant_writes_at_once_and_a_transform_cannot_change_the_values():
    stream, builder = io.StringIO(), GraphBuilder()
    y = builder.print(builder.constant([3, 1]), stream=stream, transform=lambda x: x.sort() or x, name="c")
    assert stream.getvalue() == "c: [1 3]\n"
    assert evaluate(finished(builder, y))[0].tolist() == [3, 1]


def test_a_layers_name_finds_its_result_among_the_inner_tensors():
    builder = GraphBuilder()
    x = builder.activation(
        builder.input("x", (1, 3, 2, 2)), "linear", 0, 5, activation="square", name="inner"
    )
    model = headrace.load(finished(builder, builder.unary(x, "neg")), preset="raw", outputs=["inner"])
    outputs = model.predict(np.zeros((2, 2, 3), np.uint8)).outputs
    assert outputs["inner"].ravel().tolist() == [25] * 12


def colours(seed, count):
    return np.random.default_rng(seed).integers(0, 256, (count, 3), np.uint8)


def outputs_by_stream(graph, clips, **settings):
    sources = {name: [np.tile(colour, (2, 2, 1)) for colour in clip] for name, clip in clips.items()}
    found = {name: [] for name in clips}
    with headrace.stream(
        headrace.load(graph, preset="raw"), sources, precision="fp32", **settings
    ) as results:
        for result in results:
            found[result.stream].append(result.outputs["y"])
    return found


def mean_colour(builder):
    return builder.reduce(builder.input("images", (1, 3, 2, 2)), "mean", (2, 3))


@pytest.mark.parametrize(("backend", "batch", "stages"), [("reference", 1, 1), ("opencl", 4, 2)])
def test_each_stream_carries_its_own_lstm_state(backend, batch, stages):
    builder = GraphBuilder()
    step = builder.lstm(mean_colour(builder), CELLS, weights=lstm_weights(**EVERYTHING), **EVERYTHING)
    clips = {"long": colours(0, 9), "short": colours(1, 2), "middling": colours(2, 5)}
    graph = finished(builder, step.hidden)
    found = outputs_by_stream(graph, clips, backends=[backend], batch=batch, stages=stages)
    for name, clip in clips.items():
        expected = litert_lstm(np.float32(clip[:, None] / 255), EVERYTHING)
        np.testing.assert_allclose(found[name], expected, 1e-4, 1e-5)


def test_a_quantised_state_starts_at_its_zero_point():
    builder = GraphBuilder()
    x = builder.quantize(mean_colour(builder), headrace.Quantization(2**-7, 128))
    scale = headrace.Quantization(0.01, 117)
    graph = finished(
        builder, builder.quantized_lstm(x, CELLS, scale, weights=quantized_lstm_weights()).hidden
    )
    state, expected, clip = [np.full((1, CELLS), 128, "u1"), np.zeros((1, CELLS), "i2")], [], colours(0, 4)
    for colour in clip:
        state = evaluate(graph, np.float32(np.tile(colour[:, None, None], (1, 1, 2, 2)) / 255), *state)
        expected.append(state[0])
    assert np.array_equal(outputs_by_stream(graph, {"a": clip}, backends=["reference"])["a"], expected)


def test_any_input_can_be_carried():
    builder = GraphBuilder()
    total = builder.input("total", (1, 3))
    y = builder.add(total, mean_colour(builder))
    builder.carry(total, builder.multiply(y, 0.5))
    clips = {"a": np.uint8([[255, 0, 51]] * 3), "b": np.uint8([[0, 255, 0]] * 2)}
    found = outputs_by_stream(finished(builder, y), clips, backends=["reference"], batch=2)
    for name, clip in clips.items():
        np.testing.assert_allclose(
            np.vstack(found[name]), clip / 255 * [[1], [1.5], [1.75]][: len(clip)], 1e-6
        )
