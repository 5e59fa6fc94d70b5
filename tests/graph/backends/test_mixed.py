"""One model on several backends, against ONNX Runtime."""

import numpy as np
import pytest

import headrace
from headrace import Engine, GraphBuilder, ModelError
from tests.graph.backends.networks import SHAPE, residual_network
from tests.graph.quantization.models import onnx_runtime
from tests.support.compare import TOLERANCES, relative_error


def assert_right(model, feeds, actual, precision="fp32"):
    for name, expected in onnx_runtime(model.proto(), feeds).items():
        assert relative_error(actual[name], expected) <= TOLERANCES[precision], name


@pytest.mark.parametrize(
    ("other", "precision", "stages"),
    [("reference", "fp32", 1), ("opencl", "fp32", 1), ("opencl", "fp32", 7), ("opencl", "fp16", 1)],
)
def test_tensors_cross_between_backends(other, precision, stages, sample):
    model = residual_network()
    engine = Engine(model.proto(), backends=["addition", other], precision=precision, batch=3, stages=stages)
    added = {name for name, backend in engine.placement.items() if backend == "addition"}
    assert added == {"Add2", "Add4", "Add5"} and set(engine.placement.values()) == {"addition", other}
    frames = [{"input0": model.sample(SHAPE)} for _ in range(5)]
    for feeds, actual in zip(frames, engine.run_batch(frames), strict=True):
        assert_right(model, feeds, actual, precision)


def test_each_backend_runs_as_stages_of_a_pipeline(sample):
    model = residual_network()
    clips = {name: list(model.sample((12, 8, 8, 3), "u1")) for name in ("a", "b")}
    loaded, settings = headrace.load(model.proto(), "raw"), {"precision": "fp32", "batch": 3}
    with headrace.stream(loaded, clips, backends=["addition", "opencl"], **settings) as pipeline:
        results = list(pipeline)
        stages = [name for name in pipeline.statistics().stages if name.startswith("subgraph")]
    assert len(stages) == 5
    for name, pictures in clips.items():
        own = [result for result in results if result.stream == name]
        for result, picture in zip(own, pictures, strict=True):
            assert_right(
                model, {"input0": picture.transpose(2, 0, 1)[None] / np.float32(255)}, result.outputs
            )


def test_a_pin_overrides_the_preference_list(sample):
    builder = GraphBuilder()
    x = builder.input("x", (3,))
    builder.output("y", builder.add(builder.add(x, x, name="pinned", backend="addition"), x, name="free"))
    engine = Engine(builder.build(), backends=["reference", "addition"])
    assert engine.placement == {"pinned": "addition", "free": "reference"}
    assert engine.run({"x": np.float32([1, 2, 3])})["y"].tolist() == [3, 6, 9]
    with pytest.raises(ModelError, match="addition: it is not among the backends"):
        Engine(builder.build(), backends=["reference"])


def test_leaving_the_device_is_logged_with_its_reason(caplog):
    builder = GraphBuilder()
    x = builder.input("x", (3,), np.float64)
    builder.output("y", builder.add(x, x, name="sum"))
    assert Engine(builder.build(), backends=["opencl", "reference"]).placement == {"sum": "reference"}
    assert "not on the device" in caplog.text and "float64" in caplog.text
